"""What a dataset holds, in numbers."""

from collections import Counter
from typing import Any

import numpy as np

from repro.arrays import Array
from repro.data.cache import scaled_sizes
from repro.data.dataset import Dataset
from repro.data.split import Kind, Split
from repro.detectors.anchor_coverage import uncovered

_SIZE_EDGES = (32**2, 96**2)  # COCO's, in original pixels


def describe(dataset: Dataset, imgsz: int = 640) -> dict[str, dict[str, Any]]:
    """For each split. `objects` counts the labels as published, and `rows` accounts for all."""
    splits = {name: dataset.split(name) for name in dataset.index.splits}
    return {
        name: _of_split(split, imgsz)
        | {"caveat": dataset.caveat(name), "shared": _shared(split, splits)}
        for name, split in splits.items()
    }


def boxes_at(split: Split, imgsz: int) -> Array:
    """The corners of the training objects, with each image scaled and centred on a square."""
    image, sizes = split.image[split.trainable], scaled_sizes(split.sizes, imgsz)
    gains, margins = np.tile(sizes / split.sizes, 2), np.tile((imgsz - sizes) // 2, 2)
    return split.clipped[split.trainable] * gains[image] + margins[image]


def _of_split(split: Split, imgsz: int) -> dict[str, Any]:
    objects, boxes = split.kind == Kind.OBJECT, boxes_at(split, imgsz)
    counts = np.bincount(split.label[objects], minlength=len(split.classes))
    bands = np.digitize(split.boxes[objects, 2:].prod(axis=1), _SIZE_EDGES)
    sides = boxes[:, 2:] - boxes[:, :2]

    def percent(which: Array) -> float | None:
        return float(100 * which.mean()) if len(which) else None

    return {
        "images": len(split),
        "objects": int(objects.sum()),
        "rows": split.tally(),
        "classes": dict(zip(split.classes, counts.tolist(), strict=True)),
        "most_in_an_image": int(np.bincount(split.image[objects]).max(initial=0)),
        "sizes": {name: percent(bands == n) for n, name in enumerate(("small", "medium", "large"))},
        "side_under_16": percent(sides.min(axis=1) < 16),
        "no_anchor": percent(uncovered(boxes, finest_stride=8)),
        "no_anchor_with_p2": percent(uncovered(boxes, finest_stride=4)),
        "not_trained_on": sorted(
            {split.stems[n] for n in split.image[split.empty | split.duplicate]}
        ),
    }


def _shared(split: Split, splits: dict[str, Split]) -> dict[str, int]:
    """How many of a split's files have the same bytes as one in each split, itself included."""
    own = Counter(split.checksums)
    shared = {split.name: len(split) - len(own)}
    for name, other in splits.items():
        by_design = "trainval" in (name, split.name) and {name, split.name} & {"train", "val"}
        if other is not split and not by_design:
            shared[name] = sum(own[checksum] for checksum in set(other.checksums))
    return {name: count for name, count in shared.items() if count}
