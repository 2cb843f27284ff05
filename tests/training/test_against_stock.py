"""The network, the loss and whole optimizer steps, compared with ultralytics."""

from copy import deepcopy

import pytest
import torch

from repro.bench.stock_side import as_stock_batch
from repro.data.export import export
from repro.detectors.build import build_detector
from repro.models.stock import ultralytics_attribute
from repro.models.stock_names import from_ultralytics
from repro.models.yolo import YOLOv8
from repro.training.learner import Learner
from repro.training.schedule import Schedule
from tests.oracle import (
    CPU,
    as_ultralytics_input,
    batches,
    copy_weights,
    gradients,
    relative_error,
    ultralytics_network,
    with_calibrated_norms,
)
from tests.support import design

ADAMW = {"optimizer": "AdamW", "warmup_bias_lr": 0.0}
NETWORKS = {
    "yolov8n.yaml": (),
    "yolov8s.yaml": ("scale=s",),
    "yolov8m.yaml": ("scale=m",),
    "yolov8l.yaml": ("scale=l",),
    "yolov8x.yaml": ("scale=x",),
    "yolov8n-p2.yaml": ("p2=head",),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_same_weights_give_the_outputs_of_ultralytics(name):
    images = torch.rand(2, 3, 96, 160, generator=torch.Generator().manual_seed(0))
    reference = with_calibrated_norms(ultralytics_network(name), images)
    ours = YOLOv8(design(*NETWORKS[name]).model, 10).eval()
    copy_weights(reference, ours)
    with torch.no_grad():
        expected = reference(images)[0]
        assert expected[:, 2:4].std(dim=0).mean() > 1
        torch.testing.assert_close(ours(images), expected)


def test_fresh_weights_are_drawn_as_ultralytics_draws_them():
    reference = from_ultralytics(ultralytics_network().state_dict())
    torch.manual_seed(1)
    for key, ours in YOLOv8(design().model, 10).state_dict().items():
        torch.testing.assert_close(ours, reference[key], msg=key)


@pytest.mark.parametrize("name", ["yolov8n.yaml", "yolov8n-p2.yaml"])
def test_crowded_batches_give_the_loss_and_gradients_of_ultralytics(name, crowded_images):
    spec = design("assigner=widened", "batch=4", *NETWORKS[name])
    (batch,) = batches(crowded_images(640), spec.settings, 1)
    reference, ours = ultralytics_network(name).train(), build_detector(spec, 10)
    for branch in reference.model[-1].cv2:  # small boxes, so that many anchors get real weight
        branch[-1].bias.data = -torch.arange(16.0).repeat(4)
    copy_weights(reference, ours.network)
    ours.to(memory_format=torch.channels_last)

    expected, _ = reference(as_ultralytics_input(batch))
    expected.sum().backward()
    terms = ours.loss(batch.images, ours.targets(batch.labels, batch.images))
    actual = torch.stack(list(terms.values())) * ours.loss_weight(4)
    actual.sum().backward()

    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    assert relative_error(gradients(ours.network), from_ultralytics(gradients(reference))) < 1e-3


def test_predictions_equal_those_of_ultralytics_after_nms(crowded_images):
    (batch,) = batches(crowded_images(320), design("batch=2", "imgsz=320").settings, 1)
    reference, ours = ultralytics_network(), build_detector(design(), 10).eval()
    for branch in reference.model[-1].cv3:
        branch[-1].bias.data[:] = -6
    copy_weights(with_calibrated_norms(reference, batch.images), ours.network)
    with torch.no_grad():
        nms = ultralytics_attribute("utils.nms.non_max_suppression")
        expected = nms(reference(batch.images)[0], 0.001, 0.7, multi_label=True, max_time_img=99)
        actual = ours.predict(batch.images, 300, 0.001)
    for detections, expected_detections in zip(actual, expected, strict=True):
        assert detections.shape == expected_detections.shape == (300, 6)
        distances = torch.cdist(detections.double(), expected_detections.double())
        assert distances.amin(dim=1).max() < 0.01


def train_with_ultralytics(network, data, train_batches, epochs_run, **arguments):
    """Ultralytics' trainer on the given batches. Returns its weights, EMA and update count."""
    result = {}

    class Loader(list):
        dataset, sampler, num_workers = [None] * 96, range(96), 0
        batch_size, drop_last = arguments["batch"], False

        def __iter__(self):
            return (dict(batch) for batch in super().__iter__())

    class StopTrainingError(Exception):
        pass

    class Trainer(ultralytics_attribute("models.yolo.detect.DetectionTrainer")):
        def get_dataloader(self, path, batch_size, rank, mode):
            loader = super().get_dataloader(path, batch_size, rank, mode)
            Loader.dataset = Loader.dataset if mode == "val" else loader.dataset
            return loader if mode == "val" else Loader(map(as_stock_batch, train_batches))

        def save_metrics(self, metrics):
            if self.epoch + 1 == epochs_run:
                result.update(weights=self.model.state_dict(), ema=self.ema.ema.state_dict())
                result["updates"] = self.ema.updates
                raise StopTrainingError

    settings = {"model": "yolov8n.yaml", "data": str(data), "project": str(data.parent / "runs")}
    settings |= {"optimizer": "SGD", "device": "cpu", "close_mosaic": 0, "deterministic": False}
    settings |= dict.fromkeys(("val", "save", "plots", "amp"), False)
    threads = torch.get_num_threads()
    trainer = Trainer(overrides=settings | arguments)
    torch.set_num_threads(threads)
    trainer.model = deepcopy(network)
    with pytest.raises(StopTrainingError):
        trainer.train()
    return result


@pytest.mark.parametrize(
    ("warmup_epochs", "nominal_batch", "epochs_run", "changes", "stock_arguments"),
    [
        (10, 4, 2, (), {}),
        (0, 8, 4, (), {}),
        (0, 8, 4, ("schedule=cosine",), {"cos_lr": True}),
        (10, 4, 2, ("optimizer=adamw", "warmup_bias_lr=0"), ADAMW),
        (0, 8, 4, ("optimizer=adam", "warmup_bias_lr=0"), ADAMW | {"optimizer": "Adam"}),
    ],
    ids=["warming up", "accumulating", "cosine", "adamw", "adam"],
)
def test_twenty_optimizer_steps_give_the_weights_and_ema_of_ultralytics(
    warmup_epochs,
    nominal_batch,
    epochs_run,
    changes,
    stock_arguments,
    crowded_images,
    crowded_dataset,
    tmp_path,
):
    # Ten epochs of ten batches make both recipes warm up for 100 steps. The lr is low because at
    # 0.01 training is chaotic: ultralytics diverges from itself after one rounding error.
    # The weight decay is high so that it shows.
    spec = design(
        *("assigner=widened", "imgsz=256", "batch=4", "epochs=12", "lr0=0.00001"),
        "weight_decay=0.05",
        *(f"warmup_epochs={warmup_epochs}", f"nominal_batch={nominal_batch}", *changes),
    )
    train_batches, reference = (
        batches(crowded_images(256), spec.settings, 10),
        ultralytics_network(),
    )
    for branch in reference.model[-1].cv2:
        branch[-1].bias.data = -torch.arange(16.0).repeat(4)
    initial_state = from_ultralytics(deepcopy(reference.state_dict()))
    export(crowded_dataset, "yolo", tmp_path / "data")
    expected = train_with_ultralytics(
        reference,
        tmp_path / "data" / "data.yaml",
        train_batches,
        epochs_run,
        batch=4,
        imgsz=256,
        nbs=nominal_batch,
        epochs=12,
        warmup_epochs=warmup_epochs,
        lr0=0.00001,
        weight_decay=0.05,
        **stock_arguments,
    )

    detector = build_detector(spec, 10)
    detector.network.load_state_dict(initial_state)
    learner = Learner(detector, Schedule(spec.settings, len(train_batches)), CPU)
    for batch in train_batches * epochs_run:
        learner.step(batch)

    assert learner.updates == expected["updates"] == 20
    names = [name for name, _ in detector.network.named_parameters()]
    for ours, key in ((learner.detector, "weights"), (learner.ema, "ema")):
        states = ours.network.state_dict(), from_ultralytics(expected[key])
        # What was learnt, and not the weights themselves, most of which is the common start.
        learnt = [{name: state[name] - initial_state[name] for name in names} for state in states]
        assert relative_error(*learnt) < 0.02
        assert relative_error(*states) < 1e-4
