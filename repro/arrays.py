"""NumPy idioms for ragged data, where sorted group ids stand in for lists of lists."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def ragged_indices(counts: Array) -> tuple[Array, Array]:
    """For groups of these sizes, each member's group index and its index within the group."""
    return np.repeat(np.arange(len(counts)), counts), ragged_arange(counts)


def ragged_arange(counts: Array) -> Array:
    """`arange(count)` for each count, concatenated: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def offsets_from_counts(counts: Array) -> Array:
    """Where each group of these sizes starts, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(counts)])


def offsets_from_ids(group_ids: Array, num_groups: int) -> Array:
    """Where each group starts in sorted ids, followed by the end of the last."""
    return np.searchsorted(group_ids, np.arange(num_groups + 1))


def is_first(group_ids: Array) -> Array:
    """For sorted ids, a mask of the first member of each group."""
    first = np.ones(len(group_ids), bool)
    first[1:] = group_ids[1:] != group_ids[:-1]
    return first
