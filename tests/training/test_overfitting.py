"""Each detector can learn a handful of real images by heart. Slow, and so outside CI."""

import os

import pytest

from repro.data import own
from repro.data.cache import scaled_images
from repro.training.machine import pick_device, prepare
from repro.training.pretrained import starting_weights
from repro.training.trainer import Trainer
from tests.support import design

pytestmark = pytest.mark.skipif(
    not os.environ.get("REPRO_TEST_SLOW"), reason="needs REPRO_TEST_SLOW=1"
)
PLAIN = (
    "mosaic=false",
    "scale_jitter=0",
    "translate=0",
    "fliplr=0",
    "hsv_h=0",
    "hsv_s=0",
    "hsv_v=0",
)
LEARNING = (
    "optimizer=adam",
    "lr0=0.001",
    "lrf=0.3",
    "warmup_epochs=0",
    "batch=4",
    "nominal_batch=4",
)


@pytest.mark.parametrize(
    "name", ["yolov8", "faster-rcnn", "cascade-rcnn", "retinanet", "centernet"]
)
def test_a_handful_of_real_images_is_learnt(name, real_data, home):
    others = ("backbone=resnet18", "slim=true", "init=imagenet")
    if name == "yolov8":  # from scratch it would learn positions, and validation shifts the images
        others = ("translate=0.1",)
    spec = design(
        f"detector={name}", "imgsz=160", "epochs=400", "patience=0", *PLAIN, *LEARNING, *others
    )
    dataset = own.add(home, "helmets", real_data / "shwd", classes=["hat"])
    images = scaled_images(dataset.split("trainval").sample(4), 160, dataset.cache_folder)
    prepare(device := pick_device("auto"))
    run = Trainer(spec, images, images, device, starting_weights(home, spec))
    while not run.finished and run.epoch().ap50 <= 80:
        pass
    print(name, run.history[-1])
    assert run.history[-1].ap50 > 80
