"""The VisDrone toolkit's test for boxes that lie in ignored regions."""

import numpy as np

from repro.arrays import Array, offsets_from_ids
from repro.data.split import Kind, Split


def outside_regions(split: Split, image: Array, boxes: Array) -> Array:
    """Which boxes, sorted by image, have under half of their pixels in an ignored region."""
    is_region = split.kind == Kind.REGION
    region_image = split.image[is_region]
    # The toolkit numbers pixels from 1, and marks one more row and column than a region has.
    regions = _whole_pixels(split.boxes[is_region])
    region_starts = regions[:, :2] - 1
    region_ends = np.minimum(regions[:, :2] + regions[:, 2:], split.sizes[region_image])

    boxes = _whole_pixels(boxes)
    starts = np.minimum(boxes[:, :2], split.sizes[image])
    ends = starts + boxes[:, 2:]

    covered = np.zeros(len(boxes))
    box_bounds, region_bounds = (
        offsets_from_ids(image, len(split)),
        offsets_from_ids(region_image, len(split)),
    )
    for index in np.unique(region_image):
        own, marked = (
            slice(*box_bounds[index : index + 2]),
            slice(*region_bounds[index : index + 2]),
        )
        covered[own] = _area_in_union(
            starts[own], ends[own], region_starts[marked], region_ends[marked]
        )
    return covered / boxes[:, 2:].prod(axis=1) < 0.5


def _whole_pixels(boxes: Array) -> Array:
    return np.floor(boxes + 0.5).clip(min=1)


def _area_in_union(starts: Array, ends: Array, region_starts: Array, region_ends: Array) -> Array:
    """The regions' edges cut the image into a few cells, which stand in for a mask of pixels."""
    lengths, spans = [], []
    for axis in (0, 1):
        edges = np.unique([region_starts[:, axis], region_ends[:, axis]])
        low, high = edges[:-1], edges[1:]
        shared = np.minimum(ends[:, [axis]], high) - np.maximum(starts[:, [axis]], low)
        lengths.append(shared.clip(min=0))
        spans.append((region_starts[:, [axis]] <= low) & (high <= region_ends[:, [axis]]))
    marked = spans[0].T @ spans[1]
    return ((lengths[0] @ marked) * lengths[1]).sum(axis=1)
