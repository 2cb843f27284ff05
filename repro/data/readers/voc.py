"""Pascal VOC: an XML file for each image, and lists of names in `ImageSets/Main`."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from repro.boxes import xyxy_to_xywh
from repro.data.readers.base import (
    IMAGE_SUFFIXES,
    Reading,
    Sample,
    files_by_stem,
    folders,
    listed_splits,
    split_named_by,
)
from repro.data.rows import MAX_COORDINATE
from repro.data.split import Kind
from repro.errors import InputError

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def read(root: Path) -> Reading:
    """Read XML files in `Annotations/` beside a folder of images, or beside the images."""
    reading = Reading(classes=[], numbered=False)
    for folder, inner in folders(root):
        image_folder = inner.get("jpegimages") or inner.get("images") or folder
        label_folder = inner.get("annotations") or inner.get("labels") or folder
        labels = files_by_stem(label_folder, [".xml"])
        if not labels or not (images := files_by_stem(image_folder, IMAGE_SUFFIXES)):
            continue
        reading.watched |= {image_folder, label_folder}
        paired = reading.pair(images, labels)
        samples = {stem: _sample(images[stem], labels[stem], reading.classes) for stem in paired}
        splits = listed_splits(inner.get("imagesets"), samples, reading)
        for name, members in (splits or {split_named_by(folder, root) or "all": samples}).items():
            reading.add(name, list(members.values()))
    return reading


def _sample(image: Path, labels: Path, classes: list[str]) -> Sample:
    """`difficult` objects count like any other."""
    content = labels.read_bytes()
    try:
        document = ElementTree.fromstring(content.strip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{labels} is not readable XML: {error}.") from None
    if document.tag != "annotation":
        raise InputError(f"{labels} is not a VOC label file: it has no <annotation>.")
    boxes, label = [], []
    for place, item in enumerate(document.findall("object")):
        name = item.findtext("name", "").strip()
        x1, y1, x2, y2 = box = [_number(item, f"bndbox/{side}") for side in _SIDES]
        if problem := _problem(name, x1, y1, x2, y2):
            raise InputError(f"{labels}, line {_line_of_object(content, place)}: {problem}")
        if name not in classes:
            classes.append(name)
        boxes.append(box)
        label.append(classes.index(name))
    width, height = _number(document, "size/width"), _number(document, "size/height")
    return Sample(
        image,
        xyxy_to_xywh(np.array(boxes).reshape(-1, 4)),
        np.array(label, np.int64),
        np.full(len(label), Kind.OBJECT),
        stated_size=(round(width), round(height)) if width > 0 and height > 0 else None,
    )


def _number(element: ElementTree.Element, path: str) -> float:
    try:
        number = float(element.findtext(path, ""))
    except ValueError:
        return math.nan
    return number if abs(number) <= MAX_COORDINATE else math.nan


def _problem(name: str, x1: float, y1: float, x2: float, y2: float) -> str | None:
    if not name:
        return "the object has no <name>."
    if math.isnan(x1 + y1 + x2 + y2):
        return f"the object needs a <bndbox> with a number in each of {', '.join(_SIDES)}."
    if x2 < x1 or y2 < y1:
        return "the box has a negative width or height."
    return None


def _line_of_object(content: bytes, place: int) -> int:
    starts = [match.start() for match in re.finditer(rb"<object[\s>/]", content)]
    return content.count(b"\n", 0, starts[place] if place < len(starts) else 0) + 1
