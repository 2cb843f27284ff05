"""CARPK's layout: `CARPK_devkit/data/` with `Images/`, `Annotations/` and `ImageSets/`."""

from pathlib import Path

import numpy as np

from repro.boxes import xyxy_to_xywh
from repro.data.readers.base import (
    IMAGE_SUFFIXES,
    Reading,
    Sample,
    files_by_stem,
    folders,
    listed_splits,
)
from repro.data.rows import read_rows
from repro.data.split import Kind


def read(root: Path) -> Reading:
    """Read CARPK, and pass over the PUCPR+ set that comes in the same archive."""
    reading = Reading(["car"])
    for folder, inner in folders(root):
        is_pucpr = folder.parent.name.upper().startswith("PUCPR+")
        if is_pucpr or not {"images", "annotations"} <= inner.keys():
            continue
        images = files_by_stem(inner["images"], IMAGE_SUFFIXES)
        labels = files_by_stem(inner["annotations"], [".txt"])
        reading.watched |= {inner["images"], inner["annotations"]}
        paired = reading.pair(images, labels)
        samples = {stem: _sample(images[stem], labels[stem]) for stem in paired}
        splits = listed_splits(inner.get("imagesets"), samples, reading)
        for name, members in (splits or {"all": samples}).items():
            reading.add(name, list(members.values()))
    return reading


def _sample(image: Path, labels: Path) -> Sample:
    rows = read_rows(labels.read_bytes(), labels, (5,), "x1 y1 x2 y2 1")
    boxes = xyxy_to_xywh(rows.values[:, :4])
    rows.require_boxes(boxes)
    label = rows.whole_numbers(4, 1, 1, "class") - 1
    return Sample(image, boxes, label, np.full(len(label), Kind.OBJECT))
