"""Predictions as COCO results JSON, which includes ultralytics' `predictions.json`."""

import json
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import FiniteFloat, TypeAdapter
from typing_extensions import NotRequired, TypedDict  # noqa: UP035  (pydantic needs these in 3.11)

from repro.arrays import Array
from repro.data.export import coco_category_ids, coco_image_ids
from repro.data.readers.coco import Xywh
from repro.data.split import Split
from repro.errors import InputError, unknown
from repro.files import write_text
from repro.schema import read_json
from repro.scoring.detections import Detections


class _Result(TypedDict):
    image_id: int | str
    category_id: int
    bbox: Xywh
    score: FiniteFloat
    file_name: NotRequired[str]
    category_name: NotRequired[str]


def read(path: Path, split: Split, category_base: int | None) -> Detections:
    """Read a results file. Its order means nothing, so detections are sorted by score."""
    results = read_json(path, TypeAdapter(list[_Result]))
    return Detections(
        _image_indices(results, path, split),
        np.array([result["bbox"] for result in results]).reshape(-1, 4),
        np.array([result["score"] for result in results]),
        _class_indices(results, path, split, category_base),
    ).sorted_by_score()


def write(detections: Detections, split: Split, out: Path) -> None:
    """Write results with the ids of `repro data export --format coco`, and class names."""
    detections = detections.sorted_by_score()
    image_ids, category_ids = coco_image_ids(split), coco_category_ids(split)
    columns = (detections.image, detections.label, detections.boxes.round(3), detections.score)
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


def _image_indices(results: list[_Result], path: Path, split: Split) -> Array:
    """An image id is a file name, a file stem, or an id of the COCO source or export."""
    by_name = dict(split.index_by_stem)
    by_name |= {PureWindowsPath(file).name: index for index, file in enumerate(split.files)}
    # Ultralytics turns a stem of digits into a number, which drops its leading zeros.
    by_number = {str(int(stem)): index for stem, index in by_name.items() if stem.isdecimal()}
    by_name = by_number | by_name
    by_id = {str(image_id): index for index, image_id in enumerate(coco_image_ids(split))}

    keys = [_image_key(result) for result in results]
    distinct = set(keys)
    candidates = []  # the image indices according to each lookup that knows every key
    for lookup in (by_id, by_name):
        if distinct <= lookup.keys():
            candidates.append([lookup[key] for key in keys])
    if not candidates:
        nearest = max(by_name, by_id, key=lambda lookup: len(distinct & lookup.keys()))
        position = next(position for position, key in enumerate(keys) if key not in nearest)
        raise InputError(
            f"{path}, [{position}]: the {split.name} split has no image '{keys[position]}'. Check "
            "--dataset and --split."
        )
    if candidates[0] != candidates[-1]:
        raise InputError(
            f"{path}: its image ids fit both the dataset's ids and its file names, which differ. "
            "Add a `file_name` to each entry."
        )
    return np.array(candidates[0], np.int64)


def _image_key(result: _Result) -> str:
    if "file_name" in result:
        return PureWindowsPath(result["file_name"]).name
    return str(result["image_id"])


def _class_indices(results: list[_Result], path: Path, split: Split, base: int | None) -> Array:
    num_classes = len(split.classes)
    if base is None and all("category_name" in result for result in results):
        keys: list[int | str] = [result["category_name"] for result in results]
        numbering: list[int | str] = [*split.classes]
    else:
        keys = [result["category_id"] for result in results]
        first_ids = [first for first in (0, 1) if base in (None, first)]
        numberings = [list(range(first, first + num_classes)) for first in first_ids]
        if base is None and split.category_ids and split.category_ids not in numberings:
            numberings.append(split.category_ids)
        numbering = [*_infer_numbering(numberings, set(keys), path)]
    class_index = {key: index for index, key in enumerate(numbering)}
    for position, key in enumerate(keys):
        if key not in class_index:
            problem = unknown("category", key, map(str, numbering))
            raise InputError(f"{path}, [{position}]: {problem}")
    return np.array([class_index[key] for key in keys], np.int64)


def _infer_numbering(
    numberings: list[list[int]], used_ids: set[int | str], path: Path
) -> list[int]:
    """The list of category ids that holds the most of those used. Refuses an ambiguous file."""
    interpretations = set()
    for ids in numberings:
        if used_ids <= set(ids):
            interpretations.add(tuple(ids.index(int(used_id)) for used_id in used_ids))
    if len(interpretations) > 1:
        raise InputError(
            f"{path}: its category ids could start at 0 or at 1, and a wrong guess would shift "
            "every class. Pass --category-base 0 (as ultralytics 8.0 writes) or --category-base 1 "
            "(as 8.4 does)."
        )
    return max(numberings, key=lambda ids: len(used_ids & set(ids)))
