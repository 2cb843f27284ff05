"""Task-aligned assignment (Feng et al., 2021), over just the anchors that lie inside each box.

Ultralytics fills tensors of images × boxes × anchors, of which about one cell in a thousand
matters. Here those cells are listed from the labels alone, ahead of the forward pass. What is left
for the device has static shapes and never waits for the host.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array, offsets_from_counts, ragged_arange
from repro.augment.batch import Labels
from repro.detectors.anchor_coverage import anchor_spans
from repro.detectors.box_losses import BoxPairs, ciou
from repro.devices.transfer import to_device

TOPK = 10  # anchors that a box picks


class Candidates(NamedTuple):
    """Pairs of a box and an anchor inside it, grouped by box."""

    anchor_index: Tensor  # (pairs,): image × anchors + anchor
    rank: Tensor  # (pairs,): the pair's place among its box's
    label: Tensor  # (pairs,)
    box: Tensor  # (pairs, 4): corners
    anchor: Tensor  # (pairs, 3): centre and stride
    valid: Tensor  # (pairs,): false for padding

    def to(self, device: torch.device) -> "Candidates":
        return Candidates(*(to_device(column, device) for column in self))


class Assignment(NamedTuple):
    matched: Tensor  # (pairs,): the anchor is to predict the box
    target: Tensor  # (pairs,): the score that it should give the box's class; 0 if not matched


def list_candidates(
    labels: Labels, height: int, width: int, strides: list[int], widen: bool
) -> Candidates:
    """With `widen`, as in ultralytics 8.4, a short side counts as long as the second stride."""
    boxes = _widened(labels.boxes, strides[1]) if widen else labels.boxes
    steps = np.array(strides)
    grids = np.array([width, height]) // steps[:, None]
    level_starts = offsets_from_counts(grids.prod(axis=1))
    spans = np.array([anchor_spans(boxes, stride) for stride in strides])
    first, end = spans.transpose(1, 2, 0, 3).clip(0, grids)  # each (boxes, levels, 2)
    extent = (end - first).clip(min=0)

    # A box's anchors are a rectangle at each level. What its pairs share is worked out only once.
    counts = extent.prod(axis=2)
    grid_width, stride = (np.broadcast_to(one, counts.shape) for one in (grids[:, 0], steps))
    left, top = first.transpose(2, 0, 1)
    corner = labels.image[:, None] * level_starts[-1] + level_starts[:-1] + top * grid_width + left
    shared = np.stack([corner, left, top, extent[..., 0], grid_width, stride], dtype=np.int32)
    corner, left, top, across, grid_width, stride = shared.reshape(6, -1).repeat(counts.ravel(), 1)
    row, column = np.divmod(ragged_arange(counts.ravel()).astype(np.int32), across)
    anchor = np.stack([left + column, top + row, stride], dtype=np.float32)
    anchor[:2] = (anchor[:2] + 0.5) * anchor[2]
    of_box = counts.sum(axis=1)
    columns = (
        (corner + row * grid_width + column).astype(np.int64),
        ragged_arange(of_box),
        labels.label.repeat(of_box),
        labels.boxes.T.repeat(of_box, axis=1).T,
        anchor.T,
        np.ones(len(row), bool),
    )
    return Candidates(*map(torch.from_numpy, columns))


def padding_candidates(pairs: int, cells: int) -> Candidates:
    """Pairs that match nothing. They are spread over the anchors of a batch, of which there are
    `cells`, because a GPU's atomic adds to one address take turns."""
    zeros = torch.zeros(pairs, dtype=torch.int64)
    anchor_index = torch.arange(pairs) % cells
    return Candidates(
        anchor_index, zeros, zeros, torch.zeros(pairs, 4), torch.zeros(pairs, 3), zeros.bool()
    )


@torch.no_grad()
def assign(candidates: Candidates, predicted: Tensor, score: Tensor, cells: int) -> Assignment:
    """Match anchors to boxes, given each pair's predicted corners and its score for the class."""
    anchor_index, rank = candidates.anchor_index, candidates.rank
    pair = torch.arange(len(anchor_index), device=anchor_index.device)
    box = pair - rank  # a box goes by the index of its first pair
    predicted = predicted.T.contiguous().T  # a coordinate at a time, which vectorises
    overlap = 1 - ciou(BoxPairs(predicted, candidates.box, image_size=(1, 1)))
    overlap = overlap.clamp(min=0) * candidates.valid
    metric = score.sqrt() * overlap**6

    # Floats of one sign order as their bits do, so one sort ranks the pairs within every box.
    order = ((box << 32) - metric.view(torch.int32)).argsort(stable=True)
    picked = torch.zeros_like(candidates.valid).scatter(0, order, rank < TOPK) & (metric > 0)

    # A contested anchor goes to the box that it overlaps most, even one that did not pick it.
    contested = _pooled(picked.int(), anchor_index, cells, "sum") > 1
    claim = (overlap.view(torch.int32).long() << 32) - pair
    matched = torch.where(contested, claim == _pooled(claim, anchor_index, cells, "amax"), picked)

    metric, overlap = metric * matched, overlap * matched
    best_metric, best_overlap = (_pooled(x, box, len(box), "amax") for x in (metric, overlap))
    return Assignment(matched, metric * best_overlap / (best_metric + 1e-9))


def _pooled(values: Tensor, group: Tensor, groups: int, reduction: str) -> Tensor:
    """For each value, the reduction over its group. A maximum is at least 0."""
    return values.new_zeros(groups).scatter_reduce_(0, group, values, reduction).gather(0, group)


def _widened(boxes: Array, least: int) -> Array:
    centre, size = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    half = np.maximum(size, least) / 2
    return np.concatenate([centre - half, centre + half], axis=1)
