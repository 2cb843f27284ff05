"""Box losses. Each maps pairs of boxes to one loss for each pair."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from repro.recipes.choices import BOX_LOSSES
from repro.recipes.design import LossSpec

EPS = 1e-7


@dataclass(frozen=True)
class BoxPairs:
    """Predicted and target corners, (n, 4) in float32, and the geometry that losses share."""

    predicted: Tensor
    target: Tensor
    image_size: tuple[float, float]  # the network input's width and height, in the boxes' units
    matched: Tensor | None = None  # (n,): which pairs the assigner kept; the rest have no weight

    @property
    def sizes(self) -> tuple[Tensor, Tensor]:
        """Width and height of the predicted boxes, and of the targets."""
        return _size(self.predicted), _size(self.target)

    @property
    def offset(self) -> Tensor:
        """From each target's centre to the predicted centre."""
        return _centre(self.predicted) - _centre(self.target)

    @property
    def enclosing(self) -> Tensor:
        """Width and height of the smallest box around both."""
        low = torch.minimum(self.predicted[:, :2], self.target[:, :2])
        return torch.maximum(self.predicted[:, 2:], self.target[:, 2:]) - low

    @property
    def areas(self) -> tuple[Tensor, Tensor]:
        """Of the intersection, and of the union."""
        low = torch.maximum(self.predicted[:, :2], self.target[:, :2])
        high = torch.minimum(self.predicted[:, 2:], self.target[:, 2:])
        shared = _area((high - low).clamp(min=0))
        predicted, target = self.sizes
        return shared, _area(predicted) + _area(target) - shared

    def scaled(self, ratio: float) -> "BoxPairs":
        """Both boxes, scaled about their own centres."""

        def scale(boxes: Tensor) -> Tensor:
            centre, half = _centre(boxes), _size(boxes) * (ratio / 2)
            return torch.cat([centre - half, centre + half], dim=1)

        return replace(self, predicted=scale(self.predicted), target=scale(self.target))


BoxLoss = Callable[[BoxPairs], Tensor]


def iou(boxes: BoxPairs) -> Tensor:
    """1 − IoU."""
    shared, union = boxes.areas
    return 1 - shared / (union + EPS)


def giou(boxes: BoxPairs) -> Tensor:
    """Rezatofighi et al., 2019: plus the share of the enclosing box that neither box covers."""
    enclosing = _area(boxes.enclosing)
    return iou(boxes) + (enclosing - boxes.areas[1]) / (enclosing + EPS)


def diou(boxes: BoxPairs) -> Tensor:
    """Zheng et al., 2020: plus ρ² / c²."""
    return iou(boxes) + _centre_distance(boxes)


def ciou(boxes: BoxPairs) -> Tensor:
    """Zheng et al., 2020: DIoU plus a·v, where v measures the difference of aspect."""
    predicted, target = (torch.atan(size[:, 0] / (size[:, 1] + EPS)) for size in boxes.sizes)
    v = 4 / math.pi**2 * (target - predicted).square()
    plain = iou(boxes)
    return plain + _centre_distance(boxes) + (v / (plain + v + EPS)).detach() * v


def eiou(boxes: BoxPairs) -> Tensor:
    """Zhang et al., 2022: DIoU plus each side's squared error over the enclosing side's square."""
    predicted, target = boxes.sizes
    return diou(boxes) + ((predicted - target).square() / (boxes.enclosing.square() + EPS)).sum(1)


def siou(boxes: BoxPairs) -> Tensor:
    """Gevorgyan, 2022: plus the mean of a distance cost, eased by the angle, and a shape cost."""
    offset, (predicted, target) = boxes.offset, boxes.sizes
    # sin 2φ without an arcsine, whose gradient is infinite when the centres coincide
    angle = 2 * _area(offset).abs() / (_squared_length(offset) + EPS)
    distance = 1 - torch.exp((angle[:, None] - 2) * (offset / (boxes.enclosing + EPS)).square())
    misfit = (predicted - target).abs() / (torch.maximum(predicted, target) + EPS)
    return iou(boxes) + (distance + (1 - torch.exp(-misfit)) ** 4).sum(1) / 2


def wiou_v1(boxes: BoxPairs) -> Tensor:
    """Tong et al., 2023: times exp(ρ² / c²), with no gradient through c²."""
    diagonal = _squared_length(boxes.enclosing).detach()
    return iou(boxes) * torch.exp(_squared_length(boxes.offset) / (diagonal + EPS))


class FocusedWIoU(nn.Module):
    """Tong et al., 2023: WIoU v1 times a gain, set by how a pair's loss compares with the mean."""

    mean: Tensor

    def __init__(self, spec: LossSpec, steps: int) -> None:
        super().__init__()
        self.spec = spec
        # The authors' momentum forgets 95% in 890 × 34 steps. A short run gets a third of itself.
        own = 1 - 0.05 ** (1 / min(890 * 34, steps / 3))
        self.momentum = own if spec.wiou_momentum is None else spec.wiou_momentum
        self.register_buffer("mean", torch.ones(()))

    def forward(self, boxes: BoxPairs) -> Tensor:
        plain = iou(boxes).detach()
        if self.training:
            matched = torch.ones_like(plain) if boxes.matched is None else boxes.matched
            error = ((plain - self.mean) * matched).sum() / matched.sum().clamp(min=1)
            self.mean.add_(self.momentum * error)
        beta, spec = plain.clamp(min=0) / (self.mean + EPS), self.spec
        if spec.box == "wiou-v2":
            return wiou_v1(boxes) * beta**spec.wiou_gamma
        return (
            wiou_v1(boxes) * beta / (spec.wiou_delta * spec.wiou_alpha ** (beta - spec.wiou_delta))
        )


def mpdiou(boxes: BoxPairs) -> Tensor:
    """Ma and Xu, 2023: plus the corners' squared distances over the image's squared diagonal."""
    return iou(boxes) + _corner_distance(boxes)


class Inner(nn.Module):
    """Zhang et al., 2023: the IoU of both boxes scaled by a ratio.

    Zhang and Zuo, 2025, add MPDIoU's penalty, on the unscaled corners.
    """

    def __init__(self, spec: LossSpec, steps: int) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, boxes: BoxPairs) -> Tensor:
        inner = iou(boxes.scaled(self.spec.ratio))
        return inner + _corner_distance(boxes) if self.spec.box == "inner-mpdiou" else inner


def _centre_distance(boxes: BoxPairs) -> Tensor:
    return _squared_length(boxes.offset) / (_squared_length(boxes.enclosing) + EPS)


def _corner_distance(boxes: BoxPairs) -> Tensor:
    width, height = boxes.image_size
    return _squared_length(boxes.predicted - boxes.target) / (width**2 + height**2)


def _size(corners: Tensor) -> Tensor:
    return corners[:, 2:] - corners[:, :2]


def _centre(corners: Tensor) -> Tensor:
    return (corners[:, :2] + corners[:, 2:]) / 2


def _area(size: Tensor) -> Tensor:
    return size[:, 0] * size[:, 1]


def _squared_length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(1)


def box_loss(spec: LossSpec, steps: int) -> BoxLoss:
    """A function is the loss itself. A class is built from the constants and the run's length."""
    piece = BOX_LOSSES[spec.box]
    return piece(spec, steps) if isinstance(piece, type) else piece
