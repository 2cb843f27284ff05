"""Pascal VOC: an XML file for each image, and lists of names in `ImageSets/Main`."""

import math
import re
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from repro.boxes import xyxy_to_xywh
from repro.data.readers.base import IMAGE_SUFFIXES, ParsedSource, Sample, walk_folders
from repro.data.readers.image_sets import add_splits, listed_splits
from repro.data.readers.tree import Tree
from repro.data.rows import MAX_COORDINATE
from repro.data.split import Kind
from repro.errors import InputError

_IMAGE_FOLDERS = ("jpegimages", "images", "data")  # the last is FiftyOne's
_LABEL_FOLDERS = ("annotations", "labels")
_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read(tree: Tree, _names: list[str] | None = None) -> ParsedSource:
    """Read XML files in `Annotations/` beside a folder of images, or beside the images."""
    parsed = ParsedSource(classes=[], classes_ordered=False, watch=tree.watch())
    image_folders = []
    for folder, subfolders in tree.folders.items():
        if not (pairs := _paired_folders(tree, folder)):
            continue
        images, labels, by_folder = {}, {}, defaultdict(list)
        for prefix, (image_folder, label_folder) in pairs.items():
            parsed.watch.files(image_folder, label_folder)
            if prefix and not _have_namesakes(tree, image_folder, label_folder):
                continue
            image_folders.append(image_folder)
            split = tree.split_of(image_folder) or "all"
            for stem, image in sorted(parsed.read_folder(image_folder, IMAGE_SUFFIXES).items()):
                images[prefix + stem] = image
                by_folder[split].append(prefix + stem)
            for stem, label_file in parsed.read_folder(label_folder, [".xml"]).items():
                labels[prefix + stem] = label_file
        splits = listed_splits(parsed, subfolders.get("imagesets"), images) or by_folder
        add_splits(parsed, splits, images, labels, partial(_sample, classes=parsed.classes))
    if image_folders:
        tree.add_unlabelled_splits(parsed, image_folders)
    elif stray := next((xml for path in tree.folders for xml in tree.files(path, [".xml"])), None):
        parsed.notes.append(f"{stray} has no image of the same name, as a VOC label file must.")
    return parsed


def _paired_folders(tree: Tree, folder: Path) -> dict[str, tuple[Path, Path]]:
    """A folder's images and its XML files, and their like-named subfolders, by path as a prefix."""
    subfolders = tree.folders[folder]
    image_roots = [subfolders[name] for name in _IMAGE_FOLDERS if name in subfolders]
    label_roots = [subfolders[name] for name in _LABEL_FOLDERS if name in subfolders]
    for label_root, image_root in product([*label_roots, folder], [*image_roots, folder]):
        inner = [Path()]
        if folder not in (label_root, image_root):
            inner = [path.relative_to(label_root) for path, _ in walk_folders(label_root)]
        pairs = {
            "".join(f"{part}/" for part in path.parts): (image_root / path, label_root / path)
            for path in inner
        }
        if any(_have_namesakes(tree, *pair) for pair in pairs.values()):
            return pairs
    return {}


def _have_namesakes(tree: Tree, images: Path, labels: Path) -> bool:
    stems = tree.stems(labels, [".xml"])
    return bool(stems and stems & tree.stems(images, IMAGE_SUFFIXES))


def _sample(image: Path, label_file: Path, classes: list[str]) -> Sample:
    """New class names are appended to `classes`. `difficult` objects count like any other."""
    content = label_file.read_bytes()
    try:
        document = ElementTree.fromstring(content.strip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{label_file} is not readable XML: {error}.") from None
    if document.tag != "annotation":
        raise InputError(f"{label_file} is not a VOC label file: it has no <annotation>.")
    boxes, labels = [], []
    for object_index, element in enumerate(document.findall("object")):
        name = element.findtext("name", "").strip()
        xyxy = [_number(element, f"bndbox/{tag}") for tag in _BOX_TAGS]
        if problem := _object_problem(name, *xyxy):
            raise InputError(
                f"{label_file}, line {_line_of_object(content, object_index)}: {problem}"
            )
        if name not in classes:
            classes.append(name)
        boxes.append(xyxy)
        labels.append(classes.index(name))
    width, height = _number(document, "size/width"), _number(document, "size/height")
    return Sample(
        image,
        xyxy_to_xywh(np.array(boxes).reshape(-1, 4)),
        np.array(labels, np.int64),
        np.full(len(labels), Kind.OBJECT),
        stated_size=(round(width), round(height)) if width > 0 and height > 0 else None,
    )


def _number(element: ElementTree.Element, path: str) -> float:
    try:
        number = float(element.findtext(path, ""))
    except ValueError:
        return math.nan
    return number if abs(number) <= MAX_COORDINATE else math.nan


def _object_problem(name: str, x1: float, y1: float, x2: float, y2: float) -> str | None:
    if not name:
        return "the object has no <name>."
    if math.isnan(x1 + y1 + x2 + y2):
        return f"the object needs a <bndbox> with a number in each of {', '.join(_BOX_TAGS)}."
    if x2 < x1 or y2 < y1:
        return "the box has a negative width or height."
    return None


def _line_of_object(content: bytes, object_index: int) -> int:
    starts = [match.start() for match in re.finditer(rb"<object[\s>/]", content)]
    return content.count(b"\n", 0, starts[object_index] if object_index < len(starts) else 0) + 1
