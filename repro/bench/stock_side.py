"""Stock ultralytics at its best settings, in a process of its own: `-m … TASK JSON`."""

import ast
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from repro.augment.batch import Batch
from repro.data.images import cpu_count
from repro.devices.memory import peak_gb
from repro.models.layer_network import LayerNetwork
from repro.models.stock import ultralytics_attribute
from repro.models.yolo import YoloNetwork, YOLOv8
from repro.plugins.loading import load_plugins
from repro.plugins.source import read_plugin
from repro.recipes.design import ModelSpec

_THREADS = torch.get_num_threads()  # set again after ultralytics, which leaves a core idle
_NO_NEEDLESS_NMS = {"nms": False}  # a one-to-one branch predicts, as it does for us


class Features(nn.Module):
    """One of our networks up to its head, as a single layer for ultralytics to run."""

    def __init__(self, network: YOLOv8) -> None:
        super().__init__()
        self.backbone, self.pooling = network.backbone, network.pooling
        self.neck, self.attention = network.neck, network.attention

    def forward(self, images: Tensor) -> list[Tensor]:
        return YOLOv8.features(self, images)  # type: ignore[arg-type]


def as_stock_model(network: YoloNetwork, classes: list[str]) -> Any:
    """Wrap a network as a `DetectionModel`, for those that ultralytics cannot build itself."""
    model = ultralytics_attribute("nn.tasks.DetectionModel")(
        "yolov8n.yaml", nc=len(classes), verbose=False
    )
    if isinstance(network, LayerNetwork):
        layers, inputs = network.model, [layer.layer.inputs for layer in network.built]
    else:
        assert isinstance(network, YOLOv8)
        layers, inputs = nn.Sequential(Features(network), network.head), [-1, -1]
    model.model, model.save = layers, []
    for index, (layer, sources) in enumerate(zip(model.model, inputs, strict=True)):
        layer.i, layer.f = index, sources
        model.save += [source % index for source in tree_leaves(sources) if source != -1]
    model.stride, model.names = network.head.stride, dict(enumerate(classes))
    return model


def _trainer(model: dict[str, Any], classes: list[str], **arguments: Any) -> Any:
    spec, on_gpu = ModelSpec(**model), arguments["device"] != "cpu"
    arguments |= {"model": spec.config or f"yolov8{spec.scale}.yaml", **_NO_NEEDLESS_NMS}
    arguments |= {"optimizer": "SGD", "pretrained": False}
    arguments |= {"cache": "ram", "plots": False, "deterministic": False, "close_mosaic": 0}
    arguments |= {"amp": on_gpu, "workers": cpu_count()}
    trainer_class = ultralytics_attribute("models.yolo.detect.DetectionTrainer")
    # The real AMP check downloads a model.
    ultralytics_attribute("engine.trainer").check_amp = lambda model: True
    trainer = trainer_class(overrides=arguments)
    if not spec.config and spec.resolved() != ModelSpec(scale=spec.scale).resolved():
        trainer.model = as_stock_model(YOLOv8(spec, len(classes)), classes)
    return trainer


def train(**arguments: Any) -> dict[str, float | None]:
    """Returns the seconds that the last epoch took to train and to validate, and the GPU's peak."""
    trainer = _trainer(**arguments)
    event_times: dict[str, float] = {}

    def record_time(event: str, _: Any) -> None:
        torch.set_num_threads(_THREADS)
        event_times[event] = time.perf_counter()

    for event in ("on_train_epoch_start", "on_train_epoch_end", "on_val_start", "on_val_end"):
        trainer.add_callback(event, partial(record_time, event))
    last_epoch: dict[str, float] = {}  # before the validation that follows all training
    trainer.add_callback("on_model_save", lambda _: last_epoch.update(event_times))
    trainer.train()
    return {
        "training": last_epoch["on_train_epoch_end"] - last_epoch["on_train_epoch_start"],
        "validation": last_epoch["on_val_end"] - last_epoch["on_val_start"],
        "peak_gpu_gb": peak_gb(trainer.device),
    }


def make_step(batch: Batch, /, **arguments: Any) -> Callable[[], None]:
    """The body of ultralytics' training loop, on a batch of ours."""
    trainer, stock_batch = _trainer(**arguments), as_stock_batch(batch)
    if trainer.device.type == "cuda":  # as its DataLoader would
        stock_batch = {name: tensor.pin_memory() for name, tensor in stock_batch.items()}
    trainer.args.cache, trainer.args.workers = False, 0  # no images will be asked for
    trainer._setup_train()
    trainer.model.train()
    torch.set_num_threads(_THREADS)
    network = ultralytics_attribute("utils.torch_utils.unwrap_model")(trainer.model)

    def step() -> None:
        with torch.autocast(trainer.device.type, enabled=trainer.amp):
            preprocessed = trainer.preprocess_batch(dict(stock_batch))
            loss, _ = network.loss(preprocessed, trainer.model(preprocessed["img"]))
        trainer.scaler.scale(loss.sum()).backward()
        trainer.optimizer_step()

    return step


def as_stock_batch(batch: Batch) -> dict[str, Tensor]:
    """As ultralytics' DataLoader gives it: uint8 images, and normalized cxcywh boxes."""
    xyxy = torch.from_numpy(batch.labels.boxes) / batch.images.shape[3]
    top_left, bottom_right = xyxy[:, :2], xyxy[:, 2:]
    return {
        "img": (batch.images * 255).round().to("cpu", torch.uint8).contiguous(),
        "batch_idx": torch.from_numpy(batch.labels.image).float(),
        "cls": torch.from_numpy(batch.labels.label).float()[:, None],
        "bboxes": torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], dim=1),
    }


def cached_dataset(images: str, classes: list[str], imgsz: int) -> Any:
    """Ultralytics' `YOLODataset`, scanned and cached in RAM."""
    data = {"names": dict(enumerate(classes)), "channels": 3}
    settings = ultralytics_attribute("cfg.get_cfg")()
    return ultralytics_attribute("data.YOLODataset")(
        img_path=images, imgsz=imgsz, cache="ram", hyp=settings, data=data
    )


def prepare(folder: str, classes: list[str], imgsz: int, convert: bool) -> None:
    """Run ultralytics' VisDrone converter if `convert`, then its label scan and RAM cache."""
    if convert:
        description = ultralytics_attribute("utils.YAML").load(
            ultralytics_attribute("utils.ROOT") / "cfg/datasets/VisDrone.yaml"
        )
        script = ast.parse(description["download"])
        # Only its imports and functions: the rest of the script downloads the data.
        definitions = ast.Import | ast.ImportFrom | ast.FunctionDef
        script.body = [node for node in script.body if isinstance(node, definitions)]
        namespace: dict[str, Any] = {}
        exec(compile(script, "VisDrone.yaml", "exec"), namespace)
        for split in ("train", "val"):
            namespace["visdrone2yolo"](Path(folder), split, source_name=split)
    datasets = [
        cached_dataset(f"{folder}/images/{split}", classes, imgsz) for split in ("train", "val")
    ]
    assert all(dataset.cache for dataset in datasets), "too little RAM for ultralytics' cache"


def predict(weights: str, **arguments: Any) -> None:
    model = ultralytics_attribute("YOLO")(weights)
    model.add_callback("on_predict_start", lambda _: torch.set_num_threads(_THREADS))
    for result in model.predict(
        stream=True, save=True, show_labels=False, verbose=False, **_NO_NEEDLESS_NMS, **arguments
    ):
        result.save_txt(f"{arguments['project']}/{Path(result.path).stem}.txt", save_conf=True)


def validate(weights: str, modules: list[str], **arguments: Any) -> None:
    load_plugins({path: read_plugin(Path(path)) for path in modules})  # the pickle names them
    model = ultralytics_attribute("YOLO")(weights)
    model.add_callback("on_val_start", lambda _: torch.set_num_threads(_THREADS))
    model.val(plots=False, verbose=False, workers=cpu_count(), **_NO_NEEDLESS_NMS, **arguments)


if __name__ == "__main__":
    # Under its importable name, so that the checkpoints which ultralytics pickles load again.
    from repro.bench import stock_side

    task = getattr(stock_side, sys.argv[1])
    report = task(**json.loads(sys.argv[2]))
    print("\n" + json.dumps(report))  # alone on the last line, where `processes` reads it
