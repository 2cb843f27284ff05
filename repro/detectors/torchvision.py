"""Torchvision's detectors behind our interface."""

from typing import Any

import torch
from torch import Tensor, nn

from repro.arrays import Array, offsets_from_ids
from repro.augment.batch import Labels
from repro.detectors.base import Detector
from repro.devices.transfer import to_device
from repro.models import fpn_networks
from repro.recipes.design import Design


class TorchvisionDetector(Detector):
    nms_iou: float | None = 0.5

    def __init__(self, network: nn.Module, first_label: int) -> None:
        super().__init__()
        self.network = network
        self.first_label = first_label  # 1 where label 0 is the background

    @property
    def method(self) -> str:  # type: ignore[override]
        return f"per-class NMS at IoU {self.nms_iou}; float32"

    def targets(self, labels: Labels, images: Tensor) -> list[dict[str, Tensor]]:
        image_starts = offsets_from_ids(labels.image, len(images))[1:-1].tolist()

        def per_image(values: Array) -> tuple[Tensor, ...]:
            on_device = to_device(torch.from_numpy(values), images.device)
            return on_device.tensor_split(image_starts)

        gt_boxes, gt_labels = per_image(labels.boxes), per_image(labels.label + self.first_label)
        return [
            {"boxes": boxes, "labels": label}
            for boxes, label in zip(gt_boxes, gt_labels, strict=True)
        ]

    def loss(self, images: Tensor, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        terms = self.network(images, targets)
        return {name.removeprefix("loss_"): term.float() for name, term in terms.items()}

    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        module: Any
        for module in self.network.modules():
            if hasattr(module, "detections_per_img"):  # RetinaNet itself, or an R-CNN's RoI heads
                module.detections_per_img, module.score_thresh = max_det, min_score
                module.nms_thresh = self.nms_iou
        return [
            torch.column_stack([pred["boxes"], pred["scores"], pred["labels"] - self.first_label])
            for pred in self.network(images)
        ]


def faster_rcnn(design: Design, classes: int, steps: int) -> Detector:
    return TorchvisionDetector(fpn_networks.faster_rcnn(design.model, classes), first_label=1)


def cascade_rcnn(design: Design, classes: int, steps: int) -> Detector:
    return TorchvisionDetector(fpn_networks.cascade_rcnn(design.model, classes), first_label=1)


def retinanet(design: Design, classes: int, steps: int) -> Detector:
    return TorchvisionDetector(fpn_networks.retinanet(design.model, classes), first_label=0)
