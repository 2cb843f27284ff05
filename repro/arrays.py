"""NumPy idioms for ragged data, where sorted group ids stand in for lists of lists."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def expand(counts: Array) -> tuple[Array, Array]:
    """For groups of these sizes, each member's group and its place within the group."""
    return np.repeat(np.arange(len(counts)), counts), places(counts)


def places(counts: Array) -> Array:
    """For groups of these sizes, each member's place within its group."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def starts_of(counts: Array) -> Array:
    """Where each group of these sizes starts, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(counts)])


def bounds(group: Array, groups: int) -> Array:
    """Where each group starts in sorted ids, followed by the end of the last."""
    return np.searchsorted(group, np.arange(groups + 1))


def is_first(group: Array) -> Array:
    """Which of these sorted ids open a group."""
    first = np.ones(len(group), bool)
    first[1:] = group[1:] != group[:-1]
    return first


def corners(boxes: Array) -> Array:
    """(x, y, w, h) to (x1, y1, x2, y2)."""
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


def sized(boxes: Array) -> Array:
    """(x1, y1, x2, y2) to (x, y, w, h)."""
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


def from_centres(boxes: Array) -> Array:
    """(centre x, centre y, w, h) to (x, y, w, h)."""
    return np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]], axis=1)
