"""Non-maximum suppression, with no clock in it."""

import cv2
import numpy as np
import torch
from torch import Tensor


def suppress(boxes: Tensor, labels: Tensor, overlap: float, most: int) -> Tensor:
    """The indices of the best survivors, class by class, of boxes that come best first.

    A box can be suppressed only by a better one, so the tail is never looked at once the head has
    given enough survivors. OpenCV does the work, since torchvision takes a second to import.
    """
    if not len(boxes):
        return labels
    # Classes are moved apart, in float64 so that the move rounds nothing.
    corner = boxes[:, :2].double() + labels[:, None] * (boxes.max() - boxes.min() + 1).double()
    apart = torch.cat([corner, boxes[:, 2:].double() - boxes[:, :2]], dim=1).cpu().numpy()
    order = np.arange(len(boxes), 0, -1, dtype=np.float32)
    head = 2 * most
    while True:
        kept = cv2.dnn.NMSBoxes(apart[:head].tolist(), order[:head].tolist(), 0, overlap)
        if len(kept) >= most or head >= len(boxes):
            return torch.as_tensor(kept[:most], dtype=torch.int64, device=boxes.device)
        head *= 2
