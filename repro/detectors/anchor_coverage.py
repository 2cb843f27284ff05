"""Which anchors lie inside a box. It follows from the grid by arithmetic."""

import numpy as np

from repro.arrays import Array


def anchor_spans(boxes: Array, stride: int) -> tuple[Array, Array]:
    """The first column and row whose centre is strictly inside each box, and one past the last."""
    cells = boxes.astype(np.float64) / stride - 0.5
    return np.floor(cells[:, :2]).astype(np.int64) + 1, np.ceil(cells[:, 2:]).astype(np.int64)


def uncovered(boxes: Array, finest_stride: int) -> Array:
    """Which boxes hold no anchor at any level, and so teach nothing under the 2023 assigner."""
    bare = np.ones(len(boxes), bool)
    for stride in (4, 8, 16, 32):
        if stride >= finest_stride:
            first, end = anchor_spans(boxes, stride)
            bare &= (end <= first).any(axis=1)
    return bare
