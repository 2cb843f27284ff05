"""Which anchors lie inside a box. It follows from the grid by arithmetic."""

import numpy as np

from repro.arrays import Array


def anchor_spans(boxes: Array, stride: int) -> tuple[Array, Array]:
    """For (n, 4) xyxy boxes, the grid cells whose centre lies strictly inside.

    Returns the first column and row, (n, 2), and one past the last, (n, 2).
    """
    cells = boxes.astype(np.float64) / stride - 0.5
    return np.floor(cells[:, :2]).astype(np.int64) + 1, np.ceil(cells[:, 2:]).astype(np.int64)


def has_no_anchor(boxes: Array, min_stride: int) -> Array:
    """Which boxes hold no anchor at any level, and so get no positive under the 2023 assigner."""
    no_anchor = np.ones(len(boxes), bool)
    for stride in (4, 8, 16, 32):
        if stride >= min_stride:
            start, end = anchor_spans(boxes, stride)
            no_anchor &= (end <= start).any(axis=1)
    return no_anchor
