"""An ultralytics checkpoint as a detector, rebuilt from the YAML inside it."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from repro.detectors.build import allow_views
from repro.detectors.yolo import YoloDetector
from repro.errors import InputError, first_few, first_line
from repro.inference.restore import Restoration
from repro.models.checkpoint_file import SavedModule, read_checkpoint
from repro.models.heads import run_head
from repro.models.layer_builder import PROBE_SIZE
from repro.models.layer_network import LayerNetwork
from repro.plugins.blame import PACKAGE_PREFIX
from repro.plugins.check import check_head_decoding
from repro.plugins.loading import load_plugins
from repro.progress import counted, notice
from repro.recipes.design import Settings
from repro.recipes.layer_list import Layer, LayerList, parse_layer_list, refuse_other_tasks
from repro.recipes.run_spec import RunSpec, specify_layers

_MISFITS_SHOWN = 5
_MODULES_HINT = (
    "If it was trained with classes of its own, or with edited copies of ultralytics', put those "
    "in a Python file and pass --modules FILE."
)


class LoadedCheckpoint(NamedTuple):
    detector: YoloDetector  # in eval mode, on the CPU, in float32
    spec: RunSpec
    classes: list[str]
    fused: bool


def load_checkpoint(path: Path, modules: Path | None, imgsz: int | None = None) -> LoadedCheckpoint:
    """Every tensor must fit. `imgsz` takes the place of the size that it was trained at."""
    checkpoint = read_checkpoint(path)
    saved = checkpoint.model
    if saved is None or not saved.layers or not isinstance(saved.attributes.get("yaml"), dict):
        raise InputError(
            f"{path} holds no ultralytics model with its YAML, so its network cannot be rebuilt. "
            "Give a best.pt or last.pt. Weights alone can start a training, as `init`."
        )
    if broken := [key for key, tensor in checkpoint.state_dict.items() if tensor.isnan().any()]:
        raise InputError(f"{path} has NaN in {first_few(broken)}. Its training diverged.")
    layer_list = _layer_list(path, saved)
    classes = _classes(path, saved, layer_list)
    spec = specify_layers(layer_list, modules, imgsz or _trained_size(path, checkpoint.train_args))
    load_plugins(spec.plugins)
    # Not through `build_detector`, which swaps blocks for ones that train quicker on a CPU.
    detector = YoloDetector(spec, len(classes), steps=1)
    network = detector.network
    assert isinstance(network, LayerNetwork)
    try:
        fused = _restore(path, network, saved, modules)
        _measure_strides(path, network.eval(), saved.layers[-1], len(classes))
    except InputError:
        raise
    except Exception as error:  # a user's module may raise anything
        raise InputError(
            f"{path}: its network fails with the settings that it saved ({first_line(error)}). "
            + _MODULES_HINT
        ) from None
    detector.size_multiple = network.size_multiple
    allow_views(network, spec)
    if type(network.head).__module__.startswith(PACKAGE_PREFIX):
        check_head_decoding(network, str(path))
    return LoadedCheckpoint(detector.eval(), spec, classes, fused)


def _layer_list(path: Path, saved: SavedModule) -> LayerList:
    """Its YAML, with what its head shows and the YAML leaves to the release."""
    head, document = saved.layers[-1], saved.attributes["yaml"]
    refuse_other_tasks(str(path), [head.name])
    stated = {key: head.attributes[key] for key in ("nc", "reg_max") if key in head.attributes}
    layer_list = parse_layer_list(document | stated, str(path), str(document.get("scale") or ""))
    first_blocks = [
        block.name for key, block in head.named_modules() if key in ("cv3.0.0.", "one2one_cv3.0.0.")
    ]
    legacy = first_blocks[0] != "Sequential" if first_blocks else None
    layers = [_without_download(layer) for layer in layer_list.layers]
    return layer_list.model_copy(update={"legacy_head": legacy, "layers": layers})


def _without_download(layer: Layer) -> Layer:
    """`TorchVision, [channels, model, weights, ...]` would fetch weights that the file replaces."""
    if layer.module != "TorchVision":
        return layer
    arguments = [*layer.arguments[:2], None, *layer.arguments[3:]]
    return layer.model_copy(update={"arguments": arguments})


def _classes(path: Path, saved: SavedModule, layer_list: LayerList) -> list[str]:
    count = layer_list.classes or len(saved.class_names)
    if not count or len(saved.class_names) not in (0, count):
        raise InputError(
            f"{path} has {counted(len(saved.class_names), 'class name')}, but its head has "
            f"{count}. Set the model's `names` and save it again."
        )
    return saved.class_names or list(map(str, range(count)))


def _trained_size(path: Path, train_args: dict[str, Any]) -> int:
    """Ultralytics trains at the longer of two sides, rounded up to whole strides."""
    stated = train_args.get("imgsz")
    sides: Any = stated if isinstance(stated, list | tuple) else [stated]
    try:
        return Settings(imgsz=math.ceil(max(sides) / 32) * 32).imgsz
    except (TypeError, ValueError, OverflowError):
        size = Settings().imgsz
        notice(f"{path} states no usable input size, so {size} is taken. See --imgsz.", "yellow")
        return size


def _restore(path: Path, network: LayerNetwork, saved: SavedModule, modules: Path | None) -> bool:
    """Returns whether the checkpoint is fused."""
    if len(saved.layers) != len(network.model):
        raise InputError(
            f"{path} has {counted(len(saved.layers), 'layer')}, but the YAML inside it has "
            f"{len(network.model)}. It was changed after it was built, and cannot be rebuilt."
        )
    restoration = Restoration()
    misfits: dict[str, str] = {}  # the first of each layer
    for index, (layer, saved_layer) in enumerate(zip(network.model, saved.layers, strict=True)):
        known, built = len(restoration.misfits), network.built[index]
        inputs = saved_layer.attributes.get("f", built.layer.inputs)
        if tree_leaves(inputs) != tree_leaves(built.layer.inputs):
            problem = f"takes {inputs} in the checkpoint, and {built.layer.inputs} in its YAML"
            restoration.misfits.append((f"model.{index}", problem))
        restoration.restore_layer(layer, saved_layer, f"model.{index}", layer is network.head)
        if found := restoration.misfits[known:]:
            misfits[f"layer {built.number} ({built.layer.module})"] = " ".join(found[0])
    outside = [key for key in saved.state_dict() if not key.startswith(("model.", "criterion."))]
    if outside:
        misfits["outside its layers"] = f"only the checkpoint has {first_few(outside)}"
    if misfits:
        lines = [f"  {place}: {problem}" for place, problem in misfits.items()]
        if len(lines) > _MISFITS_SHOWN:
            lines[_MISFITS_SHOWN:] = [f"  and {len(lines) - _MISFITS_SHOWN} more"]
        mend = (
            f"Check that {modules} has the classes that it was trained with, and their ARGUMENTS."
        )
        raise InputError(
            f"{path} is not the network that its YAML builds here:\n"
            + "\n".join([*lines, mend if modules else _MODULES_HINT])
        )
    for doubt in sorted(restoration.doubts):
        notice(f"{path}: {doubt}. Check that {modules} computes the same.", "yellow")
    if getattr(network.head, "one2one_cv2", ...) is None:
        network.end2end = False  # fusing left the branch that needs NMS
    return restoration.fused


@torch.no_grad()
def _measure_strides(
    path: Path, network: LayerNetwork, saved_head: SavedModule, classes: int
) -> None:
    """Again, since the checkpoint's settings may have changed them."""
    features = network.features(torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE))
    branches, maps = run_head(network.head, features)
    if (scored := branches[-1].class_logits.shape[2]) != classes:
        raise InputError(f"{path} names {classes} classes, but its head scores {scored}.")
    network.strides = [PROBE_SIZE // x.shape[2] for x in maps]
    network.size_multiple = max(network.size_multiple, *network.strides)
    network.head.stride = torch.tensor(network.strides, dtype=torch.float32)
    stated = saved_head.attributes.get("stride")
    if isinstance(stated, Tensor) and stated.tolist() != network.strides:
        raise InputError(
            f"{path} decodes its boxes at strides of {stated.int().tolist()}, but its layers give "
            f"{network.strides} here. {_MODULES_HINT}"
        )
