"""The stages of Cascade R-CNN, each one of torchvision's `RoIHeads`."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.ops import clip_boxes_to_image

IOU_THRESHOLDS = (0.5, 0.6, 0.7)  # from which each stage takes a proposal to be foreground
_LOSS_WEIGHTS = (1.0, 0.5, 0.25)

Instances = list[dict[str, Tensor]]  # for each image: xyxy "boxes", "labels" and perhaps "scores"
ImageSizes = list[tuple[int, int]]  # height and width


class CascadeRoIHeads(nn.Module):
    """Each stage samples its proposals from the boxes that the stage before it refined."""

    def __init__(self, first_stage: Any, later_branches: list[dict[str, nn.Module]]) -> None:
        super().__init__()
        self.stages: Any = nn.ModuleList([first_stage])
        for number, branch in enumerate(later_branches, start=2):
            stage = deepcopy(first_stage)
            stage.box_head, stage.box_predictor = branch["box_head"], branch["box_predictor"]
            iou_threshold = IOU_THRESHOLDS[number - 1]
            stage.proposal_matcher = Matcher(iou_threshold, iou_threshold)
            # Later deltas are smaller, and are scaled up to match.
            weights = tuple(number * weight for weight in first_stage.box_coder.weights)
            stage.box_coder = BoxCoder(weights)
            self.stages.append(stage)

    def forward(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_sizes: ImageSizes,
        targets: Instances,
    ) -> tuple[Instances, dict[str, Tensor]]:
        if self.training:
            return [], self._losses(features, proposals, image_sizes, targets)
        stage_scores = []
        for stage in self.stages:
            logits, deltas = _run_stage(stage, features, proposals, image_sizes)
            stage_scores.append(logits.softmax(dim=1))
            if stage is not self.stages[-1]:
                pred_labels = _best_foreground_label(logits)
                proposals = _refine_boxes(stage, proposals, deltas, pred_labels, image_sizes)
        # `postprocess_detections` applies a softmax, which undoes this log.
        mean_logits = torch.stack(stage_scores).mean(dim=0).log()
        outputs = stage.postprocess_detections(mean_logits, deltas, proposals, image_sizes)
        detections = [
            {"boxes": boxes, "scores": scores, "labels": labels}
            for boxes, scores, labels in zip(*outputs, strict=True)
        ]
        return detections, {}

    def _losses(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_sizes: ImageSizes,
        targets: Instances,
    ) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for number, (stage, weight) in enumerate(zip(self.stages, _LOSS_WEIGHTS, strict=True), 1):
            proposals, _, gt_labels, gt_deltas = stage.select_training_samples(proposals, targets)
            logits, deltas = _run_stage(stage, features, proposals, image_sizes)
            class_loss, box_loss = fastrcnn_loss(logits, deltas, gt_labels, gt_deltas)
            losses[f"class{number}"] = weight * class_loss
            losses[f"box{number}"] = weight * box_loss
            labels = torch.cat(gt_labels)
            labels = torch.where(labels > 0, labels, _best_foreground_label(logits))
            refined = _refine_boxes(stage, proposals, deltas.detach(), labels, image_sizes)
            # Drop the gt boxes that were among the samples: the next stage adds them itself.
            next_proposals = []
            for sampled, boxes, target in zip(proposals, refined, targets, strict=True):
                is_not_gt = (sampled[:, None] != target["boxes"]).any(dim=2).all(dim=1)
                next_proposals.append(boxes[is_not_gt])
            proposals = next_proposals
        return losses


def _run_stage(
    stage: Any, features: dict[str, Tensor], proposals: list[Tensor], image_sizes: ImageSizes
) -> tuple[Tensor, Tensor]:
    """Class logits, (proposals, classes + 1), and box deltas, (proposals, 4 × (classes + 1))."""
    box_features = stage.box_head(stage.box_roi_pool(features, proposals, image_sizes))
    logits, deltas = stage.box_predictor(box_features)
    return logits.float(), deltas.float()


def _best_foreground_label(logits: Tensor) -> Tensor:
    return logits[:, 1:].argmax(dim=1) + 1


def _refine_boxes(
    stage: Any, proposals: list[Tensor], deltas: Tensor, labels: Tensor, image_sizes: ImageSizes
) -> list[Tensor]:
    """Apply to each proposal the deltas of its label, and clip it to its image."""
    label_deltas = deltas.unflatten(1, (-1, 4))[torch.arange(len(labels)), labels]
    refined = stage.box_coder.decode_single(label_deltas, torch.cat(proposals))
    per_image = refined.split([len(boxes) for boxes in proposals])
    return [
        clip_boxes_to_image(boxes, size) for boxes, size in zip(per_image, image_sizes, strict=True)
    ]
