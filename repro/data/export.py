"""Writing a dataset for other tools. Neither format can hold ignored regions."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import yaml

from repro.arrays import offsets_from_ids
from repro.boxes import xyxy_to_xywh
from repro.data.dataset import Dataset
from repro.data.split import Kind, Split
from repro.files import atomic_folder, require_space
from repro.progress import counted, notice, track


def export(dataset: Dataset, layout: str, out: Path) -> None:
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
                    f"{split.name}: left out {counted(left_out, 'row')} that {layout} cannot hold."
                )
        if layout == "yolo":
            _write_description(dataset, folder)


def coco_image_ids(split: Split) -> list[int | str]:
    """A COCO source's own ids, or else numbers from 1 in order of name."""
    own: list[int | str] = [int(text) if text.isdecimal() else text for text in split.image_ids]
    return own or [*range(1, len(split) + 1)]


def coco_category_ids(split: Split) -> list[int]:
    """A COCO source's own ids, or else numbers from 1."""
    return split.category_ids or list(range(1, len(split.classes) + 1))


def _write_yolo(split: Split, folder: Path) -> int:
    """Only the rows that training uses, clipped, since ultralytics drops an image for a bad one."""
    rows = split.trainable
    image, boxes = split.image[rows], xyxy_to_xywh(split.clipped[rows])
    boxes[:, :2] += boxes[:, 2:] / 2
    table = np.column_stack([split.label[rows], boxes / np.tile(split.sizes[image], 2)]).tolist()
    labels = folder / "labels" / split.name
    labels.mkdir(parents=True)
    starts = offsets_from_ids(image, len(split))
    for index, stem in enumerate(split.stems):
        own = table[starts[index] : starts[index + 1]]
        lines = ("{:.0f} {:.10f} {:.10f} {:.10f} {:.10f}\n".format(*row) for row in own)
        (labels / f"{stem}.txt").write_text("".join(lines))
    return len(table)


def _write_description(dataset: Dataset, folder: Path) -> None:
    index = dataset.index
    test = next((name for name in index.splits if name.startswith("test")), "")
    roles = {"train": index.train, "val": index.val, "test": test if test != index.val else ""}
    paths = {role: f"images/{name}" for role, name in roles.items() if name in index.splits}
    # Ultralytics insists on both keys, even to validate alone.
    only = next(iter(paths.values()), f"images/{next(iter(index.splits))}")
    description = {"train": only, "val": only} | paths | {"names": dict(enumerate(index.classes))}
    text = yaml.safe_dump(description, sort_keys=False, allow_unicode=True)
    (folder / "data.yaml").write_text(text, encoding="utf-8")


def _write_coco(split: Split, folder: Path) -> int:
    image_ids, category_ids = coco_image_ids(split), coco_category_ids(split)
    rows = np.flatnonzero(split.kind <= Kind.IGNORED)
    document = {
        "info": {"description": split.name},
        "images": [
            {"id": image_ids[index], "file_name": split.path(index).name, "width": w, "height": h}
            for index, (w, h) in enumerate(split.sizes.tolist())
        ],
        "annotations": [
            {
                "id": number,  # from 1, because pycocotools never credits a match with id 0
                "image_id": image_ids[split.image[row]],
                "category_id": category_ids[split.label[row]],
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": int(split.kind[row] == Kind.IGNORED),
            }
            for number, (row, box) in enumerate(
                zip(rows, split.boxes[rows].tolist(), strict=True), 1
            )
        ],
        "categories": [
            {"id": number, "name": name}
            for number, name in zip(category_ids, split.classes, strict=True)
        ],
    }
    (folder / "annotations").mkdir(exist_ok=True)
    (folder / "annotations" / f"instances_{split.name}.json").write_text(json.dumps(document))
    return len(rows)


_WRITERS: dict[str, Callable[[Split, Path], int]] = {"yolo": _write_yolo, "coco": _write_coco}
