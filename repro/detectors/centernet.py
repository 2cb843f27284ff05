"""CenterNet as a detector: Gaussian targets, its focal loss, and decoding by peaks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from repro.arrays import Array, ragged_indices
from repro.augment.batch import Labels
from repro.detectors.base import Detector
from repro.devices.transfer import to_device
from repro.models.centernet import STRIDE, CenterNet, HeadOutputs
from repro.recipes.design import Design

_MIN_IOU = 0.7  # the authors' `min_overlap`, which sets the radius of an object's Gaussian
_SIZE_GAIN = 0.1


class Targets(NamedTuple):
    heatmap: Tensor  # (images, classes, rows, columns): 1 at each object's centre
    centre_index: Tensor  # (objects, 3): image, row, column
    size: Tensor  # (objects, 2)
    offset: Tensor  # (objects, 2)


class CenterNetDetector(Detector):
    method = "peaks of the heat map; no NMS; float32"

    def __init__(self, design: Design, classes: int, steps: int) -> None:
        super().__init__()
        self.network = CenterNet(design.model, classes)
        self.classes = classes

    def targets(self, labels: Labels, images: Tensor) -> Targets:
        batch_size, _, height, width = images.shape
        encoded = encode(labels, (batch_size, self.classes, height // STRIDE, width // STRIDE))
        return Targets(*(to_device(tensor, images.device) for tensor in encoded))

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        pred: HeadOutputs = self.network(images)
        image, row, column = targets.centre_index.T
        objects = max(len(image), 1)
        # Penalty-reduced focal loss. softplus(−x) is −log(score), softplus(x) is −log(1 − score).
        score = pred.heatmap.sigmoid()
        is_centre = targets.heatmap == 1
        positive_loss = (1 - score) ** 2 * F.softplus(-pred.heatmap)
        negative_loss = (1 - targets.heatmap) ** 4 * score**2 * F.softplus(pred.heatmap)
        size_error = pred.size[image, :, row, column] - targets.size
        offset_error = pred.offset[image, :, row, column] - targets.offset
        return {
            "heat": torch.where(is_centre, positive_loss, negative_loss).sum() / objects,
            "size": _SIZE_GAIN * size_error.abs().sum() / (2 * objects),
            "offset": offset_error.abs().sum() / (2 * objects),
        }

    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        return decode(self.network(images), max_det, min_score)


def encode(labels: Labels, heatmap_shape: tuple[int, int, int, int]) -> Targets:
    """Draw a Gaussian at each object's centre. Where those of a class overlap, keep the maximum."""
    xyxy = labels.boxes / STRIDE
    centre, size = (xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]
    centre_cell = centre.astype(np.int64)

    # Every cell of every object's diameter × diameter window, in one flat list.
    diameter = 2 * _gaussian_radius(size) + 1
    gt_index, index_in_window = ragged_indices(diameter**2)
    diameter = diameter[gt_index]
    from_centre = np.column_stack(np.divmod(index_in_window, diameter)) - diameter[:, None] // 2
    sigma = diameter / 6
    gaussian = np.exp(-np.square(from_centre).sum(axis=1) / (2 * sigma**2))
    x, y = (centre_cell[gt_index] + from_centre).T

    rows, columns = heatmap_shape[2:]
    inside = (x >= 0) & (y >= 0) & (x < columns) & (y < rows)
    gt_index = gt_index[inside]
    heatmap = np.zeros(heatmap_shape, np.float32)
    index = labels.image[gt_index], labels.label[gt_index], y[inside], x[inside]
    np.maximum.at(heatmap, index, gaussian[inside].astype(np.float32))

    centre_index = np.column_stack([labels.image, centre_cell[:, 1], centre_cell[:, 0]])
    offset = (centre - centre_cell).astype(np.float32)
    return Targets(*map(torch.from_numpy, (heatmap, centre_index, size, offset)))


def decode(pred: HeadOutputs, max_det: int, min_score: float) -> list[Tensor]:
    """Each image's xyxy, score and label at the highest 3×3 local maxima of the heatmap."""
    rows, columns = pred.heatmap.shape[2:]
    is_peak = pred.heatmap == F.max_pool2d(pred.heatmap, 3, stride=1, padding=1)
    peaks = (pred.heatmap.sigmoid() * is_peak).flatten(1)
    score, peak_index = peaks.topk(min(max_det, peaks.shape[1]), dim=1)  # each (images, k)
    label, cell = peak_index // (rows * columns), peak_index % (rows * columns)
    cell_index = cell[:, None].expand(-1, 2, -1)
    size = pred.size.flatten(2).gather(2, cell_index)  # (images, 2, k)
    offset = pred.offset.flatten(2).gather(2, cell_index)
    centre = torch.stack([cell % columns, cell // columns], dim=1) + offset
    half_size = size.clamp(min=0) / 2
    xyxy = STRIDE * torch.cat([centre - half_size, centre + half_size], dim=1)
    batch_detections = torch.cat([xyxy, score[:, None], label[:, None]], dim=1).transpose(1, 2)
    return [detections[detections[:, 4] > min_score] for detections in batch_detections]


def _gaussian_radius(size: Array) -> Array:
    """In cells, by the rule that the authors' code applies: 0.27 of the side of a square."""
    width, height = np.ceil(size).T
    half_b = _MIN_IOU * (width + height)  # of the authors' third quadratic, whose root is smallest
    root = np.sqrt(half_b**2 + 4 * _MIN_IOU * (1 - _MIN_IOU) * width * height)
    return (root - half_b).astype(np.int64)
