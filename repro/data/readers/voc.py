"""Pascal VOC: an XML file for each image, and lists of names in `ImageSets/Main`."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from repro.boxes import xyxy_to_xywh
from repro.data.readers.base import (
    IMAGE_SUFFIXES,
    ParsedSource,
    Sample,
    files_by_stem,
    image_set_splits,
    split_from_path,
    walk_folders,
)
from repro.data.rows import MAX_COORDINATE
from repro.data.split import Kind
from repro.errors import InputError

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read(root: Path) -> ParsedSource:
    """Read XML files in `Annotations/` beside a folder of images, or beside the images."""
    parsed = ParsedSource(classes=[], classes_ordered=False)
    for folder, subfolders in walk_folders(root):
        image_folder = subfolders.get("jpegimages") or subfolders.get("images") or folder
        label_folder = subfolders.get("annotations") or subfolders.get("labels") or folder
        label_files = files_by_stem(label_folder, [".xml"])
        if not label_files:
            continue
        images = files_by_stem(image_folder, IMAGE_SUFFIXES)
        if not images:
            continue
        parsed.watch.files(image_folder, label_folder)
        paired = parsed.paired_stems(images, label_files)
        samples = {
            stem: _sample(images[stem], label_files[stem], parsed.classes) for stem in paired
        }
        splits = image_set_splits(subfolders.get("imagesets"), samples, parsed)
        if not splits:
            splits = {split_from_path(folder, root) or "all": samples}
        for name, members in splits.items():
            parsed.add(name, list(members.values()))
    return parsed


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
