"""A dataset's statistics: counts, object sizes, anchor coverage and duplicate images."""

from collections import Counter
from typing import Any

import numpy as np

from repro.arrays import Array
from repro.data.cache import scaled_sizes
from repro.data.dataset import Dataset
from repro.data.split import Kind, Split
from repro.detectors.anchor_coverage import has_no_anchor

# COCO's area ranges, in original pixels.
_AREA_NAMES = ("small", "medium", "large")
_AREA_EDGES = (32**2, 96**2)


def describe(dataset: Dataset, imgsz: int = 640) -> dict[str, dict[str, Any]]:
    """Statistics by split. `objects` counts objects as published, and `rows` every annotation."""
    splits = {name: dataset.split(name) for name in dataset.index.splits}
    return {
        name: _split_stats(split, imgsz)
        | {"caveat": dataset.caveat(name), "shared": _shared_images(split, splits)}
        for name, split in splits.items()
    }


def letterboxed_xyxy(split: Split, imgsz: int) -> Array:
    """(boxes, 4): the training boxes, with each image letterboxed to `imgsz` × `imgsz`."""
    image, sizes = split.image[split.trainable], scaled_sizes(split.sizes, imgsz)
    gains, padding = np.tile(sizes / split.sizes, 2), np.tile((imgsz - sizes) // 2, 2)
    return split.clipped_xyxy[split.trainable] * gains[image] + padding[image]


def _split_stats(split: Split, imgsz: int) -> dict[str, Any]:
    is_object, xyxy = split.kind == Kind.OBJECT, letterboxed_xyxy(split, imgsz)
    counts = np.bincount(split.label[is_object], minlength=len(split.classes))
    area_range = np.digitize(split.boxes[is_object, 2:].prod(axis=1), _AREA_EDGES)
    wh = xyxy[:, 2:] - xyxy[:, :2]

    def percent(mask: Array) -> float | None:
        return float(100 * mask.mean()) if len(mask) else None

    return {
        "images": len(split),
        "labelled": split.labelled,
        "objects": int(is_object.sum()),
        "rows": split.count_by_status(),
        "classes": dict(zip(split.classes, counts.tolist(), strict=True)),
        "most_in_an_image": int(np.bincount(split.image[is_object]).max(initial=0)),
        "sizes": {name: percent(area_range == index) for index, name in enumerate(_AREA_NAMES)},
        "side_under_16": percent(wh.min(axis=1) < 16),
        "no_anchor": percent(has_no_anchor(xyxy, min_stride=8)),
        "no_anchor_with_p2": percent(has_no_anchor(xyxy, min_stride=4)),
        "not_trained_on": sorted(
            {split.stems[index] for index in split.image[split.empty | split.duplicate]}
        ),
    }


def _shared_images(split: Split, splits: dict[str, Split]) -> dict[str, int]:
    """For each split, this one included: how many of this split's images have a copy in it."""
    copies = Counter(split.checksums)
    shared = {split.name: len(split) - len(copies)}
    for name, other_split in splits.items():
        overlap_expected = {name, split.name} in ({"trainval", "train"}, {"trainval", "val"})
        if other_split is not split and not overlap_expected:
            shared[name] = sum(copies[checksum] for checksum in set(other_split.checksums))
    return {name: count for name, count in shared.items() if count}
