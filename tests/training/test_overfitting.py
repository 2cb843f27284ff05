"""Every family learns a handful of images by heart, as judged by the trainer's own validation."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from repro.boxes import xyxy_to_xywh
from repro.data import custom
from repro.data.cache import scaled_images
from repro.detectors.build import build_detector
from repro.recipes.choices import DETECTORS
from repro.scoring.score import score
from repro.training.learner import Learner
from repro.training.pretrained import load_weights, pretrained_weights
from repro.training.schedule import Schedule
from repro.training.trainer import Trainer
from tests.oracle import CPU, batches
from tests.support import design, make_detections, make_split

IMAGES = 4
REPEATS = 25  # of each image in an epoch, so that the time goes to training and not to validation
MIN_AP50 = 80

LEARNING = ("optimizer=adam", "lr0=0.001", "lrf=0.1", "momentum=0.9", "weight_decay=0")
# YOLO's running statistics, at momentum 0.03, take some 200 steps to catch up with its weights.
LENGTH = ("epochs=24", "patience=0", "warmup_epochs=0")
# Validation's letterbox moves an image by 16 pixels, half the coarsest stride. A network that has
# seen it in one place only finds nothing there, so the shift stays on and reaches that far.
AUGMENTATION = (
    *("translate=0.15", "mosaic=false", "scale_jitter=0", "fliplr=0"),
    *("hsv_h=0", "hsv_s=0", "hsv_v=0"),
)
SLIM = ("backbone=resnet18", "slim=true")

slow = pytest.mark.skipif(not os.environ.get("REPRO_TEST_SLOW"), reason="needs REPRO_TEST_SLOW=1")


def subset(split, indices):
    """These images of a split, in this order. An index may come more than once."""
    rows_by_image = [np.flatnonzero(split.image == index) for index in indices]
    rows = np.concatenate(rows_by_image)
    return replace(
        split,
        fingerprint=f"{split.fingerprint}-{hash(tuple(indices)):x}",
        files=[split.files[index] for index in indices],
        sizes=split.sizes[indices],
        image=np.arange(len(indices)).repeat(list(map(len, rows_by_image))),
        boxes=split.boxes[rows],
        label=split.label[rows],
        kind=split.kind[rows],
    )


def assert_overfits(family, split, home, imgsz, batch, *changes):
    sizes = (f"imgsz={imgsz}", f"batch={batch}", f"nominal_batch={batch}")
    model = (f"detector={family}", *(() if family == "yolov8" else SLIM))
    spec = design(*model, *sizes, *LEARNING, *LENGTH, *AUGMENTATION, *changes)
    repeated = subset(split, list(range(len(split))) * REPEATS)
    train, val = (scaled_images(part, imgsz, home / "cache") for part in (repeated, split))
    trainer = Trainer(spec, train, val, CPU, pretrained_weights(home, spec))
    ap50 = 0
    while ap50 <= MIN_AP50 and not trainer.finished:
        ap50 = trainer.run_epoch().ap50
    curve = f"{family}: AP50 by epoch {[round(epoch.ap50) for epoch in trainer.history]}"
    print(curve)
    assert ap50 > MIN_AP50, curve


# A fresh YOLO predicts boxes of 120 pixels. For an object of 10 pixels, score^0.5 · IoU^6 is then
# far below the 1e-9 added to the assigner's normaliser, so its target is under 1e-7 and it is not
# learnt from a few images. Ultralytics stalls in the same way. So YOLO is given larger objects.
@pytest.mark.parametrize("family", DETECTORS)
def test_a_handful_of_generated_scenes_is_learnt(family, smoke, home):
    imgsz = 192 if family == "yolov8" else 128
    batch = IMAGES if family in ("retinanet", "centernet") else 2  # whichever learns sooner
    assert_overfits(family, smoke.split("train").sample(IMAGES), home, imgsz, batch)


def with_large_objects(split, min_share):
    """The first images with several objects, none shorter than a share of the image's long side."""
    shares = split.boxes[:, 2:].min(axis=1) / split.sizes.max(axis=1)[split.image]
    image, shares = split.image[split.trainable], shares[split.trainable]
    several = np.flatnonzero(np.bincount(image) > 1)
    return subset(split, np.setdiff1d(several, image[shares < min_share])[:IMAGES].tolist())


@slow
@pytest.mark.parametrize("family", DETECTORS)
def test_a_handful_of_real_images_is_learnt(family, real_data, home):
    split = custom.add(home, "helmets", real_data / "shwd", classes=["hat"]).split("trainval")
    # Most of the sample's boxes are 5 to 13 pixels, which only the R-CNNs learn this quickly. Half
    # reach an IoU of 0.5 with none of RetinaNet's anchors, and CenterNet has to place them, at
    # every shift, from features of stride 32.
    two_stage = family.endswith("rcnn")
    handful = split.sample(IMAGES) if two_stage else with_large_objects(split, 0.125)
    init = () if family == "yolov8" else ("init=imagenet",)
    assert_overfits(family, handful, home, 160, IMAGES, *init)


@torch.no_grad()
def ap50_on(batch, detector):
    predicted = [rows.numpy() for rows in detector.predict(batch.images, 300, 0.001)]
    boxes, image = batch.labels.boxes, batch.labels.image
    gt = [xyxy_to_xywh(boxes[image == index]) for index in range(len(predicted))]
    rows = [np.hstack([xyxy_to_xywh(rows[:, :4]), rows[:, 4:]]) for rows in predicted]
    return score(make_split(gt), make_detections(rows), "ultralytics-8.4").ap50


@slow
@pytest.mark.parametrize("family", ["retinanet", "centernet"])
def test_small_real_objects_are_learnt_on_a_batch_that_does_not_shift(family, real_data, home):
    """The sample that the test above keeps for the R-CNNs, scored on the training pixels."""
    settings = ("imgsz=160", "batch=4", "nominal_batch=4", "mosaic=false", "scale_jitter=0")
    learning = ("optimizer=adam", "lr0=0.001", "warmup_epochs=0", "init=imagenet")
    spec = design(f"detector={family}", *SLIM, *settings, *learning)
    dataset = custom.add(home, "helmets", real_data / "shwd", classes=["hat"])
    images = scaled_images(dataset.split("trainval").sample(IMAGES), 160, dataset.cache_folder)
    (batch,) = batches(images, spec.settings, 1)
    torch.manual_seed(0)
    detector = build_detector(spec, 1)
    load_weights(detector.network, pretrained_weights(home, spec))
    learner, ap50 = Learner(detector, Schedule(spec.settings, 10), CPU), 0
    while ap50 <= MIN_AP50 and learner.steps < 400:
        for _ in range(10):
            learner.step(batch)
        ap50 = ap50_on(batch, learner.ema)
    assert ap50 > MIN_AP50
