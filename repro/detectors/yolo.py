"""YOLO as a detector: its loss, and its decoding."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from repro.augment.batch import Labels
from repro.detectors.assigner import (
    TOPK,
    Candidates,
    Overlap,
    assign,
    list_candidates,
    padding_candidates,
)
from repro.detectors.base import LossTerms, StaticDetector
from repro.detectors.box_losses import BoxLoss, BoxPairs
from repro.detectors.class_losses import ClassLoss, bce
from repro.inference.nms import batched_nms
from repro.models.heads import Logits
from repro.models.layer_builder import build_layer_network
from repro.models.yolo import YoloNetwork, YOLOv8, decode_boxes
from repro.recipes.design import LossSpec
from repro.recipes.run_spec import RunSpec

MAX_NMS = 30_000  # an image's highest-scoring boxes that go into NMS
NMS_IOU = 0.7


class Picking(NamedTuple):
    """How a gt box picks the anchors of one branch."""

    topk: int
    keep_best: bool = False


ONE_TO_MANY = Picking(TOPK)
YOLOV10_ONE_TO_ONE = Picking(1)
YOLO26_ONE_TO_ONE = Picking(7, keep_best=True)
YOLO26_FIRST_WEIGHT, YOLO26_LAST_WEIGHT = 0.8, 0.1  # of the one-to-many loss, over the epochs


def build_network(spec: RunSpec, classes: int) -> YoloNetwork:
    """From its layer list, or else from named choices. Its plug-ins must be loaded."""
    return build_layer_network(spec, classes) if spec.layer_list else YOLOv8(spec.model, classes)


def loss_piece(spec: LossSpec, key: str, steps: int) -> Any:
    """A function is the piece itself. A class is built from the spec and the run's steps."""
    piece = spec.piece(key)
    if isinstance(piece.func, type):
        return piece(spec, steps)
    return piece if piece.keywords else piece.func


class YoloDetector(StaticDetector):
    network: YoloNetwork
    branch_weights: Tensor
    reduction = "sum"

    def __init__(self, spec: RunSpec, classes: int, steps: int) -> None:
        super().__init__()
        self.network = build_network(spec, classes)
        self.size_multiple = self.network.size_multiple
        self.box_loss = loss_piece(spec.loss, "box", steps)
        self.class_loss = loss_piece(spec.loss, "classification", steps)
        self.overlap = loss_piece(spec.loss, "overlap", steps)
        self.loss_spec, self.epochs = spec.loss, spec.settings.epochs
        self.widen = spec.settings.assigner == "widened"
        self.nms_iou = None if self.network.end2end else NMS_IOU
        self.one_to_one = None
        if self.network.end2end:
            # Ultralytics 8.4, whose assigner is the widened one, trains YOLOv10 as it does YOLO26.
            as_yolo26 = self.widen or (spec.layer_list and spec.layer_list.end2end)
            self.one_to_one = YOLO26_ONE_TO_ONE if as_yolo26 else YOLOV10_ONE_TO_ONE
            # Each branch has its own pieces, since one may keep statistics.
            self.one_to_one_box_loss = loss_piece(spec.loss, "box", steps)
            self.one_to_one_class_loss = loss_piece(spec.loss, "classification", steps)
            self.one_to_one_overlap = loss_piece(spec.loss, "overlap", steps)
            self.register_buffer("branch_weights", torch.ones(2), persistent=False)
            self.begin_epoch(0)

    @property
    def method(self) -> str:  # type: ignore[override]
        if self.network.end2end:
            return "multi-label; the one-to-one branch, with no NMS; float32"
        return f"multi-label; per-class NMS at IoU {self.nms_iou}; float32"

    def begin_epoch(self, epoch: int) -> None:
        """YOLO26's progressive loss moves its weight to the one-to-one branch."""
        if self.one_to_one == YOLO26_ONE_TO_ONE:
            progress = min(epoch / max(self.epochs - 1, 1), 1)
            weight = YOLO26_FIRST_WEIGHT + progress * (YOLO26_LAST_WEIGHT - YOLO26_FIRST_WEIGHT)
            self.branch_weights[0].fill_(weight)
            self.branch_weights[1].fill_(1 - weight)

    def targets(self, labels: Labels, images: Tensor) -> Candidates:
        return self.host_targets(labels, *images.shape[2:]).to(images.device)

    def host_targets(self, labels: Labels, height: int, width: int) -> Candidates:
        height, width = self.network.padded_size(height, width)
        return list_candidates(labels, height, width, self.network.strides, self.widen)

    def padding(self, rows: int, batch_size: int, height: int, width: int) -> Candidates:
        height, width = self.network.padded_size(height, width)
        anchor_count = sum(height * width // stride**2 for stride in self.network.strides)
        return padding_candidates(rows, batch_size * anchor_count)

    def loss(self, images: Tensor, targets: Candidates) -> LossTerms:
        branches, image_size = self.network.branches(images), (images.shape[3], images.shape[2])
        with torch.autocast(images.device.type, enabled=False):
            terms = self.loss_from_logits(branches[0], targets, image_size)
            if self.one_to_one is None:
                return terms
            one_to_one_terms = self.loss_from_logits(
                branches[1], targets, image_size, self.one_to_one
            )
            many_weight, one_weight = self.branch_weights.unbind()
            return {
                name: many_weight * terms[name] + one_weight * one_to_one_terms[name]
                for name in terms
            }

    def loss_from_logits(
        self,
        logits: Logits,
        candidates: Candidates,
        image_size: tuple[int, int],
        picking: Picking = ONE_TO_MANY,
    ) -> LossTerms:
        """The box, class and DFL terms, each divided by the sum of the target scores."""
        box_loss, class_loss, overlap = self._pieces(picking)
        batch_size, anchor_count, classes = logits.class_logits.shape
        anchor_index = candidates.anchor_index
        class_index = anchor_index * classes + candidates.label
        class_logits = logits.class_logits.float()
        # Only the candidates' anchors are decoded: (pairs, 4 * reg_max), (pairs,) and (pairs, 4).
        box_logits = logits.box_logits.flatten(0, 1).index_select(0, anchor_index).float()
        gt_class_logits = class_logits.flatten().index_select(0, class_index)
        pred_boxes = decode_boxes(box_logits, candidates.anchors)
        scores, anchors_in_batch = gt_class_logits.sigmoid(), batch_size * anchor_count
        fg_mask, target_scores = assign(
            candidates, pred_boxes, scores, anchors_in_batch, *picking, overlap, image_size
        )

        pairs = BoxPairs(pred_boxes, candidates.gt_boxes.contiguous(), image_size, fg_mask)
        gains = self.loss_spec
        terms = {"box": box_loss(pairs) @ target_scores * gains.box_gain}
        if class_loss is bce:  # which is softplus(x) − t·x, and so needs no dense targets t
            class_sum = F.softplus(class_logits).sum() - gt_class_logits @ target_scores
        else:
            targets = class_logits.new_zeros(class_logits.numel())
            targets.index_add_(0, class_index, target_scores)
            class_sum = class_loss(class_logits, targets.view(class_logits.shape)).sum()
        terms["class"] = class_sum * gains.class_gain
        if box_logits.shape[1] > 4:
            dfl = _distribution_focal_loss(box_logits, candidates)
            terms["dfl"] = dfl @ target_scores * gains.dfl_gain
        else:
            terms["l1"] = _l1_loss(pairs) @ target_scores * gains.dfl_gain
        normaliser = 1 / target_scores.sum().clamp(min=1)
        return {name: term * normaliser for name, term in terms.items()}

    def _pieces(self, picking: Picking) -> tuple[BoxLoss, ClassLoss, Overlap]:
        if picking == ONE_TO_MANY:
            return self.box_loss, self.class_loss, self.overlap
        return self.one_to_one_box_loss, self.one_to_one_class_loss, self.one_to_one_overlap

    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        """Multi-label, as in ultralytics' validation: an anchor may give a box for every class."""
        pred_boxes, class_logits = self.network.decoded(images)
        classes = class_logits.shape[2]
        class_logits = class_logits.flatten(1)  # (images, anchors × classes)
        min_logit = math.log(min_score / (1 - min_score))
        max_candidates = int((class_logits > min_logit).sum(1).max())
        limit = max_det if self.network.end2end else MAX_NMS
        top_logits, top_index = class_logits.topk(min(max_candidates, limit))
        anchor_index, label = top_index // classes, top_index % classes
        top_boxes = pred_boxes.gather(1, anchor_index[..., None].expand(-1, -1, 4))
        detections = torch.dstack([top_boxes, top_logits.sigmoid(), label])
        valid = top_logits > min_logit
        if self.nms_iou is None:
            counts = valid.sum(1).tolist()
            return [rows[:count] for rows, count in zip(detections, counts, strict=True)]
        return batched_nms(detections, valid, self.nms_iou, max_det)


def _distribution_focal_loss(box_logits: Tensor, candidates: Candidates) -> Tensor:
    """DFL (Li et al., 2020): cross-entropy on the two bins around each side's gt distance."""
    reg_max = box_logits.shape[1] // 4
    centre = candidates.anchors[:, :2]
    stride = candidates.anchors[:, 2:].clamp(min=1)  # that of padding is 0
    gt_boxes = candidates.gt_boxes
    gt_ltrb = torch.cat([centre - gt_boxes[:, :2], gt_boxes[:, 2:] - centre], dim=1)
    gt_ltrb = (gt_ltrb / stride).clamp(0, reg_max - 1.01)[..., None]  # (pairs, 4, 1), in bins
    lower_bin = gt_ltrb.long()
    log_probs = box_logits.unflatten(1, (4, reg_max)).log_softmax(dim=2)
    two_bins = log_probs.gather(2, torch.cat([lower_bin, lower_bin + 1], dim=2))
    return -torch.lerp(two_bins[..., :1], two_bins[..., 1:], gt_ltrb - lower_bin).mean(dim=(1, 2))


def _l1_loss(boxes: BoxPairs) -> Tensor:
    """What YOLO26 has in place of DFL: the sides' mean error, as a share of the image's size."""
    width, height = boxes.image_size
    errors = (boxes.predicted - boxes.target).abs()
    return (errors[:, 0::2].sum(1) / width + errors[:, 1::2].sum(1) / height) / 4
