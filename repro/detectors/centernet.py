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
from repro.models.centernet import STRIDE, CenterNet, Maps
from repro.recipes.design import Design

_OVERLAP = 0.7  # that sets the radius of an object's Gaussian
_SIZE_GAIN = 0.1


class Targets(NamedTuple):
    heat: Tensor  # (images, classes, rows, columns): 1 at each object's centre
    place: Tensor  # (objects, 3): image, row, column
    size: Tensor  # (objects, 2)
    offset: Tensor  # (objects, 2)


class CenterNetDetector(Detector):
    method = "peaks of the heat map; no NMS; float32"

    def __init__(self, design: Design, classes: int, steps: int) -> None:
        super().__init__()
        self.network, self.classes = CenterNet(design.model, classes), classes

    def targets(self, labels: Labels, images: Tensor) -> Targets:
        count, _, height, width = images.shape
        encoded = encode(labels, (count, self.classes, height // STRIDE, width // STRIDE))
        return Targets(*(to_device(part, images.device) for part in encoded))

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        maps: Maps = self.network(images)
        image, row, column = targets.place.T
        objects = max(len(image), 1)
        # Focal loss, with the penalty reduced near a centre.
        score, centre = maps.heat.sigmoid(), targets.heat == 1
        hit = (1 - score) ** 2 * F.softplus(-maps.heat)
        miss = (1 - targets.heat) ** 4 * score**2 * F.softplus(maps.heat)
        size_error = maps.size[image, :, row, column] - targets.size
        offset_error = maps.offset[image, :, row, column] - targets.offset
        return {
            "heat": torch.where(centre, hit, miss).sum() / objects,
            "size": _SIZE_GAIN * size_error.abs().sum() / (2 * objects),
            "offset": offset_error.abs().sum() / (2 * objects),
        }

    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        return decode(self.network(images), max_det, min_score)


def encode(labels: Labels, shape: tuple[int, int, int, int]) -> Targets:
    """Where the Gaussians of a class overlap, the greater counts."""
    cells = labels.boxes / STRIDE
    centre, size = (cells[:, :2] + cells[:, 2:]) / 2, cells[:, 2:] - cells[:, :2]
    cell = centre.astype(np.int64)
    side = 2 * _radius(size) + 1
    owner, place = ragged_indices(side**2)
    away = np.column_stack(np.divmod(place, side[owner])) - side[owner, None] // 2
    value = np.exp(-np.square(away).sum(axis=1) / (2 * (side[owner] / 6) ** 2))
    x, y = (cell[owner] + away).T
    inside = (x >= 0) & (y >= 0) & (x < shape[3]) & (y < shape[2])
    heat = np.zeros(shape, np.float32)
    index = tuple(part[inside] for part in (labels.image[owner], labels.label[owner], y, x))
    np.maximum.at(heat, index, value[inside].astype(np.float32))
    places = np.column_stack([labels.image, cell[:, 1], cell[:, 0]])
    return Targets(*map(torch.from_numpy, (heat, places, size, (centre - cell).astype(np.float32))))


def decode(maps: Maps, max_det: int, min_score: float) -> list[Tensor]:
    """A box for each of the best cells that no neighbour of the same class beats."""
    rows, columns = maps.heat.shape[2:]
    is_peak = maps.heat == F.max_pool2d(maps.heat, 3, stride=1, padding=1)
    peaks = (maps.heat.sigmoid() * is_peak).flatten(1)
    score, place = peaks.topk(min(max_det, peaks.shape[1]), dim=1)
    label, cell = place // (rows * columns), place % (rows * columns)
    size, offset = (
        part.flatten(2).gather(2, cell[:, None].expand(-1, 2, -1))
        for part in (maps.size, maps.offset)
    )
    centre, half = (
        torch.stack([cell % columns, cell // columns], dim=1) + offset,
        size.clamp(min=0) / 2,
    )
    corners = STRIDE * torch.cat([centre - half, centre + half], dim=1)
    found = torch.cat([corners, score[:, None], label[:, None]], dim=1).transpose(1, 2)
    return [own[own[:, 4] > min_score] for own in found]


def _radius(size: Array) -> Array:
    """In cells, by the rule that the authors' code applies: 0.27 of the side of a square."""
    width, height = np.ceil(size).T
    half_sum = _OVERLAP * (width + height)
    root = np.sqrt(half_sum**2 + 4 * _OVERLAP * (1 - _OVERLAP) * width * height)
    return (root - half_sum).astype(np.int64)
