"""A short seeded training of each family, pinned to the revision in its run's id.

Finished runs are reused by id, so a change of numerics that kept the revision would mix old and new
results in one table. To pin afresh, from the repository's root:

    python -m tests.training.test_revision
"""

import json
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from torch import nn

from repro.data.cache import scaled_images
from repro.data.library import open_dataset
from repro.recipes.choices import DETECTORS
from repro.training.trainer import Trainer
from tests.oracle import CPU, smoke_batch
from tests.support import design

PINNED = Path(__file__).with_name("revision_figures.json")
REPIN = "python -m tests.training.test_revision"

# Twelve steps of warm-up, so the rates stay low and a difference of rounding does not grow. Four
# updates take one batch, and four take two. The last epoch has no mosaic.
SETTINGS = ("batch=2", "nominal_batch=28", "epochs=3", "close_mosaic=1", "warmup_bias_lr=0.0001")
SLIM = ("imgsz=96", "backbone=resnet18", "slim=true")
# Between them, every optimizer and schedule.
FAMILY_SETTINGS = {
    "yolov8": ("imgsz=192", "lr0=0.0001"),  # boxes with more anchors than the assigner picks
    "faster-rcnn": (*SLIM, "optimizer=sgd", "schedule=steps", "lr0=0.0001"),
    "cascade-rcnn": (*SLIM, "lr0=0.0001"),
    "centernet": (*SLIM, "optimizer=adam", "lr0=0.0001"),
}

# Relative. Across thread counts and instruction sets most figures agree to 1e-5. Rounding can also
# tip a box over a top-k, NMS or IoU threshold, which has moved a figure by up to 1e-3.
TOLERANCES = {"training": 1e-2, "predictions": 2e-2}


def spec_of(family):
    return design(f"detector={family}", *SETTINGS, *FAMILY_SETTINGS.get(family, SLIM))


def measure(spec, smoke):
    imgsz = spec.settings.imgsz
    train, val = (
        scaled_images(smoke.split(name).sample(count), imgsz, smoke.cache_folder)
        for name, count in (("train", 8), ("val", 2))
    )
    trainer = Trainer(spec, train, val, CPU)
    model, ema = trainer.learner.detector, trainer.learner.ema
    initial = deepcopy(ema)
    epochs = [trainer.run_epoch() for _ in range(spec.settings.epochs)]
    losses = {
        f"{name} loss, epoch {epoch.epoch}": value
        for epoch in (epochs[0], epochs[-1])
        for name, value in epoch.losses.items()
    }
    changes = {
        "change of the EMA's weights": distance(kernels(ema), kernels(initial)),
        "change of the EMA's biases and scales": distance(vectors(ema), vectors(initial)),
        "change of the EMA's norm statistics": distance(ema.buffers(), initial.buffers()),
        # So early the EMA all but copies the model, and only this gap shows its decay.
        "lag of the EMA": distance(ema.buffers(), model.buffers()),
    }
    give_trained_statistics(ema, smoke_batch(smoke, imgsz).images)
    detections = trainer.predict(ema, max_det=1000)
    x, y, width, height = detections.boxes.mean(axis=0).tolist()
    predictions = {"count": len(detections), "mean score": float(detections.score.mean())}
    predictions |= {"mean x": x, "mean y": y, "mean width": width, "mean height": height}
    return {"training": losses | changes, "predictions": predictions}


def kernels(module):
    return [parameter for parameter in module.parameters() if parameter.ndim > 1]


def vectors(module):
    return [parameter for parameter in module.parameters() if parameter.ndim <= 1]


def distance(tensors, others):
    pairs = zip(tensors, others, strict=True)
    gaps = [(a - b).double().norm() for a, b in pairs if a.is_floating_point()]
    return float(torch.stack(gaps).norm())


@torch.no_grad()
def give_trained_statistics(detector, images):
    """A fresh network scores every anchor alike, which leaves top-k and NMS to rounding."""
    generator = torch.Generator().manual_seed(0)
    for parameter in detector.parameters():
        parameter += 0.02 * torch.randn(parameter.shape, generator=generator)
    for module in detector.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
    detector.predict(images, 1, 0.5)
    detector.eval()


@pytest.mark.parametrize("family", DETECTORS)
def test_a_short_training_gives_the_figures_pinned_to_its_revision(family, smoke):
    spec, pinned = spec_of(family), json.loads(PINNED.read_text()).get(family)
    assert pinned, f"{family} has no pinned figures. Add them with: {REPIN}"
    assert spec.revision == pinned["revision"], (
        f"{family} is at revision {spec.revision}, and its figures are pinned to revision "
        f"{pinned['revision']}. Pin them afresh with: {REPIN}"
    )
    figures = measure(spec, smoke)
    for part, tolerance in TOLERANCES.items():
        assert figures[part] == pytest.approx(pinned[part], rel=tolerance), (
            f"{family} no longer computes what revision {spec.revision} did. If that is meant, "
            "raise REVISION in repro/recipes/run_spec.py, so that finished runs are not reused, "
            f"and then run: {REPIN}\nIf only this test or the smoke scenes changed, just run that."
        )


def test_the_defaults_are_those_pinned_to_their_revision():
    """An id leaves defaults out, so a changed one would pass old runs off as new."""
    spec, pinned = design(), json.loads(PINNED.read_text())["defaults"]
    assert spec.revision == pinned["revision"], f"Pin the new revision with: {REPIN}"
    assert {key: spec.flat()[key] for key in pinned["values"]} == pinned["values"], (
        f"A default has changed. Raise REVISION in repro/recipes/run_spec.py, then run: {REPIN}"
    )


def pin():
    with TemporaryDirectory() as home:
        smoke, pinned = open_dataset(Path(home), "smoke"), {}
        pinned["defaults"] = {"revision": design().revision, "values": design().flat()}
        for family in DETECTORS:
            spec = spec_of(family)
            pinned[family] = {"revision": spec.revision} | {
                part: {name: float(f"{value:.6g}") for name, value in figures.items()}
                for part, figures in measure(spec, smoke).items()
            }
    PINNED.write_text(json.dumps(pinned, indent=2) + "\n")


if __name__ == "__main__":
    pin()
