"""What a plug-in is likely to build on."""

from repro.models.stock import Conv
from repro.training.box_losses import BoxPairs, ciou, diou, iou

__all__ = ["BoxPairs", "Conv", "ciou", "diou", "iou"]
