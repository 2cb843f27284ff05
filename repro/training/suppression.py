"""Non-maximum suppression, with no clock in it."""

import torch
from torch import Tensor
from torchvision.ops import nms


def suppress(boxes: Tensor, labels: Tensor, overlap: float, most: int) -> Tensor:
    """The indices of the best survivors, class by class, of boxes that come best first.

    A box can be suppressed only by a better one, so the tail is never looked at once the head has
    given enough survivors.
    """
    if not len(boxes):
        return labels
    # Classes are moved apart, in float64 so that the move rounds nothing.
    apart = boxes.double() + labels[:, None] * (boxes.max() - boxes.min() + 1).double()
    order = -torch.arange(len(boxes), dtype=torch.float64, device=boxes.device)
    head = 2 * most
    while len(kept := nms(apart[:head], order[:head], overlap)) < most and head < len(boxes):
        head *= 2
    return kept[:most]
