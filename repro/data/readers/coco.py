"""COCO's layout: a JSON file for each split, with its images somewhere near."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Annotated

import numpy as np
from pydantic import Field, StringConstraints, TypeAdapter
from typing_extensions import NotRequired, TypedDict  # noqa: UP035  (pydantic needs these in 3.11)

from repro.data.readers.base import (
    Reading,
    Sample,
    files_by_stem,
    folders,
    images_under,
    split_named_by,
)
from repro.data.rows import MAX_COORDINATE
from repro.data.split import Kind
from repro.errors import InputError, first_few
from repro.schema import read_json

_Position = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
_Length = Annotated[float, Field(ge=0, le=MAX_COORDINATE)]
Box = tuple[_Position, _Position, _Length, _Length]


class _Image(TypedDict):
    id: int | str
    file_name: str
    width: NotRequired[int | None]
    height: NotRequired[int | None]


class _Annotation(TypedDict):
    image_id: int | str
    category_id: int
    bbox: Box
    iscrowd: NotRequired[bool]


class _Category(TypedDict):
    id: int
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Document(TypedDict):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read(root: Path) -> Reading:
    """Read one JSON file, or all those under a folder. `iscrowd` boxes become ignored boxes."""
    files = [file for file in _json_files(root) if b'"annotations"' in file.read_bytes()]
    if not files:
        return Reading([])
    top = root
    if root.is_file():
        top = root.parents[1] if root.parent.name.lower() == "annotations" else root.parent
    documents = {file: read_json(file, TypeAdapter(_Document)) for file in files}
    names = _class_names(documents)
    reading = Reading(list(names.values()), category_ids=list(names), watched=set(files))
    images = defaultdict(list)
    for image in images_under(top):
        images[image.name].append(image)
    for file, document in documents.items():
        split = split_named_by(file, top)
        annotations = _by_image(file, document, names)
        samples = []
        for entry in document["images"]:
            near = images[PureWindowsPath(entry["file_name"]).name]
            image = _locate(entry["file_name"], near, file, top)
            samples.append(_sample(image, entry, annotations[str(entry["id"])], list(names)))
        reading.watched |= {sample.image.parent for sample in samples}
        reading.add(split or "all", samples)
    return reading


def _json_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root] if root.suffix.lower() == ".json" else []
    files = (files_by_stem(folder, [".json"]).values() for folder, _ in folders(root))
    others = ("captions_", "person_keypoints_")  # COCO's own, for other tasks
    return sorted(file for found in files for file in found if not file.name.startswith(others))


def _class_names(documents: dict[Path, _Document]) -> dict[int, str]:
    names: dict[int, str] = {}
    for file, document in documents.items():
        for category in document["categories"]:
            if names.setdefault(category["id"], category["name"]) != category["name"]:
                raise InputError(
                    f"{file}: category {category['id']} is '{category['name']}' here, and "
                    f"'{names[category['id']]}' elsewhere in the dataset. Make them agree."
                )
    return dict(sorted(names.items()))


def _by_image(
    file: Path, document: _Document, names: dict[int, str]
) -> dict[str, list[_Annotation]]:
    grouped: dict[str, list[_Annotation]] = {}
    for place, image in enumerate(document["images"]):
        if str(image["id"]) in grouped:
            raise InputError(f"{file}, images[{place}]: the id {image['id']} is used twice.")
        grouped[str(image["id"])] = []
    for place, annotation in enumerate(document["annotations"]):
        image_id, category = str(annotation["image_id"]), annotation["category_id"]
        if image_id not in grouped:
            raise InputError(f"{file}, annotations[{place}]: there is no image {image_id}.")
        if category not in names:
            raise InputError(f"{file}, annotations[{place}]: there is no category {category}.")
        grouped[image_id].append(annotation)
    return grouped


def _locate(name: str, candidates: list[Path], file: Path, top: Path) -> Path:
    """Of the images with the right base name, the one that fits the JSON file best."""
    if not candidates:
        raise InputError(f"{file} lists the image '{name}', which is nowhere under {top}.")
    if len(candidates) == 1:
        return candidates[0]

    def fit(image: Path) -> tuple[int, bool, bool]:
        written = PureWindowsPath(name).parts
        ending = sum(image.parts[-n:] == written[-n:] for n in range(1, len(written) + 1))
        same_split = split_named_by(image.parent, top) == split_named_by(file, top)
        return ending, same_split, image.is_relative_to(file.parent)

    *_, second, best = sorted(candidates, key=fit)
    if fit(second) == fit(best):
        raise InputError(f"{file}: the image '{name}' could be any of {first_few(candidates)}.")
    return best


def _sample(image: Path, entry: _Image, annotations: list[_Annotation], ids: list[int]) -> Sample:
    width, height = entry.get("width"), entry.get("height")
    return Sample(
        image,
        np.array([item["bbox"] for item in annotations]).reshape(-1, 4),
        np.searchsorted(ids, [item["category_id"] for item in annotations]),
        np.where([item.get("iscrowd", False) for item in annotations], Kind.IGNORED, Kind.OBJECT),
        stated_size=(width, height) if width and height else None,
        id=str(entry["id"]),
    )
