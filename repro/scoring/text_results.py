"""Predictions as a text file for each image: VisDrone's result format, and YOLO's."""

import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from repro.arrays import Array, offsets_from_ids
from repro.boxes import cxcywh_to_xywh
from repro.data.archives import checked_members
from repro.data.readers import visdrone, yolo
from repro.data.readers.base import files_by_stem, folders
from repro.data.rows import read_rows
from repro.data.split import Split
from repro.errors import InputError, first_few
from repro.files import atomic_file, atomic_folder
from repro.progress import notice
from repro.scoring.detections import Detections

MAX_BYTES = 4 * 2**30


def read(path: Path, split: Split, layout: str | None, allow_missing: bool) -> Detections:
    """Read a folder or zip. An empty file means no detections."""
    files = _files_by_image(path, split)
    layout = layout or _recognise(files)
    if missing := [stem for index, stem in enumerate(split.stems) if index not in files]:
        absent = f"{path} has no file for {first_few(missing)}"
        # Ultralytics writes no file for an image in which it finds nothing.
        if layout == "visdrone" and not allow_missing:
            raise InputError(f"{absent}. Add empty files, or pass --allow-missing.")
        notice(f"{absent}: scored as having no detections.", "yellow")
    parse = _visdrone_rows if layout == "visdrone" else _yolo_rows
    return Detections.from_rows(
        [parse(*files.get(index, (b"", "")), split, index) for index in range(len(split))]
    )


def write_submission(detections: Detections, split: Split, out: Path) -> None:
    """Write VisDrone result files, best first as its cap needs, to a new folder or a zip."""
    if out.suffix.lower() == ".zip":
        with atomic_file(out) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
            for name, text in _submission(detections, split):
                archive.writestr(name, text)
    else:
        with atomic_folder(out) as folder:
            for name, text in _submission(detections, split):
                (folder / name).write_text(text)


def _submission(detections: Detections, split: Split) -> Iterator[tuple[str, str]]:
    found = detections.best_first()
    rows = np.column_stack([found.boxes, found.score, found.label + 1])
    starts = offsets_from_ids(found.image, len(split))
    for stem, index in split.index_by_stem.items():
        own = rows[starts[index] : starts[index + 1]].tolist()
        lines = ("{:.3f},{:.3f},{:.3f},{:.3f},{:.8g},{:.0f},-1,-1\n".format(*row) for row in own)
        yield f"{stem}.txt", "".join(lines)


def _files_by_image(path: Path, split: Split) -> dict[int, tuple[bytes, str]]:
    files: dict[int, tuple[bytes, str]] = {}
    strangers = []
    for origin, content in _text_files(path):
        stem = PureWindowsPath(origin).stem
        if (index := split.index_by_stem.get(stem)) is None:
            strangers.append(origin)
        elif index in files:
            raise InputError(f"{origin} and {files[index][1]} are for the same image.")
        else:
            files[index] = content, origin
    if strangers:
        raise InputError(
            f"the {split.name} split has no image for {first_few(strangers)}. Check --dataset and "
            "--split, or remove such files."
        )
    if not files:
        raise InputError(f"{path} holds no .txt files.")
    return files


def _text_files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        for folder, _ in folders(path):
            for file in files_by_stem(folder, [".txt"]).values():
                yield str(file), file.read_bytes()
        return
    try:
        with ZipFile(path) as archive:
            for member in checked_members(archive, MAX_BYTES):
                if member.filename.lower().endswith(".txt"):
                    yield f"{path}/{member.filename}", archive.read(member)
    except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"cannot read {path} as a zip: {error}. Give a folder or zip of .txt files, a .json "
            "file, or the id of a run."
        ) from None


def _recognise(files: dict[int, tuple[bytes, str]]) -> str:
    """Only YOLO's rows have their second to fifth fields all within about 0 to 1."""
    for content, origin in files.values():
        values = read_rows(content, origin, (5, 6, 8), visdrone.FORM).values
        if len(values):
            return "yolo" if values.shape[1] < 8 and values[:, 1:5].max() < 1.5 else "visdrone"
    return "visdrone"


def _visdrone_rows(content: bytes, origin: str, split: Split, index: int) -> Array:
    rows, classes = visdrone.parse(content, origin), len(split.classes)
    # VisDrone's own 0 (region) and 11 (others) are not scored; other data has no such categories.
    spare = int(split.classes == visdrone.classes())
    category = rows.whole_numbers(5, 1 - spare, classes + spare, "category")
    return np.column_stack([rows.values[:, :5], np.where(category > classes, 0, category) - 1])


def _yolo_rows(content: bytes, origin: str, split: Split, index: int) -> Array:
    rows = yolo.parse(content, origin, confidences=True)
    label = rows.whole_numbers(0, 0, len(split.classes) - 1, "class")
    boxes = cxcywh_to_xywh(rows.values[:, 1:5]) * np.tile(split.sizes[index], 2)
    found = np.column_stack([boxes, rows.values[:, 5], label])
    return found[np.argsort(-rows.values[:, 5], kind="stable")]  # the format promises no order
