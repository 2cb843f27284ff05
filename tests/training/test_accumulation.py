"""Accumulating to the nominal batch gives the gradient of one batch of that size."""

import numpy as np
import pytest
import torch
from torch import nn

from repro.augment.batch import Batch, Labels
from repro.detectors.build import build_detector
from repro.recipes.choices import DETECTORS
from repro.training import learner as learner_module
from repro.training.learner import Learner
from repro.training.schedule import Schedule
from tests.oracle import CPU
from tests.support import design

SMALL = ("imgsz=64", "backbone=resnet18", "slim=true", "warmup_epochs=0", "nominal_batch=4")


def copies_of_one_image(count):
    """So that every batch has the same norm statistics, and the same number of objects an image."""
    image = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    # Large enough that YOLO's normaliser, the sum of the target scores, is over its floor of 1.
    xyxy = np.array([[2, 3, 56, 60], [10, 8, 63, 62]], np.float32)
    labels = Labels(np.arange(count).repeat(2), np.tile([0, 1], count), np.tile(xyxy, (count, 1)))
    return Batch(image.repeat(count, 1, 1, 1), labels)


@pytest.fixture
def gradient_norms(monkeypatch):
    """Of each update, before clipping. The weights stay as they are."""
    norms = []

    def record(parameters, *_, **__):
        norms.append(float(nn.utils.get_total_norm([weight.grad for weight in parameters])))
        torch._foreach_zero_([weight.grad for weight in parameters])

    monkeypatch.setattr(learner_module.nn.utils, "clip_grad_norm_", record)
    return norms


def train(detector, batch, steps, steps_per_epoch=100):
    spec = design(f"detector={detector}", f"batch={batch}", "weight_decay=0", *SMALL)
    torch.manual_seed(0)
    learner = Learner(build_detector(spec, 2), Schedule(spec.settings, steps_per_epoch), CPU)
    for _ in range(steps):
        learner.step(copies_of_one_image(batch))


@pytest.mark.parametrize("detector", DETECTORS)
def test_four_batches_of_one_image_give_the_gradient_of_one_batch_of_four(detector, gradient_norms):
    train(detector, batch=4, steps=1)
    train(detector, batch=1, steps=4)
    whole, accumulated = gradient_norms
    sampled = detector.endswith("rcnn")  # these draw their anchors and proposals at random
    assert accumulated == pytest.approx(whole, rel=0.1 if sampled else 1e-3)


def test_an_update_that_an_epochs_start_cut_short_is_still_a_mean(gradient_norms):
    train("centernet", batch=1, steps=8, steps_per_epoch=6)
    of_four, of_two = gradient_norms
    assert of_two == pytest.approx(of_four, rel=1e-3)


@pytest.mark.parametrize(
    ("assignments", "first_release_id", "kept"),
    [
        ("", "6cb39d42bab4", True),
        ("detector=centernet batch=64", "f87ac1f2e1f6", True),
        ("detector=retinanet batch=16 nominal_batch=20", "14bfb9eff5bd", True),
        ("detector=faster-rcnn batch=32 nominal_batch=16", "e9b1ac1b0eba", True),
        ("detector=centernet", "0ee929b0c23e", False),
        ("detector=cascade-rcnn batch=8 nominal_batch=16", "1f100e5d7735", False),
    ],
)
def test_only_runs_that_summed_a_mean_loss_have_a_new_id(assignments, first_release_id, kept):
    assert (design(*assignments.split()).id == first_release_id) == kept
