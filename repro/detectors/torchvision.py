"""Torchvision's detectors behind our interface."""

from typing import Any

import torch
from torch import Tensor, nn

from repro.arrays import offsets_from_ids
from repro.augment.batch import Labels
from repro.detectors.base import Detector
from repro.devices.transfer import to_device
from repro.models import fpn_networks
from repro.recipes.design import Design


class TorchvisionDetector(Detector):
    method = "per-class NMS at IoU 0.5; float32"

    def __init__(self, network: nn.Module, first_label: int) -> None:
        super().__init__()
        self.network, self.first_label = network, first_label

    def targets(self, labels: Labels, images: Tensor) -> list[dict[str, Tensor]]:
        cuts = offsets_from_ids(labels.image, len(images))[1:-1].tolist()
        boxes, classes = (
            to_device(torch.from_numpy(part), images.device).tensor_split(cuts)
            for part in (labels.boxes, labels.label + self.first_label)
        )
        return [{"boxes": own, "labels": of} for own, of in zip(boxes, classes, strict=True)]

    def loss(self, images: Tensor, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        terms = self.network(images, targets)
        return {name.removeprefix("loss_"): term.float() for name, term in terms.items()}

    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        part: Any
        for part in self.network.modules():
            if hasattr(part, "detections_per_img"):  # whichever parts make the final boxes
                part.detections_per_img, part.score_thresh = max_det, min_score
        return [
            torch.column_stack([one["boxes"], one["scores"], one["labels"] - self.first_label])
            for one in self.network(images)
        ]


def faster_rcnn(design: Design, classes: int, steps: int) -> Detector:
    return TorchvisionDetector(fpn_networks.faster_rcnn(design.model, classes), first_label=1)


def cascade_rcnn(design: Design, classes: int, steps: int) -> Detector:
    return TorchvisionDetector(fpn_networks.cascade_rcnn(design.model, classes), first_label=1)


def retinanet(design: Design, classes: int, steps: int) -> Detector:
    return TorchvisionDetector(fpn_networks.retinanet(design.model, classes), first_label=0)
