"""Predictions as COCO results JSON, which includes ultralytics' `predictions.json`."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter
from typing_extensions import NotRequired, TypedDict  # noqa: UP035  (pydantic needs these in 3.11)

from repro.arrays import Array
from repro.data.export import coco_category_ids, coco_image_ids
from repro.data.readers.coco_files import Category, Xywh
from repro.data.split import Split
from repro.errors import InputError
from repro.files import write_text
from repro.schema import read_json
from repro.scoring.class_numbers import ClassNumbers
from repro.scoring.detections import Detections
from repro.scoring.image_ids import ImageIds, by_file_name, by_image_id
from repro.scoring.numbering import class_indices, known_numberings, require_known


class _Result(TypedDict):
    image_id: int | str
    category_id: Annotated[int, Field(ge=-(2**63), lt=2**63)]
    bbox: Xywh
    score: FiniteFloat
    file_name: NotRequired[str]
    category_name: NotRequired[str]


class _Image(TypedDict):
    id: int | str
    file_name: str


class _Ids(TypedDict):
    """What a COCO file says that its ids stand for."""

    images: list[_Image]
    categories: list[Category]


class _Document(TypedDict):
    annotations: list[_Result]
    images: NotRequired[list[_Image]]
    categories: NotRequired[list[Category]]


@dataclass(frozen=True)
class _ResultsFile:
    path: Path
    key: str  # of the results, if they are part of a whole COCO document
    results: list[_Result]
    file_names: dict[str, str]  # by image id, if those are known
    categories: dict[int, str]  # likewise

    def locate(self, row: int) -> str:
        return f"{self.path}, {self.key}[{row}]"


def read(
    path: Path,
    split: Split,
    category_base: int | None,
    numbering: str | None = None,
    annotations: Path | None = None,
    image_ids: ImageIds | None = None,
) -> Detections:
    """Read a results file. Its order means nothing, so detections are sorted by score.

    The arguments after `split` are the options of `repro score` with those names.
    """
    file = _load(path, annotations)
    results = file.results
    detections = Detections(
        np.zeros(len(results), np.int64),
        np.array([result["bbox"] for result in results]).reshape(-1, 4),
        np.array([result["score"] for result in results]),
        np.array([result["category_id"] for result in results], np.int64),
    )
    kind, image = _image_indices(file, detections, split, image_ids)
    detections = replace(detections, image=image)
    unasked = category_base is None and numbering is None
    if unasked and all("category_name" in result for result in results):
        names = [result["category_name"] for result in results]
        require_known(list(dict.fromkeys(names)), split, path)
        label = class_indices(names, split)
    else:
        numberings = known_numberings(split, numbering, None, file.categories)
        by_ids = kind == "ids" or bool(file.categories)
        numbers = ClassNumbers(detections, split, numberings, file.locate)
        label = numbers.labels(path, numbering, category_base, by_ids)
    return replace(detections, label=label).sorted_by_score()


def write(detections: Detections, split: Split, out: Path) -> None:
    """Write results with the ids of `repro data export --format coco`, and with names too."""
    detections = detections.sorted_by_score()
    image_ids, category_ids = coco_image_ids(split), coco_category_ids(split)
    file_names = [split.path(index).name for index in range(len(split))]
    columns = (detections.image, detections.label, detections.boxes.round(3), detections.score)
    results = [
        {
            "image_id": image_ids[image],
            "file_name": file_names[image],
            "category_id": category_ids[label],
            "category_name": split.classes[label],
            "bbox": box,
            "score": float(f"{score:.8g}"),
        }
        for image, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    write_text(out, json.dumps(results))


def _load(path: Path, annotations: Path | None) -> _ResultsFile:
    """Read a list of results, or a whole COCO document whose annotations have scores."""
    with path.open("rb") as stream:  # by its first bracket, so that errors name the right form
        is_document = re.match(rb"[^\[]*{", stream.read(4096))
    if is_document:
        document = read_json(path, TypeAdapter(_Document))
    else:
        document = {"annotations": read_json(path, TypeAdapter(list[_Result]))}
    ids = read_json(annotations, TypeAdapter(_Ids)) if annotations else document
    file_names: dict[str, str] = {}
    for image in ids.get("images", []):
        if file_names.setdefault(str(image["id"]), image["file_name"]) != image["file_name"]:
            raise InputError(f"{annotations or path}: the image id {image['id']} is used twice.")
    categories = {entry["id"]: entry["name"] for entry in ids.get("categories", [])}
    key = "annotations" if is_document else ""
    return _ResultsFile(path, key, document["annotations"], file_names, categories)


def _image_indices(
    file: _ResultsFile, detections: Detections, split: Split, stated: ImageIds | None
) -> tuple[ImageIds, Array]:
    """File names settle it, wherever they are given. Failing those, the ids have to."""
    keys = [str(result["image_id"]) for result in file.results]
    names = [
        result.get("file_name") or file.file_names.get(key, "")
        for key, result in zip(keys, file.results, strict=True)
    ]
    if all(names) and not stated:
        return "names", by_file_name(names, split, file.locate)
    if file.file_names and not stated:
        row = names.index("")
        raise InputError(f"{file.locate(row)}: no image is listed with the id {keys[row]}.")
    return by_image_id(keys, detections, split, stated, file.path, file.locate)
