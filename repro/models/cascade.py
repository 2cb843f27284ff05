"""The stages of Cascade R-CNN, each one of torchvision's `RoIHeads`."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.ops import clip_boxes_to_image

OVERLAPS = (0.5, 0.6, 0.7)  # from which a stage takes a proposal to be an object
_LOSS_WEIGHTS = (1.0, 0.5, 0.25)

Rows = list[dict[str, Tensor]]
Shapes = list[tuple[int, int]]


class Cascade(nn.Module):
    """Each stage samples afresh from the boxes that the one before it refined."""

    def __init__(self, first: Any, later_branches: list[dict[str, nn.Module]]) -> None:
        super().__init__()
        self.stages: Any = nn.ModuleList([first])
        for number, branch in enumerate(later_branches, start=2):
            stage = deepcopy(first)
            stage.box_head, stage.box_predictor = branch["box_head"], branch["box_predictor"]
            stage.proposal_matcher = Matcher(OVERLAPS[number - 1], OVERLAPS[number - 1])
            # Later corrections are smaller, and are scaled up to match.
            stage.box_coder = BoxCoder(tuple(number * weight for weight in first.box_coder.weights))
            self.stages.append(stage)

    def forward(
        self, features: dict[str, Tensor], proposals: list[Tensor], shapes: Shapes, targets: Rows
    ) -> tuple[Rows, dict[str, Tensor]]:
        if self.training:
            return [], self._losses(features, proposals, shapes, targets)
        shares = []
        for stage in self.stages:
            logits, deltas = _judge(stage, features, proposals, shapes)
            shares.append(logits.softmax(dim=1))
            if stage is not self.stages[-1]:
                proposals = _refined(stage, proposals, deltas, logits[:, 1:].argmax(1) + 1, shapes)
        # The softmax inside gives back the mean of the stages' scores.
        mean = torch.stack(shares).mean(dim=0).log()
        found = zip(*stage.postprocess_detections(mean, deltas, proposals, shapes), strict=True)
        return [dict(zip(("boxes", "scores", "labels"), one, strict=True)) for one in found], {}

    def _losses(
        self, features: dict[str, Tensor], proposals: list[Tensor], shapes: Shapes, targets: Rows
    ) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for number, (stage, weight) in enumerate(zip(self.stages, _LOSS_WEIGHTS, strict=True), 1):
            proposals, _, labels, wanted = stage.select_training_samples(proposals, targets)
            logits, deltas = _judge(stage, features, proposals, shapes)
            terms = fastrcnn_loss(logits, deltas, labels, wanted)
            losses |= {f"class{number}": weight * terms[0], f"box{number}": weight * terms[1]}
            label = torch.cat(labels)
            label = torch.where(label > 0, label, logits[:, 1:].argmax(dim=1) + 1)
            refined = _refined(stage, proposals, deltas.detach(), label, shapes)
            # The true boxes were among the samples, and the next stage adds them itself.
            proposals = [
                after[(before[:, None] != truth["boxes"]).any(dim=2).all(dim=1)]
                for before, after, truth in zip(proposals, refined, targets, strict=True)
            ]
        return losses


def _judge(
    stage: Any, features: dict[str, Tensor], proposals: list[Tensor], shapes: Shapes
) -> tuple[Tensor, Tensor]:
    logits, deltas = stage.box_predictor(
        stage.box_head(stage.box_roi_pool(features, proposals, shapes))
    )
    return logits.float(), deltas.float()


def _refined(
    stage: Any, proposals: list[Tensor], deltas: Tensor, label: Tensor, shapes: Shapes
) -> list[Tensor]:
    """Each proposal, moved as the stage would move a box of that label."""
    own = deltas.unflatten(1, (-1, 4))[torch.arange(len(label)), label]
    boxes = stage.box_coder.decode_single(own, torch.cat(proposals)).split(
        list(map(len, proposals))
    )
    return [clip_boxes_to_image(*pair) for pair in zip(boxes, shapes, strict=True)]
