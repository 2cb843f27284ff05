"""Box losses. Each maps pairs of boxes to one loss for each pair."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from repro.recipes.design import LossSpec

EPS = 1e-7


@dataclass(frozen=True)
class BoxPairs:
    """Predicted and target boxes, (n, 4) xyxy in float32, and the geometry that losses share."""

    predicted: Tensor
    target: Tensor
    image_size: tuple[float, float]  # the network input's width and height, in the boxes' units
    matched: Tensor | None = None  # (n,): the assigner's fg_mask; other pairs have no weight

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
        top_left = torch.minimum(self.predicted[:, :2], self.target[:, :2])
        return torch.maximum(self.predicted[:, 2:], self.target[:, 2:]) - top_left

    @property
    def areas(self) -> tuple[Tensor, Tensor]:
        """Of the intersection, and of the union."""
        top_left = torch.maximum(self.predicted[:, :2], self.target[:, :2])
        bottom_right = torch.minimum(self.predicted[:, 2:], self.target[:, 2:])
        intersection = _area((bottom_right - top_left).clamp(min=0))
        pred_wh, gt_wh = self.sizes
        return intersection, _area(pred_wh) + _area(gt_wh) - intersection

    def scaled(self, ratio: float) -> "BoxPairs":
        """Both boxes, scaled about their own centres."""

        def scale(boxes: Tensor) -> Tensor:
            centre, half_size = _centre(boxes), _size(boxes) * (ratio / 2)
            return torch.cat([centre - half_size, centre + half_size], dim=1)

        return replace(self, predicted=scale(self.predicted), target=scale(self.target))


BoxLoss = Callable[[BoxPairs], Tensor]


def iou(boxes: BoxPairs) -> Tensor:
    """1 − IoU."""
    intersection, union = boxes.areas
    return 1 - intersection / (union + EPS)


def giou(boxes: BoxPairs) -> Tensor:
    """Rezatofighi et al., 2019: 1 − IoU + (C − union) / C, for the enclosing area C."""
    enclosing_area = _area(boxes.enclosing)
    iou_loss = iou(boxes)
    _, union = boxes.areas
    return iou_loss + (enclosing_area - union) / (enclosing_area + EPS)


def diou(boxes: BoxPairs) -> Tensor:
    """Zheng et al., 2020: 1 − IoU + ρ² / c²: centre distance over enclosing diagonal, squared."""
    return iou(boxes) + _centre_penalty(boxes)


def ciou(boxes: BoxPairs) -> Tensor:
    """Zheng et al., 2020: DIoU plus a·v, where v measures the difference in aspect ratio."""
    pred_angle, gt_angle = (torch.atan(wh[:, 0] / (wh[:, 1] + EPS)) for wh in boxes.sizes)
    v = 4 / math.pi**2 * (gt_angle - pred_angle).square()
    iou_loss = iou(boxes)
    return iou_loss + _centre_penalty(boxes) + (v / (iou_loss + v + EPS)).detach() * v


def eiou(boxes: BoxPairs) -> Tensor:
    """Zhang et al., 2022: DIoU plus each side's squared error over the enclosing side's square."""
    pred_wh, gt_wh = boxes.sizes
    return diou(boxes) + ((pred_wh - gt_wh).square() / (boxes.enclosing.square() + EPS)).sum(1)


def siou(boxes: BoxPairs) -> Tensor:
    """Gevorgyan, 2022: 1 − IoU + (distance cost + shape cost) / 2. The angle eases the first."""
    offset = boxes.offset
    pred_wh, gt_wh = boxes.sizes
    # sin 2φ without an arcsine, whose gradient is infinite when the centres coincide
    angle = 2 * _area(offset).abs() / (_squared_length(offset) + EPS)
    distance = 1 - torch.exp((angle[:, None] - 2) * (offset / (boxes.enclosing + EPS)).square())
    omega = (pred_wh - gt_wh).abs() / (torch.maximum(pred_wh, gt_wh) + EPS)
    return iou(boxes) + (distance + (1 - torch.exp(-omega)) ** 4).sum(1) / 2


def wiou_v1(boxes: BoxPairs) -> Tensor:
    """Tong et al., 2023: (1 − IoU) · exp(ρ² / c²), with no gradient through c²."""
    c_squared = _squared_length(boxes.enclosing).detach()
    return iou(boxes) * torch.exp(_squared_length(boxes.offset) / (c_squared + EPS))


class FocusedWIoU(nn.Module):
    """Tong et al., 2023: WIoU v2 and v3, which are v1 times a focusing gain.

    The gain depends on the outlier degree, beta: a pair's IoU loss over its running mean.
    """

    mean: Tensor

    def __init__(self, spec: LossSpec, steps: int) -> None:
        super().__init__()
        self.spec = spec
        # The authors' momentum forgets 95% in 890 × 34 steps.
        # In a short run it does so within a third of the run.
        default_momentum = 1 - 0.05 ** (1 / min(890 * 34, steps / 3))
        self.momentum = default_momentum if spec.wiou_momentum is None else spec.wiou_momentum
        self.register_buffer("mean", torch.ones(()))

    def forward(self, boxes: BoxPairs) -> Tensor:
        iou_loss = iou(boxes).detach()
        if self.training:
            fg_mask = torch.ones_like(iou_loss) if boxes.matched is None else boxes.matched
            error = ((iou_loss - self.mean) * fg_mask).sum() / fg_mask.sum().clamp(min=1)
            self.mean.add_(self.momentum * error)
        beta = iou_loss.clamp(min=0) / (self.mean + EPS)
        if self.spec.box == "wiou-v2":
            return wiou_v1(boxes) * beta**self.spec.wiou_gamma
        alpha, delta = self.spec.wiou_alpha, self.spec.wiou_delta
        return wiou_v1(boxes) * beta / (delta * alpha ** (beta - delta))


def mpdiou(boxes: BoxPairs) -> Tensor:
    """Ma and Xu, 2023: 1 − IoU + (d₁² + d₂²) / (w² + h²): corner distances over image size."""
    return iou(boxes) + _corner_penalty(boxes)


class Inner(nn.Module):
    """Zhang et al., 2023: the IoU of both boxes scaled by a ratio.

    Zhang and Zuo, 2025, add MPDIoU's penalty, on the unscaled corners.
    """

    def __init__(self, spec: LossSpec, steps: int) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, boxes: BoxPairs) -> Tensor:
        inner = iou(boxes.scaled(self.spec.ratio))
        return inner + _corner_penalty(boxes) if self.spec.box == "inner-mpdiou" else inner


def _centre_penalty(boxes: BoxPairs) -> Tensor:
    return _squared_length(boxes.offset) / (_squared_length(boxes.enclosing) + EPS)


def _corner_penalty(boxes: BoxPairs) -> Tensor:
    width, height = boxes.image_size
    return _squared_length(boxes.predicted - boxes.target) / (width**2 + height**2)


def _size(xyxy: Tensor) -> Tensor:
    return xyxy[:, 2:] - xyxy[:, :2]


def _centre(xyxy: Tensor) -> Tensor:
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2


def _area(wh: Tensor) -> Tensor:
    return wh[:, 0] * wh[:, 1]


def _squared_length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(1)
