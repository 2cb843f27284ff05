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

MAX_NMS = 30_000
NMS_IOU = 0.7


class YoloDetector(StaticDetector):
    network: YOLOv8
    reduction = "sum"
    method = f"multi-label; per-class NMS at IoU {NMS_IOU}; float32"

    def __init__(self, design: Design, classes: int, steps: int) -> None:
        super().__init__()
        self.network = YOLOv8(design.model, classes)
        self.box_loss = box_loss(design.loss, steps)
        self.gains = design.loss.box_gain, design.loss.class_gain, design.loss.dfl_gain
        self.widen = design.settings.assigner == "widened"

    def targets(self, labels: Labels, images: Tensor) -> Candidates:
        return self.host_targets(labels, *images.shape[2:]).to(images.device)

    def host_targets(self, labels: Labels, height: int, width: int) -> Candidates:
        return list_candidates(labels, height, width, self.network.strides, self.widen)

    def padding(self, rows: int, images: int, height: int, width: int) -> Candidates:
        anchor_count = sum(height * width // stride**2 for stride in self.network.strides)
        return padding_candidates(rows, images * anchor_count)

    def loss(self, images: Tensor, targets: Candidates) -> dict[str, Tensor]:
        logits = self.network.logits(images)
        with torch.autocast(images.device.type, enabled=False):
            return self.loss_of(logits, targets, (images.shape[3], images.shape[2]))

    def loss_of(
        self, logits: Logits, candidates: Candidates, image_size: tuple[int, int]
    ) -> dict[str, Tensor]:
        """Each term is over the sum of the target scores."""
        images, anchor_count, classes = logits.class_logits.shape
        scores = logits.class_logits.float()
        sides = logits.box_logits.flatten(0, 1).index_select(0, candidates.anchor_index).float()
        own_score = scores.flatten().index_select(
            0, candidates.anchor_index * classes + candidates.label
        )
        predicted = decode_boxes(sides, candidates.anchor)
        matched, target = assign(candidates, predicted, own_score.sigmoid(), images * anchor_count)

        pairs = BoxPairs(predicted, candidates.box.contiguous(), image_size, matched)
        terms = {
            "box": self.box_loss(pairs) @ target,
            # Binary cross-entropy is softplus(x) − t·x, and t is 0 but at the matched pairs.
            "class": F.softplus(scores).sum() - own_score @ target,
            "dfl": _distribution_focal_loss(sides, candidates) @ target,
        }
        scale = 1 / target.sum().clamp(min=1)
        return {
            name: terms[name] * gain * scale for name, gain in zip(terms, self.gains, strict=True)
        }

    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        """Every pair of an anchor and a class is a candidate, as in ultralytics' validation."""
        logits = self.network.logits(images)
        grid = make_anchors(images.shape[2], images.shape[3], self.network.strides, images.device)
        classes = logits.class_logits.shape[2]
        scores = logits.class_logits.flatten(1).float()
        least = math.log(min_score / (1 - min_score))
        best, places = scores.topk(min(int((scores > least).sum(1).max()), MAX_NMS))
        every_box = decode_boxes(logits.box_logits.float(), grid)
        boxes = every_box.gather(1, (places // classes)[..., None].expand(-1, -1, 4))
        rows = torch.dstack([boxes, best.sigmoid(), places % classes])
        return batched_nms(rows, best > least, NMS_IOU, max_det)


def _distribution_focal_loss(sides: Tensor, candidates: Candidates) -> Tensor:
    """Li et al., 2020: cross-entropy on the two bins around each side's true distance."""
    centre, stride = candidates.anchor[:, :2], candidates.anchor[:, 2:].clamp(min=1)
    distance = torch.cat([centre - candidates.box[:, :2], candidates.box[:, 2:] - centre], dim=1)
    distance = (distance / stride).clamp(0, REG_MAX - 1.01)[..., None]
    below = distance.long()
    log_shares = sides.unflatten(1, (4, REG_MAX)).log_softmax(dim=2)
    around = log_shares.gather(2, torch.cat([below, below + 1], dim=2))
    return -torch.lerp(around[..., :1], around[..., 1:], distance - below).mean(dim=(1, 2))
