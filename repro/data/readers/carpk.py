"""CARPK's layout: `CARPK_devkit/data/` with `Images/`, `Annotations/` and `ImageSets/`."""

from pathlib import Path

import numpy as np

from repro.boxes import xyxy_to_xywh
from repro.data.readers.base import (
    IMAGE_SUFFIXES,
    ParsedSource,
    Sample,
    files_by_stem,
    image_set_splits,
    walk_folders,
)
from repro.data.rows import read_rows
from repro.data.split import Kind


def read(root: Path) -> ParsedSource:
    """Read CARPK, and skip the PUCPR+ set that comes in the same archive."""
    parsed = ParsedSource(["car"])
    for folder, subfolders in walk_folders(root):
        is_pucpr = folder.parent.name.upper().startswith("PUCPR+")
        if is_pucpr or not {"images", "annotations"} <= subfolders.keys():
            continue
        images = files_by_stem(subfolders["images"], IMAGE_SUFFIXES)
        label_files = files_by_stem(subfolders["annotations"], [".txt"])
        parsed.watch.files(subfolders["images"], subfolders["annotations"])
        paired = parsed.paired_stems(images, label_files)
        samples = {stem: _sample(images[stem], label_files[stem]) for stem in paired}
        splits = image_set_splits(subfolders.get("imagesets"), samples, parsed)
        for name, members in (splits or {"all": samples}).items():
            parsed.add(name, list(members.values()))
    return parsed


def _sample(image: Path, label_file: Path) -> Sample:
    rows = read_rows(label_file.read_bytes(), label_file, (5,), "x1 y1 x2 y2 1")
    xywh = xyxy_to_xywh(rows.values[:, :4])
    rows.require_boxes(xywh)
    label = rows.int_column(4, 1, 1, "class") - 1
    return Sample(image, xywh, label, np.full(len(label), Kind.OBJECT))
