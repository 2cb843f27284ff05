"""VisDrone's layout: for each split, a folder with `images/` and `annotations/`."""

from pathlib import Path

import numpy as np

from repro.data.manifest import manifests
from repro.data.readers.base import (
    IMAGE_SUFFIXES,
    Reading,
    Sample,
    files_by_stem,
    folders,
    split_named_by,
)
from repro.data.rows import Rows, read_rows
from repro.data.split import Kind

FORM = "x,y,width,height,score,category,truncation,occlusion"
REGION_CATEGORY, OTHERS_CATEGORY = 0, 11


def classes() -> list[str]:
    """Categories 1 to 10."""
    return manifests()["visdrone"].classes


def read(root: Path) -> Reading:
    """Read every split under `root`. A lone folder with no telling name is `all`."""
    reading = Reading(classes())
    for folder, inner in folders(root):
        if not {"images", "annotations"} <= inner.keys():
            continue
        images = files_by_stem(inner["images"], IMAGE_SUFFIXES)
        labels = files_by_stem(inner["annotations"], [".txt"])
        if not labels:
            continue
        reading.watched |= {inner["images"], inner["annotations"]}
        samples = [_sample(images[stem], labels[stem]) for stem in reading.pair(images, labels)]
        reading.add(split_named_by(folder, root) or "all", samples)
    return reading


def parse(content: bytes, origin: object) -> Rows:
    """The rows of a label or result file. The last two fields are unused, and may be missing."""
    rows = read_rows(content, origin, (6, 8), FORM)
    rows.require_boxes(rows.values[:, :4])
    return rows


def _sample(image: Path, labels: Path) -> Sample:
    rows = parse(labels.read_bytes(), labels)
    counts = rows.whole_numbers(4, 0, 1, "score of a label")
    category = rows.whole_numbers(5, REGION_CATEGORY, OTHERS_CATEGORY, "category")
    kind = np.where(counts, Kind.OBJECT, Kind.IGNORED)
    kind[category == REGION_CATEGORY] = Kind.REGION
    kind[category == OTHERS_CATEGORY] = Kind.OTHER
    label = np.where(kind <= Kind.IGNORED, category - 1, -1)
    return Sample(image, rows.values[:, :4], label, kind)
