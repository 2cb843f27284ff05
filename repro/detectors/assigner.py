"""Task-aligned assignment (Feng et al., 2021), over just the anchors that lie inside each box.

The plain algorithm, as in ultralytics' `TaskAlignedAssigner`, on (images, gt, anchors) tensors:

1. `metric = score**ALPHA * iou**BETA` where the anchor is inside the gt box, and 0 elsewhere.
2. Each gt box picks its `TOPK` anchors by that metric.
3. An anchor that several picked goes to the gt box with the highest IoU. For YOLO26's one-to-one
   branch, each gt box then keeps only its best anchor.
4. The target score is the metric, scaled so that each gt box's highest equals its highest IoU.

About one element in a thousand of those tensors has its anchor inside its box. Here those pairs are
listed from the labels alone, ahead of the forward pass, and each step runs on (pairs,) tensors.
What is left for the device has static shapes and never waits for the host.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array, offsets_from_counts, ragged_arange
from repro.augment.batch import Labels
from repro.detectors.anchor_coverage import anchor_spans
from repro.detectors.box_losses import BoxPairs, ciou
from repro.detectors.box_losses import iou as iou_loss
from repro.devices.transfer import to_device

TOPK = 10  # anchors that a gt box picks
ALPHA = 0.5
BETA = 6

Overlap = Callable[[BoxPairs], Tensor]  # at most 1, and higher for a better match


class Candidates(NamedTuple):
    """Pairs of a gt box and an anchor inside it, grouped by gt box."""

    anchor_index: Tensor  # (pairs,): image × anchors + anchor
    index_in_gt: Tensor  # (pairs,): counts from 0 within each gt box's pairs
    label: Tensor  # (pairs,)
    gt_boxes: Tensor  # (pairs, 4): xyxy
    anchors: Tensor  # (pairs, 3): x, y and stride
    valid: Tensor  # (pairs,): false for padding

    def to(self, device: torch.device) -> "Candidates":
        return Candidates(*(to_device(column, device) for column in self))


class Assignment(NamedTuple):
    fg_mask: Tensor  # (pairs,): the anchor is a positive for the gt box
    target_scores: Tensor  # (pairs,): for the gt box's class; 0 outside `fg_mask`


def list_candidates(
    labels: Labels, height: int, width: int, strides: list[int], widen: bool
) -> Candidates:
    """Every pair of a gt box and an anchor inside it: by gt box, then level, row and column.

    With `widen`, as in ultralytics 8.4, a short side counts as long as the second stride.
    """
    boxes = _widen_boxes(labels.boxes, min_side=strides[:2][-1]) if widen else labels.boxes
    level_strides = np.array(strides)
    grid_sizes = np.array([width, height]) // level_strides[:, None]  # (levels, 2)
    level_starts = offsets_from_counts(grid_sizes.prod(axis=1))

    # At each level, the anchors inside a gt box are a rectangle of the grid.
    spans = np.array([anchor_spans(boxes, stride) for stride in strides])
    start, end = spans.transpose(1, 2, 0, 3).clip(0, grid_sizes)  # each (gt, levels, 2)
    extent = (end - start).clip(min=0)
    counts = extent.prod(axis=2)  # (gt, levels), as are all that follow
    grid_width = np.broadcast_to(grid_sizes[:, 0], counts.shape)
    stride = np.broadcast_to(level_strides, counts.shape)
    left, top = start.transpose(2, 0, 1)
    image_start = labels.image[:, None] * level_starts[-1]
    first_index = image_start + level_starts[:-1] + top * grid_width + left

    # Repeat each rectangle's values for its anchors, in one call. From here on, all are (pairs,).
    rectangles = np.stack(
        [first_index, left, top, extent[..., 0], grid_width, stride], dtype=np.int32
    ).reshape(6, -1)
    first_index, left, top, columns, grid_width, stride = rectangles.repeat(counts.ravel(), axis=1)
    row, column = np.divmod(ragged_arange(counts.ravel()).astype(np.int32), columns)
    anchors = np.stack([left + column, top + row, stride], dtype=np.float32)
    anchors[:2] = (anchors[:2] + 0.5) * anchors[2]
    pairs_per_gt = counts.sum(axis=1)
    return Candidates(
        anchor_index=torch.from_numpy((first_index + row * grid_width + column).astype(np.int64)),
        index_in_gt=torch.from_numpy(ragged_arange(pairs_per_gt)),
        label=torch.from_numpy(labels.label.repeat(pairs_per_gt)),
        gt_boxes=torch.from_numpy(labels.boxes.T.repeat(pairs_per_gt, axis=1).T),
        anchors=torch.from_numpy(anchors.T),
        valid=torch.from_numpy(np.ones(len(row), bool)),
    )


def padding_candidates(pairs: int, anchors_in_batch: int) -> Candidates:
    """Pairs that match nothing.

    They are spread over the batch's anchors, because a GPU serialises atomic adds to one address.
    """
    zeros = torch.zeros(pairs, dtype=torch.int64)
    return Candidates(
        anchor_index=torch.arange(pairs) % anchors_in_batch,
        index_in_gt=zeros,
        label=zeros,
        gt_boxes=torch.zeros(pairs, 4),
        anchors=torch.zeros(pairs, 3),
        valid=zeros.bool(),
    )


def ciou_overlap(boxes: BoxPairs) -> Tensor:
    """What ultralytics takes for the IoU."""
    return 1 - ciou(boxes)


def iou_overlap(boxes: BoxPairs) -> Tensor:
    return 1 - iou_loss(boxes)


@torch.no_grad()
def assign(
    candidates: Candidates,
    pred_boxes: Tensor,
    score: Tensor,
    anchors_in_batch: int,
    topk: int = TOPK,
    keep_best: bool = False,
    overlap: Overlap = ciou_overlap,
    image_size: tuple[int, int] = (1, 1),
) -> Assignment:
    """Steps 1 to 4, from each pair's predicted xyxy, (pairs, 4), and its gt class's score."""
    anchor_index, index_in_gt = candidates.anchor_index, candidates.index_in_gt
    pair_index = torch.arange(len(anchor_index), device=anchor_index.device)
    gt_id = pair_index - index_in_gt  # the index of the gt box's first pair

    # 1. The alignment metric. From here on, IoU stands for the overlap measure, clamped at 0.
    pred_boxes = pred_boxes.T.contiguous().T  # a coordinate at a time, which vectorises
    iou = overlap(BoxPairs(pred_boxes, candidates.gt_boxes, image_size)).float()
    iou = iou.clamp(min=0) * candidates.valid
    metric = score**ALPHA * iou**BETA

    # 2. Top k. Floats of one sign order as their bits do, so one integer sort orders by gt box and
    # then by falling metric. Each gt box's pairs keep their span, so `index_in_gt` is the rank.
    order = ((gt_id << 32) - metric.view(torch.int32)).argsort(stable=True)
    in_topk = torch.zeros_like(candidates.valid).scatter(0, order, index_in_gt < topk)
    in_topk = in_topk & (metric > 0)

    # 3. The highest IoU wins, even for a gt box that did not pick the anchor.
    contested = _group_reduce(in_topk.int(), anchor_index, anchors_in_batch, "sum") > 1
    fg_mask = torch.where(contested, _is_argmax(iou, anchor_index, anchors_in_batch), in_topk)
    if keep_best:
        fg_mask = fg_mask & _is_argmax(metric * fg_mask, gt_id, len(gt_id))

    # 4. Normalise within each gt box.
    metric, iou = metric * fg_mask, iou * fg_mask
    max_metric = _group_reduce(metric, gt_id, len(gt_id), "amax")
    max_iou = _group_reduce(iou, gt_id, len(gt_id), "amax")
    return Assignment(fg_mask, metric * max_iou / (max_metric + 1e-9))


def _is_argmax(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """Which of these floats, none negative, is the largest of its group. The first wins a tie."""
    position = torch.arange(len(values), device=values.device)
    key = (values.view(torch.int32).long() << 32) - position
    return key == _group_reduce(key, group, groups, "amax")


def _group_reduce(values: Tensor, group: Tensor, groups: int, reduction: str) -> Tensor:
    """For each value, the reduction over its group. A maximum is at least 0."""
    return values.new_zeros(groups).scatter_reduce_(0, group, values, reduction).gather(0, group)


def _widen_boxes(xyxy: Array, min_side: int) -> Array:
    centre, size = (xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]
    half_size = np.maximum(size, min_side) / 2
    return np.concatenate([centre - half_size, centre + half_size], axis=1)
