"""CARPK's layout: `CARPK_devkit/data/` with `Images/`, `Annotations/` and `ImageSets/`."""

from pathlib import Path

import numpy as np

from repro.boxes import xyxy_to_xywh
from repro.data.readers.base import IMAGE_SUFFIXES, ParsedSource, Sample
from repro.data.readers.image_sets import add_splits, listed_splits
from repro.data.readers.tree import Tree
from repro.data.rows import read_rows
from repro.data.split import Kind


def read(tree: Tree, _names: list[str] | None = None) -> ParsedSource:
    """Read CARPK, and skip the PUCPR+ set that comes in the same archive."""
    parsed = ParsedSource(["car"], watch=tree.watch())
    for folder, subfolders in tree.folders.items():
        is_pucpr = folder.parent.name.upper().startswith("PUCPR+")
        if is_pucpr or not {"images", "annotations"} <= subfolders.keys():
            continue
        images = parsed.read_folder(subfolders["images"], IMAGE_SUFFIXES)
        labels = parsed.read_folder(subfolders["annotations"], [".txt"])
        splits = listed_splits(parsed, subfolders.get("imagesets"), images)
        add_splits(parsed, splits or {"all": sorted(images)}, images, labels, _sample)
    return parsed


def _sample(image: Path, label_file: Path) -> Sample:
    rows = read_rows(label_file.read_bytes(), label_file, (5,), "x1 y1 x2 y2 1")
    xywh = xyxy_to_xywh(rows.values[:, :4])
    rows.require_boxes(xywh)
    label = rows.int_column(4, 1, 1, "class") - 1
    return Sample(image, xywh, label, np.full(len(label), Kind.OBJECT))
