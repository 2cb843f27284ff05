"""VisDrone's layout: for each split, a folder with `images/` and `annotations/`."""

from pathlib import Path

import numpy as np

from repro.data.manifest import manifests
from repro.data.readers import yolo
from repro.data.readers.base import IMAGE_SUFFIXES, ParsedSource, Sample
from repro.data.readers.tree import Tree
from repro.data.rows import Rows, read_rows
from repro.data.split import Kind

ROW_FORMAT = "x,y,width,height,score,category,truncation,occlusion"
REGION_CATEGORY, OTHERS_CATEGORY = 0, 11


def classes() -> list[str]:
    """The names of categories 1 to 10."""
    return manifests()["visdrone"].classes


def annotated_folders(tree: Tree) -> list[Path]:
    """The folders that have `images/` and VisDrone's own annotations."""
    return [
        folder
        for folder, subfolders in tree.folders.items()
        if {"images", "annotations"} <= subfolders.keys()
        and tree.stems(subfolders["annotations"], [".txt"])
    ]


def read(tree: Tree, _names: list[str] | None = None) -> ParsedSource:
    """Read every split. A folder whose path names no split becomes `all`."""
    folders = annotated_folders(tree)
    parsed = _read_annotations(tree, folders) if folders else _read_converted(tree)
    for folder, subfolders in tree.folders.items():
        is_challenge = tree.split_of(folder) == "test-challenge" and "images" in subfolders
        if is_challenge and "test-challenge" not in parsed.splits:
            parsed.add_unlabelled("test-challenge", parsed.read_images(subfolders["images"]))
    return parsed


def parse(content: bytes, origin: object) -> Rows:
    """The rows of a label or result file. The last two fields are unused, and may be missing."""
    rows = read_rows(content, origin, (6, 8), ROW_FORMAT)
    rows.require_boxes(rows.values[:, :4])
    return rows


def _read_annotations(tree: Tree, folders: list[Path]) -> ParsedSource:
    parsed = ParsedSource(classes(), watch=tree.watch())
    for folder in folders:
        images = parsed.read_folder(tree.folders[folder]["images"], IMAGE_SUFFIXES)
        labels = parsed.read_folder(tree.folders[folder]["annotations"], [".txt"])
        stems = parsed.paired_stems(images, labels)
        samples = [_sample(images[stem], labels[stem]) for stem in stems]
        parsed.add(tree.split_of(folder) or "all", samples)
    tree.add_unlabelled_splits(parsed, [tree.folders[folder]["images"] for folder in folders])
    return parsed


def _read_converted(tree: Tree) -> ParsedSource:
    """Ultralytics' download, which keeps only YOLO labels, and calls test-dev `test`."""
    parsed = yolo.read(tree, classes())
    if not parsed.splits:
        return ParsedSource(classes(), watch=tree.watch())
    if "test" in parsed.splits.keys() - parsed.unlabelled:
        parsed.add("test-dev", parsed.splits.pop("test"))
    parsed.notes.append(
        f"{tree.root} has YOLO labels, which lack VisDrone's ignored regions. The visdrone "
        "protocol needs the published annotations."
    )
    return parsed


def _sample(image: Path, label_file: Path) -> Sample:
    rows = parse(label_file.read_bytes(), label_file)
    is_scored = rows.int_column(4, 0, 1, "score of a label")
    category = rows.int_column(5, REGION_CATEGORY, OTHERS_CATEGORY, "category")
    kind = np.where(is_scored, Kind.OBJECT, Kind.IGNORED)
    kind[category == REGION_CATEGORY] = Kind.REGION
    kind[category == OTHERS_CATEGORY] = Kind.OTHER
    label = np.where(kind <= Kind.IGNORED, category - 1, -1)
    return Sample(image, rows.values[:, :4], label, kind)
