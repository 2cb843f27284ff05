"""All that the training loop needs to know of a detector."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from repro.training.batch import Labels

MIN_SCORE = 0.001  # low, because AP needs the whole precision-recall curve

Terms = dict[str, Tensor]  # of a loss, by name


class Detector(nn.Module, ABC):
    """A network with its loss. Whatever must survive a resume is in its state dict."""

    network: nn.Module  # from images to raw outputs: the part that is counted and exported
    method: str  # how `predict` gets from those to boxes, for the record

    @abstractmethod
    def targets(self, labels: Labels, images: Tensor) -> Any:
        """Work out from the labels what `loss` needs, and put it on the images' device."""

    @abstractmethod
    def loss(self, images: Tensor, targets: Any) -> Terms:
        """Named float32 terms, whose sum is minimised."""

    def loss_weight(self, images: int) -> float:
        """What the loss of a batch of this size is multiplied by, for the gradient."""
        return 1

    @abstractmethod
    def predict(self, images: Tensor, most: int, min_score: float) -> list[Tensor]:
        """For each image, up to `most` rows of corners, score and label, best first."""


class StaticDetector(Detector):
    """One whose loss has no branch and never waits for the GPU, and so fits in a CUDA graph.

    Its targets are a named tuple of columns. Only their number of rows depends on the labels.
    """

    @abstractmethod
    def host_targets(self, labels: Labels, height: int, width: int) -> Any:
        """As `targets`, but left on the host."""

    @abstractmethod
    def padding(self, rows: int, images: int, height: int, width: int) -> Any:
        """Targets that add nothing to the loss, even when real rows replace the first of them."""


def autocast_loss(detector: Detector, images: Tensor, targets: Any, amp: bool) -> Terms:
    """In float16 if `amp`, and not bfloat16, which a T4 lacks."""
    with torch.autocast(images.device.type, enabled=amp):
        return detector.loss(images, targets)


def total_of(terms: Terms) -> Tensor:
    return torch.stack(list(terms.values())).sum()
