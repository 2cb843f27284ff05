"""Heat maps of real checkpoints, on real images."""

import cv2
import numpy as np
import pytest

from repro.data.images import read_image
from repro.inference.heatmap import HeatMapper
from repro.runner.checkpoints import load_checkpoint
from tests.oracle import CPU
from tests.runner.test_real_checkpoint import FUSION
from tests.support import write, write_image


def heat_on_and_beside_objects(network, split, images):
    """Mean heat in each image's gt boxes, and in the 8 pixels around them."""
    mapper, means = HeatMapper(network, 640, 0.25, CPU), []
    for index in images:
        heat = mapper(read_image(split.path(index)))
        on = np.zeros(heat.shape, np.uint8)
        xyxy = split.clipped_xyxy[split.trainable & (split.image == index)]
        for x1, y1, x2, y2 in (xyxy * heat.shape[1] / split.sizes[index, 0]).round().astype(int):
            on[y1:y2, x1:x2] = 1
        beside = cv2.dilate(on, np.ones((17, 17))) > on
        means.append((heat[on > 0].mean(), heat[beside].mean()))
    return np.array(means).T


@pytest.mark.parametrize("name", ["yolo11n-bifpn-visdrone/best.pt", "yolo26n.pt", "yolov8n.pt"])
def test_heat_is_on_objects_and_not_beside_them(name, real_data, visdrone, tmp_path):
    modules = write(tmp_path / "fusion.py", FUSION) if "bifpn" in name else None
    network = load_checkpoint(real_data / "checkpoints" / name, modules).detector.network
    on, beside = heat_on_and_beside_objects(network, visdrone.split("val"), range(0, 548, 70))
    assert on.mean() > 2 * beside.mean()


def test_predict_saves_a_heat_map_beside_each_drawing(real_data, repro, home):
    """Noise has no detections, and so no heat."""
    weights = real_data / "checkpoints" / "yolov8n.pt"
    write_image(home / "in" / "noise.png", 90, 70)
    repro("predict", weights, "in", "--heatmap", "--imgsz", 96, "--out", "out")
    assert read_image(home / "out/noise-heatmap.png").shape == (70, 90, 3)

    write_image(home / "in" / "noise-heatmap.png")
    assert "Rename it" in repro("predict", weights, "in", "--heatmap", status=2).err
    assert "--slice" in repro("predict", weights, "in", "--heatmap", "--slice", status=2).err
