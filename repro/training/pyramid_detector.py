"""Torchvision's detectors behind our interface."""

from typing import Any

import torch
from torch import Tensor, nn

from repro.arrays import bounds
from repro.devices.transfer import to_device
from repro.training.batch import Labels
from repro.training.detector import Detector


class PyramidDetector(Detector):
    method = "per-class NMS at IoU 0.5; float32"

    def __init__(self, network: nn.Module, first_label: int) -> None:
        super().__init__()
        self.network, self.first_label = network, first_label

    def targets(self, labels: Labels, images: Tensor) -> list[dict[str, Tensor]]:
        cuts = bounds(labels.image, len(images))[1:-1].tolist()
        boxes, classes = (
            to_device(torch.from_numpy(part), images.device).tensor_split(cuts)
            for part in (labels.boxes, labels.label + self.first_label)
        )
        return [{"boxes": own, "labels": of} for own, of in zip(boxes, classes, strict=True)]

    def loss(self, images: Tensor, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        terms = self.network(images, targets)
        return {name.removeprefix("loss_"): term.float() for name, term in terms.items()}

    def predict(self, images: Tensor, most: int, min_score: float) -> list[Tensor]:
        part: Any
        for part in self.network.modules():
            if hasattr(part, "detections_per_img"):  # whichever parts make the final boxes
                part.detections_per_img, part.score_thresh = most, min_score
        return [
            torch.column_stack([one["boxes"], one["scores"], one["labels"] - self.first_label])
            for one in self.network(images)
        ]
