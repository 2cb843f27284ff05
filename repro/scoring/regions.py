"""The VisDrone toolkit's test for boxes that lie in ignored regions."""

import numpy as np

from repro.arrays import Array, offsets_from_ids
from repro.data.split import Kind, Split


def outside_regions(split: Split, image: Array, xywh: Array) -> Array:
    """(boxes,): whether under half of a box's pixels lie in ignored regions.

    `image` is (boxes,), the sorted index of each box's image.
    """
    is_region = split.kind == Kind.REGION
    region_image = split.image[is_region]
    # The toolkit numbers pixels from 1, and marks one more row and column than a region has.
    regions = _round_to_pixels(split.boxes[is_region])
    region_min = regions[:, :2] - 1
    region_max = np.minimum(regions[:, :2] + regions[:, 2:], split.sizes[region_image])

    xywh = _round_to_pixels(xywh)
    box_min = np.minimum(xywh[:, :2], split.sizes[image])
    box_max = box_min + xywh[:, 2:]

    covered_area = np.zeros(len(xywh))
    box_starts = offsets_from_ids(image, len(split))
    region_starts = offsets_from_ids(region_image, len(split))
    for index in np.unique(region_image):
        box_rows = slice(box_starts[index], box_starts[index + 1])
        region_rows = slice(region_starts[index], region_starts[index + 1])
        covered_area[box_rows] = _area_in_regions(
            box_min[box_rows], box_max[box_rows], region_min[region_rows], region_max[region_rows]
        )
    return covered_area / xywh[:, 2:].prod(axis=1) < 0.5


def _round_to_pixels(xywh: Array) -> Array:
    return np.floor(xywh + 0.5).clip(min=1)


def _area_in_regions(box_min: Array, box_max: Array, region_min: Array, region_max: Array) -> Array:
    """(boxes,): each box's area inside the union of the regions. All inputs are (n, 2) corners.

    The toolkit paints the regions on a pixel mask, and sums the mask under each box. Here the
    regions' edges cut the image into a coarse grid, whose cells are each wholly in or out of the
    union. A box's area is the sum of its intersections with the cells that are in.
    """

    def along(axis: int) -> tuple[Array, Array]:
        """Each box's overlap with each interval of the grid, and the regions that span it."""
        edges = np.unique([region_min[:, axis], region_max[:, axis]])
        low, high = edges[:-1], edges[1:]
        overlap = np.minimum(box_max[:, [axis]], high) - np.maximum(box_min[:, [axis]], low)
        spanned = (region_min[:, [axis]] <= low) & (high <= region_max[:, [axis]])
        return overlap.clip(min=0), spanned

    overlap_x, spanned_x = along(0)  # (boxes, columns), (regions, columns)
    overlap_y, spanned_y = along(1)  # (boxes, rows), (regions, rows)
    cell_mask = spanned_x.T @ spanned_y  # (columns, rows)
    return ((overlap_x @ cell_mask) * overlap_y).sum(axis=1)
