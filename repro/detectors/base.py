"""All that the training loop needs to know of a detector."""

from abc import abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor, nn

from repro.augment.batch import Labels
from repro.inference.predictor import InferenceModel

LossTerms = dict[str, Tensor]  # scalars, by name


class Detector(InferenceModel):
    """A network with its loss. Whatever must survive a resume is in its state dict."""

    network: nn.Module  # from images to raw outputs: the part that is counted and exported
    # Of the loss over an update's images. Ultralytics sums; the other families' lr is for a mean.
    reduction: Literal["mean", "sum"] = "mean"

    @abstractmethod
    def targets(self, labels: Labels, images: Tensor) -> Any:
        """Work out from the labels what `loss` needs, and put it on the images' device."""

    @abstractmethod
    def loss(self, images: Tensor, targets: Any) -> LossTerms:
        """Named float32 terms, whose sum is minimised."""

    def begin_epoch(self, epoch: int) -> None:
        """Set, in place, whatever in the loss follows the epoch, which counts from 0."""

    def loss_weight(self, batch_size: int) -> float:
        """What the loss of a batch of this size is multiplied by, for the gradient."""
        return batch_size if self.reduction == "sum" else 1


class StaticDetector(Detector):
    """A detector whose loss never branches on data or waits for the GPU, so fits a CUDA graph.

    Its targets are a named tuple of columns. Only their number of rows depends on the labels.
    """

    @abstractmethod
    def host_targets(self, labels: Labels, height: int, width: int) -> Any:
        """As `targets`, but left on the host."""

    @abstractmethod
    def padding(self, rows: int, batch_size: int, height: int, width: int) -> Any:
        """Targets that add nothing to the loss, even when real rows replace the first of them."""


def autocast_loss(detector: Detector, images: Tensor, targets: Any, amp: bool) -> LossTerms:
    """In float16 if `amp`, and not bfloat16, which a T4 lacks."""
    with torch.autocast(images.device.type, enabled=amp):
        return detector.loss(images, targets)


def total_loss(terms: LossTerms) -> Tensor:
    return torch.stack(list(terms.values())).sum()
