"""Classification losses. Each maps logits and target scores to one loss for each of them.

Both are (images, anchors, classes), in float32. A target is 0 but for a positive's own class.
"""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

ClassLoss = Callable[[Tensor, Tensor], Tensor]


def bce(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
