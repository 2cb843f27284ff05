"""The four other detectors can learn a few real images by heart. Slow, and so outside CI."""

import os

import numpy as np
import pytest
import torch

from repro.boxes import xyxy_to_xywh
from repro.data import custom
from repro.data.cache import scaled_images
from repro.detectors.build import build_detector
from repro.scoring.score import score
from repro.training.learner import Learner
from repro.training.pretrained import load_weights, pretrained_weights
from repro.training.schedule import Schedule
from tests.oracle import CPU, batches
from tests.support import design, make_detections, make_split

pytestmark = pytest.mark.skipif(
    not os.environ.get("REPRO_TEST_SLOW"), reason="needs REPRO_TEST_SLOW=1"
)
SETTINGS = ("imgsz=160", "batch=4", "nominal_batch=4", "mosaic=false", "scale_jitter=0")
LEARNING = ("optimizer=adam", "lr0=0.001", "warmup_epochs=0")


@torch.no_grad()
def ap50_on(batch, detector):
    """On the very pixels that were learnt: validation's canvas would shift them."""
    found = [rows.numpy() for rows in detector.predict(batch.images, 300, 0.001)]
    truth = [xyxy_to_xywh(batch.labels.boxes[batch.labels.image == n]) for n in range(len(found))]
    detections = make_detections(
        [np.hstack([xyxy_to_xywh(rows[:, :4]), rows[:, 4:]]) for rows in found]
    )
    return score(make_split(truth), detections, "ultralytics-8.4").ap50


@pytest.mark.parametrize("name", ["faster-rcnn", "cascade-rcnn", "retinanet", "centernet"])
def test_a_handful_of_real_images_is_learnt(name, real_data, home):
    others = ("backbone=resnet18", "slim=true", "init=imagenet")
    spec = design(f"detector={name}", *SETTINGS, *LEARNING, *others)
    dataset = custom.add(home, "helmets", real_data / "shwd", classes=["hat"])
    images = scaled_images(dataset.split("trainval").sample(4), 160, dataset.cache_folder)
    (batch,) = batches(images, spec.settings, 1)
    torch.manual_seed(0)
    detector = build_detector(spec, 1)
    load_weights(detector.network, pretrained_weights(home, spec))
    learner, ap50 = Learner(detector, Schedule(spec.settings, 10), CPU), 0
    while ap50 <= 80 and learner.steps < 400:
        for _ in range(10):
            learner.step(batch)
        ap50 = ap50_on(batch, learner.ema)
    print(f"{name}: AP50 {ap50:.1f} after {learner.steps} steps")
    assert ap50 > 80
