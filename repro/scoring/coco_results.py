"""Predictions as COCO results JSON, which includes ultralytics' `predictions.json`."""

import json
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import FiniteFloat, TypeAdapter
from typing_extensions import NotRequired, TypedDict  # noqa: UP035  (pydantic needs these in 3.11)

from repro.arrays import Array
from repro.data.export import coco_category_ids, coco_image_ids
from repro.data.readers.coco import Box
from repro.data.split import Split
from repro.errors import InputError, unknown
from repro.files import write_text
from repro.schema import read_json
from repro.scoring.detections import Detections


class _Result(TypedDict):
    image_id: int | str
    category_id: int
    bbox: Box
    score: FiniteFloat
    file_name: NotRequired[str]
    category_name: NotRequired[str]


def read(path: Path, split: Split, category_base: int | None) -> Detections:
    """Read a results file. Its order means nothing, so detections come out best first."""
    results = read_json(path, TypeAdapter(list[_Result]))
    return Detections(
        _images(results, path, split),
        np.array([result["bbox"] for result in results]).reshape(-1, 4),
        np.array([result["score"] for result in results]),
        _labels(results, path, split, category_base),
    ).best_first()


def write(detections: Detections, split: Split, out: Path) -> None:
    """Write results with the ids of `repro data export --format coco`, and names beside them."""
    found = detections.best_first()
    image_ids, category_ids = coco_image_ids(split), coco_category_ids(split)
    columns = (found.image, found.label, found.boxes.round(3), found.score)
    results = [
        {
            "image_id": image_ids[image],
            "category_id": category_ids[label],
            "category_name": split.classes[label],
            "bbox": box,
            "score": float(f"{score:.8g}"),
        }
        for image, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    write_text(out, json.dumps(results))


def _images(results: list[_Result], path: Path, split: Split) -> Array:
    """Ids are file names, stems (which ultralytics turns to numbers), or a COCO source's own."""
    by_name = dict(split.index_by_stem)
    by_name |= {PureWindowsPath(file).name: index for index, file in enumerate(split.files)}
    digits = {stem: index for stem, index in by_name.items() if stem.isdecimal()}
    by_name = {str(int(stem)): index for stem, index in digits.items()} | by_name
    by_id = {str(image_id): index for index, image_id in enumerate(coco_image_ids(split))}
    keys = [
        PureWindowsPath(result["file_name"]).name
        if "file_name" in result
        else str(result["image_id"])
        for result in results
    ]
    distinct = set(keys)
    readings = [
        [table[key] for key in keys] for table in (by_id, by_name) if distinct <= table.keys()
    ]
    if not readings:
        nearest = max(by_name, by_id, key=lambda table: len(distinct & table.keys()))
        place = next(place for place, key in enumerate(keys) if key not in nearest)
        raise InputError(
            f"{path}, [{place}]: the {split.name} split has no image '{keys[place]}'. Check "
            "--dataset and --split."
        )
    if readings[0] != readings[-1]:
        raise InputError(
            f"{path}: its image ids fit both the dataset's ids and its file names, which differ. "
            "Add a `file_name` to each entry."
        )
    return np.array(readings[0], np.int64)


def _labels(results: list[_Result], path: Path, split: Split, base: int | None) -> Array:
    count = len(split.classes)
    if base is None and all("category_name" in result for result in results):
        keys: list[int | str] = [result["category_name"] for result in results]
        numbering: list[int | str] = [*split.classes]
    else:
        keys = [result["category_id"] for result in results]
        options = [list(range(first, first + count)) for first in (0, 1) if base in (None, first)]
        if base is None and split.category_ids and split.category_ids not in options:
            options.append(split.category_ids)
        numbering = [*_provable(options, set(keys), path)]
    label = {key: index for index, key in enumerate(numbering)}
    for place, key in enumerate(keys):
        if key not in label:
            problem = unknown("category", key, map(str, numbering))
            raise InputError(f"{path}, [{place}]: {problem}")
    return np.array([label[key] for key in keys], np.int64)


def _provable(options: list[list[int]], used: set[int | str], path: Path) -> list[int]:
    """The one numbering of the classes that the ids in use allow, or failing that the nearest."""
    fitting = [option for option in options if used <= set(option)]
    if len({tuple(option.index(int(key)) for key in used) for option in fitting}) > 1:
        raise InputError(
            f"{path}: its category ids could start at 0 or at 1, and the wrong guess would score "
            "nonsense. Pass --category-base 0 (as ultralytics 8.0 writes) or --category-base 1 "
            "(as 8.4 does)."
        )
    return max(options, key=lambda option: len(used & set(option)))
