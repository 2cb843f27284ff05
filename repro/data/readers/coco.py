"""COCO's layout: a JSON file for each split, with the images in a folder nearby."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Annotated

import numpy as np
from pydantic import Field, StringConstraints, TypeAdapter
from typing_extensions import NotRequired, TypedDict  # noqa: UP035  (pydantic needs these in 3.11)

from repro.data.readers.base import (
    ParsedSource,
    Sample,
    files_by_stem,
    images_under,
    split_from_path,
    walk_folders,
)
from repro.data.rows import MAX_COORDINATE
from repro.data.split import Kind
from repro.errors import InputError, first_few
from repro.schema import read_json

_Position = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
_Length = Annotated[float, Field(ge=0, le=MAX_COORDINATE)]
Xywh = tuple[_Position, _Position, _Length, _Length]


class _Image(TypedDict):
    id: int | str
    file_name: str
    width: NotRequired[int | None]
    height: NotRequired[int | None]


class _Annotation(TypedDict):
    image_id: int | str
    category_id: int
    bbox: Xywh
    iscrowd: NotRequired[bool]


class _Category(TypedDict):
    id: int
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Document(TypedDict):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read(root: Path) -> ParsedSource:
    """Read one JSON file, or all those under a folder. `iscrowd` boxes become ignored boxes."""
    files = [file for file in _json_files(root) if b'"annotations"' in file.read_bytes()]
    if not files:
        return ParsedSource([])
    dataset_root = root
    if root.is_file():
        dataset_root = root.parents[1] if root.parent.name.lower() == "annotations" else root.parent
    documents = {file: read_json(file, TypeAdapter(_Document)) for file in files}
    names = _class_names(documents)
    parsed = ParsedSource(list(names.values()), category_ids=list(names))
    parsed.watch.files(*files)
    images_by_name = defaultdict(list)
    for image in images_under(dataset_root):
        images_by_name[image.name].append(image)
    for file, document in documents.items():
        split = split_from_path(file, dataset_root)
        annotations = _annotations_by_image(file, document, names)
        samples = []
        for entry in document["images"]:
            candidates = images_by_name[PureWindowsPath(entry["file_name"]).name]
            image = _locate_image(entry["file_name"], candidates, file, dataset_root)
            samples.append(_sample(image, entry, annotations[str(entry["id"])], list(names)))
        parsed.watch.files(*{sample.image.parent for sample in samples})
        parsed.add(split or "all", samples)
    return parsed


def _json_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root] if root.suffix.lower() == ".json" else []
    files: list[Path] = []
    for folder, _ in walk_folders(root):
        files += files_by_stem(folder, [".json"]).values()
    other_tasks = ("captions_", "person_keypoints_")  # COCO ships these beside the boxes
    return sorted(file for file in files if not file.name.startswith(other_tasks))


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


def _annotations_by_image(
    file: Path, document: _Document, names: dict[int, str]
) -> dict[str, list[_Annotation]]:
    grouped: dict[str, list[_Annotation]] = {}
    for position, image in enumerate(document["images"]):
        if str(image["id"]) in grouped:
            raise InputError(f"{file}, images[{position}]: the id {image['id']} is used twice.")
        grouped[str(image["id"])] = []
    for position, annotation in enumerate(document["annotations"]):
        image_id, category = str(annotation["image_id"]), annotation["category_id"]
        if image_id not in grouped:
            raise InputError(f"{file}, annotations[{position}]: there is no image {image_id}.")
        if category not in names:
            raise InputError(f"{file}, annotations[{position}]: there is no category {category}.")
        grouped[image_id].append(annotation)
    return grouped


def _locate_image(name: str, candidates: list[Path], file: Path, dataset_root: Path) -> Path:
    """Of the images with the right base name, the one that fits the JSON file best."""
    if not candidates:
        raise InputError(f"{file} lists the image '{name}', which is nowhere under {dataset_root}.")
    if len(candidates) == 1:
        return candidates[0]

    def fit(image: Path) -> tuple[int, bool, bool]:
        """Prefer the longest matching end of the path, then the same split, then nearness."""
        stated_parts = PureWindowsPath(name).parts
        matching_parts = sum(
            image.parts[-n:] == stated_parts[-n:] for n in range(1, len(stated_parts) + 1)
        )
        image_split = split_from_path(image.parent, dataset_root)
        same_split = image_split == split_from_path(file, dataset_root)
        return matching_parts, same_split, image.is_relative_to(file.parent)

    *_, second, best = sorted(candidates, key=fit)
    if fit(second) == fit(best):
        raise InputError(f"{file}: the image '{name}' could be any of {first_few(candidates)}.")
    return best


def _sample(
    image: Path, entry: _Image, annotations: list[_Annotation], category_ids: list[int]
) -> Sample:
    width, height = entry.get("width"), entry.get("height")
    is_crowd = [annotation.get("iscrowd", False) for annotation in annotations]
    return Sample(
        image,
        np.array([annotation["bbox"] for annotation in annotations]).reshape(-1, 4),
        np.searchsorted(category_ids, [annotation["category_id"] for annotation in annotations]),
        np.where(is_crowd, Kind.IGNORED, Kind.OBJECT),
        stated_size=(width, height) if width and height else None,
        id=str(entry["id"]),
    )
