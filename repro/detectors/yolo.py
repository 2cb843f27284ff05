"""YOLOv8 as a detector: its loss, and its decoding."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from repro.augment.batch import Labels
from repro.detectors.assigner import Candidates, assign, list_candidates, padding_candidates
from repro.detectors.base import StaticDetector
from repro.detectors.box_losses import BoxPairs, box_loss
from repro.inference.nms import batched_nms
from repro.models.yolo import REG_MAX, Logits, YOLOv8, decode_boxes, make_anchors
from repro.recipes.design import Design

MAX_NMS = 30_000  # an image's highest-scoring boxes that go into NMS
NMS_IOU = 0.7


class YoloDetector(StaticDetector):
    network: YOLOv8
    reduction = "sum"
    method = f"multi-label; per-class NMS at IoU {NMS_IOU}; float32"

    def __init__(self, design: Design, classes: int, steps: int) -> None:
        super().__init__()
        self.network = YOLOv8(design.model, classes)
        self.box_loss = box_loss(design.loss, steps)
        self.loss_gains = {
            "box": design.loss.box_gain,
            "class": design.loss.class_gain,
            "dfl": design.loss.dfl_gain,
        }
        self.widen = design.settings.assigner == "widened"

    def targets(self, labels: Labels, images: Tensor) -> Candidates:
        return self.host_targets(labels, *images.shape[2:]).to(images.device)

    def host_targets(self, labels: Labels, height: int, width: int) -> Candidates:
        return list_candidates(labels, height, width, self.network.strides, self.widen)

    def padding(self, rows: int, batch_size: int, height: int, width: int) -> Candidates:
        anchor_count = sum(height * width // stride**2 for stride in self.network.strides)
        return padding_candidates(rows, batch_size * anchor_count)

    def loss(self, images: Tensor, targets: Candidates) -> dict[str, Tensor]:
        logits = self.network.logits(images)
        with torch.autocast(images.device.type, enabled=False):
            return self.loss_from_logits(logits, targets, (images.shape[3], images.shape[2]))

    def loss_from_logits(
        self, logits: Logits, candidates: Candidates, image_size: tuple[int, int]
    ) -> dict[str, Tensor]:
        """The box, class and DFL terms, each divided by the sum of the target scores."""
        batch_size, anchor_count, classes = logits.class_logits.shape
        anchor_index = candidates.anchor_index
        class_logits = logits.class_logits.float()
        # Only the candidates' anchors are decoded: (pairs, 4 * REG_MAX), (pairs,) and (pairs, 4).
        box_logits = logits.box_logits.flatten(0, 1).index_select(0, anchor_index).float()
        gt_class_logits = class_logits.flatten().index_select(
            0, anchor_index * classes + candidates.label
        )
        pred_boxes = decode_boxes(box_logits, candidates.anchors)
        fg_mask, target_scores = assign(
            candidates, pred_boxes, gt_class_logits.sigmoid(), batch_size * anchor_count
        )

        pairs = BoxPairs(pred_boxes, candidates.gt_boxes.contiguous(), image_size, fg_mask)
        terms = {
            "box": self.box_loss(pairs) @ target_scores,
            # Binary cross-entropy is softplus(x) − t·x, and the target t is 0 outside `fg_mask`.
            "class": F.softplus(class_logits).sum() - gt_class_logits @ target_scores,
            "dfl": _distribution_focal_loss(box_logits, candidates) @ target_scores,
        }
        normaliser = 1 / target_scores.sum().clamp(min=1)
        return {name: term * self.loss_gains[name] * normaliser for name, term in terms.items()}

    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        """Multi-label, as in ultralytics' validation: an anchor may give a box for every class."""
        logits = self.network.logits(images)
        height, width = images.shape[2:]
        anchors = make_anchors(height, width, self.network.strides, images.device)
        classes = logits.class_logits.shape[2]
        class_logits = logits.class_logits.flatten(1).float()  # (images, anchors × classes)
        min_logit = math.log(min_score / (1 - min_score))
        max_candidates = int((class_logits > min_logit).sum(1).max())
        top_logits, top_index = class_logits.topk(min(max_candidates, MAX_NMS))
        anchor_index, label = top_index // classes, top_index % classes
        pred_boxes = decode_boxes(logits.box_logits.float(), anchors)
        top_boxes = pred_boxes.gather(1, anchor_index[..., None].expand(-1, -1, 4))
        detections = torch.dstack([top_boxes, top_logits.sigmoid(), label])
        return batched_nms(detections, top_logits > min_logit, NMS_IOU, max_det)


def _distribution_focal_loss(box_logits: Tensor, candidates: Candidates) -> Tensor:
    """DFL (Li et al., 2020): cross-entropy on the two bins around each side's gt distance."""
    centre = candidates.anchors[:, :2]
    stride = candidates.anchors[:, 2:].clamp(min=1)  # that of padding is 0
    gt_boxes = candidates.gt_boxes
    gt_ltrb = torch.cat([centre - gt_boxes[:, :2], gt_boxes[:, 2:] - centre], dim=1)
    gt_ltrb = (gt_ltrb / stride).clamp(0, REG_MAX - 1.01)[..., None]  # (pairs, 4, 1), in bins
    lower_bin = gt_ltrb.long()
    log_probs = box_logits.unflatten(1, (4, REG_MAX)).log_softmax(dim=2)
    two_bins = log_probs.gather(2, torch.cat([lower_bin, lower_bin + 1], dim=2))
    return -torch.lerp(two_bins[..., :1], two_bins[..., 1:], gt_ltrb - lower_bin).mean(dim=(1, 2))
