"""Writing a dataset for other tools. Neither format can hold ignored regions."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import yaml

from repro.arrays import offsets_from_ids
from repro.boxes import xyxy_to_xywh
from repro.data.dataset import Dataset
from repro.data.index import Index
from repro.data.split import Kind, Split, is_test
from repro.files import atomic_folder, digest, require_space
from repro.progress import counted, notice, track

ExportFormat = Literal["yolo", "coco"]


def export(dataset: Dataset, layout: ExportFormat, out: Path) -> None:
    """Write every split, with copies of its images, to a new folder."""
    splits = [dataset.split(name) for name in dataset.index.splits]
    with atomic_folder(out) as folder:
        size = sum(
            split.path(index).stat().st_size for split in splits for index in range(len(split))
        )
        require_space(folder, size, "The export")
        for split in splits:
            images = folder / "images" / split.name
            images.mkdir(parents=True)
            # Copies and not links, because ultralytics rewrites JPEGs that it finds fault with.
            for index in track(split.index_by_stem.values(), f"Copying {split.name}", len(split)):
                shutil.copyfile(split.path(index), images / split.path(index).name)
            written = _WRITERS[layout](split, folder)
            if left_out := len(split.kind) - written:
                notice(
                    f"{split.name}: left out {counted(left_out, 'annotation')} that the {layout} "
                    "format cannot hold."
                )
        if leaks := len(dataset.index.leaks):
            shared = counted(leaks, "training image")
            notice(f"As in the source, the export has {shared} also in val or test.", "yellow")
        if layout == "yolo":
            _write_data_yaml(dataset, folder)


def coco_image_ids(split: Split) -> list[int | str]:
    """A COCO source's own ids, or else consecutive numbers from a start that the names give.

    No other tool or split arrives at that start, so results with these ids are known to be for
    this export. It leaves them under 2**24, as some tools keep ids in float32.
    """
    if len(set(split.image_ids)) == len(split):
        return [int(text) if text.isdecimal() else text for text in split.image_ids]
    start = 1_000_000 + int(digest(split.stems), 16) % 14_000_000
    return list(range(start, start + len(split)))


def coco_category_ids(split: Split) -> list[int]:
    """A COCO source's own ids, or else numbers from 1."""
    return split.category_ids or list(range(1, len(split.classes) + 1))


def _write_yolo(split: Split, folder: Path) -> int:
    """Only the training boxes, clipped, since ultralytics drops an image that has a bad box."""
    if not split.labelled:  # empty label files would say that the images show no objects
        return 0
    rows = split.trainable
    image = split.image[rows]
    cxcywh = xyxy_to_xywh(split.clipped_xyxy[rows])
    cxcywh[:, :2] += cxcywh[:, 2:] / 2
    normalised = cxcywh / np.tile(split.sizes[image], 2)
    table = np.column_stack([split.label[rows], normalised]).tolist()
    labels = folder / "labels" / split.name
    labels.mkdir(parents=True)
    starts = offsets_from_ids(image, len(split))
    for index, stem in enumerate(split.stems):
        image_rows = table[starts[index] : starts[index + 1]]
        lines = ("{:.0f} {:.10f} {:.10f} {:.10f} {:.10f}\n".format(*row) for row in image_rows)
        (labels / f"{stem}.txt").write_text("".join(lines))
    return len(table)


def _write_data_yaml(dataset: Dataset, folder: Path) -> None:
    splits, notes = _splits_by_key(dataset.index), []
    if splits["train"] and not splits["val"]:
        splits["val"] = splits["train"]
        notes.append("val repeats the training images, as ultralytics cannot train without one.")
    if others := [key for key in splits if key not in ("train", "val", "test")]:
        notes.append(f"ultralytics reads {', '.join(others)} only when given as the value of test.")
    for note in notes:
        notice(f"data.yaml: {note}", "yellow")
    paths = {key: name and f"images/{name}" for key, name in splits.items()}
    data_yaml = paths | {"names": dict(enumerate(dataset.index.classes))}
    text = yaml.safe_dump(data_yaml, sort_keys=False, allow_unicode=True)
    comments = "".join(f"# {note}\n" for note in notes)
    (folder / "data.yaml").write_text(comments + text, encoding="utf-8")


def _splits_by_key(index: Index) -> dict[str, str | None]:
    """Each split under its role or else its name. Ultralytics needs train and val, if empty."""
    labelled = [name for name, entry in index.splits.items() if entry.labelled]
    train = "all" if labelled == ["all"] else index.train
    roles = {"train": train, "val": index.val}
    splits = {key: name if name in labelled else None for key, name in roles.items()}
    tests = [name for name in labelled if is_test(name) and name != index.val]
    if tests:
        splits["test"] = min(tests)
    for name in index.splits:
        if name not in splits.values():
            splits[f"{name}-split" if name in splits else name] = name
    return splits


def _write_coco(split: Split, folder: Path) -> int:
    image_ids, category_ids = coco_image_ids(split), coco_category_ids(split)
    rows = np.flatnonzero(split.kind <= Kind.IGNORED)
    images = [
        {"id": image_ids[index], "file_name": split.path(index).name, "width": w, "height": h}
        for index, (w, h) in enumerate(split.sizes.tolist())
    ]
    annotations: list[dict[str, object]] = []
    for row, xywh in zip(rows, split.boxes[rows].tolist(), strict=True):
        annotations.append(
            {
                "id": len(annotations) + 1,  # pycocotools never credits a match with id 0
                "image_id": image_ids[split.image[row]],
                "category_id": category_ids[split.label[row]],
                "bbox": xywh,
                "area": xywh[2] * xywh[3],
                "iscrowd": int(split.kind[row] == Kind.IGNORED),
            }
        )
    categories = [
        {"id": category_id, "name": name}
        for category_id, name in zip(category_ids, split.classes, strict=True)
    ]
    document = {
        "info": {"description": split.name},
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }
    if not split.labelled:  # as COCO publishes its own test splits
        del document["annotations"]
    prefix = "instances" if split.labelled else "image_info"
    (folder / "annotations").mkdir(exist_ok=True)
    (folder / "annotations" / f"{prefix}_{split.name}.json").write_text(json.dumps(document))
    return len(rows)


# Each writes one split's labels, and returns the number of annotations written.
_WRITERS: dict[ExportFormat, Callable[[Split, Path], int]] = {
    "yolo": _write_yolo,
    "coco": _write_coco,
}
