"""NumPy idioms for ragged data, where sorted group ids stand in for lists of lists."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def ragged_indices(counts: Array) -> tuple[Array, Array]:
    """For groups of these sizes, each member's group and its place within the group."""
    return np.repeat(np.arange(len(counts)), counts), ragged_arange(counts)


def ragged_arange(counts: Array) -> Array:
    """For groups of these sizes, each member's place within its group."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def offsets_from_counts(counts: Array) -> Array:
    """Where each group of these sizes starts, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(counts)])


def offsets_from_ids(group: Array, groups: int) -> Array:
    """Where each group starts in sorted ids, followed by the end of the last."""
    return np.searchsorted(group, np.arange(groups + 1))


def is_first(group: Array) -> Array:
    """Which of these sorted ids open a group."""
    first = np.ones(len(group), bool)
    first[1:] = group[1:] != group[:-1]
    return first
