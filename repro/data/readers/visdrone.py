"""VisDrone's layout: for each split, a folder with `images/` and `annotations/`."""

from pathlib import Path

import numpy as np

from repro.data.manifest import manifests
from repro.data.readers.base import (
    IMAGE_SUFFIXES,
    ParsedSource,
    Sample,
    files_by_stem,
    split_from_path,
    walk_folders,
)
from repro.data.rows import Rows, read_rows
from repro.data.split import Kind

ROW_FORMAT = "x,y,width,height,score,category,truncation,occlusion"
REGION_CATEGORY, OTHERS_CATEGORY = 0, 11


def classes() -> list[str]:
    """The names of categories 1 to 10."""
    return manifests()["visdrone"].classes


def read(root: Path) -> ParsedSource:
    """Read every split under `root`. A folder whose path names no split becomes `all`."""
    parsed = ParsedSource(classes())
    for folder, subfolders in walk_folders(root):
        if not {"images", "annotations"} <= subfolders.keys():
            continue
        images = files_by_stem(subfolders["images"], IMAGE_SUFFIXES)
        label_files = files_by_stem(subfolders["annotations"], [".txt"])
        if not label_files:
            continue
        parsed.watch.files(subfolders["images"], subfolders["annotations"])
        samples = [
            _sample(images[stem], label_files[stem])
            for stem in parsed.paired_stems(images, label_files)
        ]
        parsed.add(split_from_path(folder, root) or "all", samples)
    return parsed


def parse(content: bytes, origin: object) -> Rows:
    """The rows of a label or result file. The last two fields are unused, and may be missing."""
    rows = read_rows(content, origin, (6, 8), ROW_FORMAT)
    rows.require_boxes(rows.values[:, :4])
    return rows


def _sample(image: Path, label_file: Path) -> Sample:
    rows = parse(label_file.read_bytes(), label_file)
    is_scored = rows.int_column(4, 0, 1, "score of a label")
    category = rows.int_column(5, REGION_CATEGORY, OTHERS_CATEGORY, "category")
    kind = np.where(is_scored, Kind.OBJECT, Kind.IGNORED)
    kind[category == REGION_CATEGORY] = Kind.REGION
    kind[category == OTHERS_CATEGORY] = Kind.OTHER
    label = np.where(kind <= Kind.IGNORED, category - 1, -1)
    return Sample(image, rows.values[:, :4], label, kind)
