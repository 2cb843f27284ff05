"""The GPU path, held to the CPU's."""

import pytest
import torch

from repro.data.cache import scaled_images
from repro.training.augment import Augmenter
from repro.training.capture import total_of
from repro.training.detectors import build_detector
from repro.training.draws import draw_epoch
from repro.training.pixels import Pixels
from repro.training.trainer import Trainer
from tests.support import design

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = torch.device("cpu"), torch.device("cuda")
SMALL = ("imgsz=96", "batch=8", "nominal_batch=8", "epochs=12", "close_mosaic=2")


def splits(smoke):
    return [scaled_images(smoke.split(name), 96, smoke.cache_folder) for name in ("train", "val")]


def test_batches_and_losses_are_the_cpus(smoke):
    spec, outcomes = design(*SMALL), []
    for device in DEVICES:
        draws = draw_epoch(spec.settings, 128, seed=0, epoch=0)[:8]
        batch = Augmenter(Pixels(splits(smoke)[0], device)).batch(draws)
        torch.manual_seed(0)
        detector = build_detector(spec, 10).to(device)
        loss = total_of(detector.loss(batch.images, detector.targets(batch.labels, batch.images)))
        outcomes.append((batch.images.cpu(), loss.item()))
    assert (outcomes[0][0] - outcomes[1][0]).abs().mean() < 0.1 / 255
    assert outcomes[1][1] == pytest.approx(outcomes[0][1], rel=0.02)


def test_the_captured_step_is_used_learns_and_resumes(smoke, tmp_path):
    run = Trainer(design(*SMALL, "loss=wiou-v3"), *splits(smoke), DEVICES[1])
    while not run.finished:
        run.epoch()
    assert run.learner.loss.captured
    assert run.history[-1].ap50 > 10

    run.save(tmp_path / "state")
    resumed = Trainer(run.spec, *splits(smoke), DEVICES[1])
    resumed.restore(tmp_path / "state")
    assert resumed.learner.scaler.get_scale() == run.learner.scaler.get_scale()
    assert resumed.validate()[0] == pytest.approx(run.history[-1].ap50, abs=0.1)


@pytest.mark.parametrize("name", ["faster-rcnn", "cascade-rcnn", "retinanet", "centernet"])
def test_other_detectors_learn_in_mixed_precision(name, smoke):
    changes = (f"detector={name}", "backbone=resnet18", "slim=true", "optimizer=adam", "lr0=0.002")
    run = Trainer(design(*SMALL, *changes, "warmup_bias_lr=0"), *splits(smoke), DEVICES[1])
    while not run.finished:
        run.epoch()
    assert run.history[-1].ap50 > 5
