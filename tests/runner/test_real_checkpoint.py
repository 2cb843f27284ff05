"""A stranger's YOLO11n with a BiFPN, on all of VisDrone val, against its author's own log."""

import csv
import json

import numpy as np
import pytest
import torch

from repro.augment.batch import Labels
from repro.data.cache import scale_image, scaled_sizes
from repro.data.images import read_image, thread_map
from repro.inference.letterbox import letterbox, letterbox_sizes
from repro.inference.reparameterize import reparameterized
from repro.runner.checkpoints import load_checkpoint
from tests.oracle import CPU
from tests.support import write

FUSION = '''
import torch
from torch import nn

ARGUMENTS = {"Fusion": "channels"}


class Fusion(nn.Module):
    """BiFPN's fast normalised fusion: a learned, weighted sum of its inputs."""

    def __init__(self, channels, mode):
        super().__init__()
        self.fusion_weight = nn.Parameter(torch.ones(len(channels)))
        self.relu = nn.ReLU()

    def forward(self, maps):
        weights = self.relu(self.fusion_weight)
        weights = weights / (weights.sum() + 1e-4)
        return sum(weight * x for weight, x in zip(weights, maps))
'''
VAL_BATCH = 64  # ultralytics validates at twice the training batch


@pytest.fixture
def run(real_data):
    return real_data / "checkpoints" / "yolo11n-bifpn-visdrone"


@pytest.fixture
def logged(run):
    """The epoch that ultralytics 8.3 keeps as best.pt."""
    with (run / "results.csv").open(encoding="utf-8") as file:
        epochs = [{key: float(text) for key, text in row.items()} for row in csv.DictReader(file)]
    return max(epochs, key=lambda row: row["metrics/mAP50(B)"] + 9 * row["metrics/mAP50-95(B)"])


@pytest.fixture
def modules(tmp_path):
    return write(tmp_path / "fusion.py", FUSION)


def test_it_scores_what_its_author_logged(repro, real_data, run, logged, modules):
    repro("data", "fetch", "visdrone", "--from", real_data / "visdrone")
    output = repro("score", run / "best.pt", "--modules", modules, "--json").out
    scores = json.loads(output)["ultralytics-8.0"]
    assert scores["ap50"] == pytest.approx(100 * logged["metrics/mAP50(B)"], abs=0.15)
    assert scores["ap"] == pytest.approx(100 * logged["metrics/mAP50-95(B)"], abs=0.15)


def rect_batches(split, imgsz):
    """As ultralytics validates: sorted by shape, each batch on the canvas that fits all of it."""
    order = np.argsort(split.sizes[:, 1] / split.sizes[:, 0], kind="stable")
    for start in range(0, len(split), VAL_BATCH):
        chosen = order[start : start + VAL_BATCH]
        canvas = letterbox_sizes(split.sizes[chosen], imgsz).max(axis=0)
        sizes = scaled_sizes(split.sizes[chosen], imgsz)
        pads, gains = (canvas - sizes) // 2, sizes / split.sizes[chosen]
        images = thread_map(read_image, map(split.path, chosen))
        scaled = [torch.from_numpy(scale_image(image, imgsz)) for image in images]
        rows = [np.flatnonzero(split.trainable & (split.image == index)) for index in chosen]
        image, rows = np.repeat(range(len(chosen)), list(map(len, rows))), np.concatenate(rows)
        boxes = split.clipped_xyxy[rows] * np.tile(gains[image], 2) + np.tile(pads[image], 2)
        pixels = letterbox(scaled, pads, canvas[1], canvas[0], CPU).permute(0, 3, 1, 2) / 255
        yield pixels, Labels(image, split.label[rows], boxes.astype(np.float32))


def test_its_validation_losses_are_those_that_its_author_logged(visdrone, run, logged, modules):
    loaded = load_checkpoint(run / "best.pt", modules)
    detector, split = reparameterized(loaded.detector), visdrone.split("val")
    assert (loaded.classes, loaded.spec.settings.assigner) == (split.classes, "2023")
    losses = [
        detector.loss(images, detector.targets(labels, images))
        for images, labels in rect_batches(split, loaded.spec.settings.imgsz)
    ]
    for term, column in {"box": "box_loss", "class": "cls_loss", "dfl": "dfl_loss"}.items():
        mean = np.mean([float(batch[term]) for batch in losses])
        assert mean == pytest.approx(logged[f"val/{column}"], rel=0.015)
