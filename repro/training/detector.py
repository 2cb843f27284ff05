"""All that the training loop needs to know of a detector."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

from repro.training.batch import Labels

MIN_SCORE = 0.001  # low, because AP needs the whole precision-recall curve


class Detector(nn.Module, ABC):
    """A network with its loss. Whatever must survive a resume is in its state dict."""

    network: nn.Module  # from images to raw outputs: the part that is counted and exported
    method: str  # how `predict` gets from those to boxes, for the record
    static = False  # whether `loss` has fixed shapes and no branches, and so can be captured

    @abstractmethod
    def targets(self, labels: Labels, images: Tensor) -> Any:
        """Work out from the labels what `loss` needs, and put it on the images' device."""

    @abstractmethod
    def loss(self, images: Tensor, targets: Any) -> dict[str, Tensor]:
        """Named float32 terms, whose sum is minimised."""

    def padded(self, targets: Any) -> Any:
        """Targets with the same loss, in one of very few shapes. Only needed if `static`."""
        return targets

    def loss_weight(self, images: int) -> float:
        """What the loss of a batch of this size is multiplied by, for the gradient."""
        return 1

    @abstractmethod
    def predict(self, images: Tensor, most: int, min_score: float) -> list[Tensor]:
        """For each image, up to `most` rows of corners, score and label, best first."""
