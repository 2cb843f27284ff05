"""Predictions as a text file for each image: VisDrone's result format, and YOLO's."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from repro.arrays import Array, offsets_from_ids
from repro.boxes import cxcywh_to_xywh
from repro.data.archives import checked_members
from repro.data.readers import visdrone, yolo_rows
from repro.data.readers.base import files_by_stem, walk_folders
from repro.data.rows import read_rows
from repro.data.split import Split
from repro.errors import InputError, first_few
from repro.files import atomic_file, atomic_folder
from repro.progress import notice
from repro.scoring.class_numbers import ClassNumbers
from repro.scoring.detections import Detections
from repro.scoring.numbering import Numbering, known_numberings

MAX_BYTES = 4 * 2**30


def read(
    path: Path, split: Split, layout: str | None, allow_missing: bool, numbering: str | None = None
) -> Detections:
    """Read a folder or zip. An empty file means no detections."""
    files = _files_by_image(path, split)
    layout = layout or _detect_format(files)
    if missing := [stem for index, stem in enumerate(split.stems) if index not in files]:
        problem = f"{path} has no file for {first_few(missing)}"
        # Ultralytics writes no file for an image in which it finds nothing.
        if layout == "visdrone" and not allow_missing:
            raise InputError(f"{problem}. Add empty files, or pass --allow-missing.")
        notice(f"{problem}: scored as having no detections.", "yellow")
    if layout == "visdrone":
        parse, numberings = _visdrone_rows, _visdrone_numberings(split, numbering)
    else:
        parse, numberings = _yolo_rows, known_numberings(split, numbering, base=0)
    known = [number for candidate in numberings for number in candidate.names]
    bounds = min(known), max(known)
    detections = Detections.from_rows(
        [
            parse(*files.get(index, (b"", "")), size, bounds)
            for index, size in enumerate(split.sizes)
        ]
    )
    numbers = ClassNumbers(
        detections, split, numberings, lambda row: files[detections.image[row]][1]
    )
    return replace(detections, label=numbers.labels(path, numbering))


def write_submission(detections: Detections, split: Split, out: Path) -> None:
    """Write VisDrone result files to a new folder or zip, sorted by score for its toolkit."""
    if out.suffix.lower() == ".zip":
        with atomic_file(out) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
            for name, text in _submission_files(detections, split):
                archive.writestr(name, text)
    else:
        with atomic_folder(out) as folder:
            for name, text in _submission_files(detections, split):
                (folder / name).write_text(text)


def _submission_files(detections: Detections, split: Split) -> Iterator[tuple[str, str]]:
    detections = detections.sorted_by_score()
    # The toolkit knows VisDrone's own categories, whichever of them `--classes` picked.
    order = split.source_classes if split.source_classes == visdrone.classes() else split.classes
    categories = np.array([order.index(name) + 1 for name in split.classes])
    rows = np.column_stack([detections.boxes, detections.score, categories[detections.label]])
    starts = offsets_from_ids(detections.image, len(split))
    for stem, index in split.index_by_stem.items():
        image_rows = rows[starts[index] : starts[index + 1]].tolist()
        lines = (
            "{:.3f},{:.3f},{:.3f},{:.3f},{:.8g},{:.0f},-1,-1\n".format(*row) for row in image_rows
        )
        yield f"{stem}.txt", "".join(lines)


def _files_by_image(path: Path, split: Split) -> dict[int, tuple[bytes, str]]:
    """Each file's content and path, by image index."""
    files: dict[int, tuple[bytes, str]] = {}
    unknown_files = []
    for origin, content in _text_files(path):
        stem = PureWindowsPath(origin).stem
        if (index := split.index_by_stem.get(stem)) is None:
            unknown_files.append(origin)
        elif index in files:
            raise InputError(f"{origin} and {files[index][1]} are for the same image.")
        else:
            files[index] = content, origin
    if unknown_files:
        raise InputError(
            f"the {split.name} split has no image for {first_few(unknown_files)}. Check "
            "--dataset and --split, or remove such files."
        )
    if not files:
        raise InputError(f"{path} holds no .txt files.")
    return files


def _text_files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        for folder, _ in walk_folders(path):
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


def _detect_format(files: dict[int, tuple[bytes, str]]) -> str:
    """Only YOLO rows are normalised: their second to fifth fields lie within about 0 to 1."""
    for content, origin in files.values():
        values = read_rows(content, origin, (5, 6, 8), visdrone.ROW_FORMAT).values
        if len(values):
            return "yolo" if values.shape[1] < 8 and values[:, 1:5].max() < 1.5 else "visdrone"
    return "visdrone"


def _visdrone_numberings(split: Split, order: str | None) -> list[Numbering]:
    """VisDrone's own has two more categories, which are not scored."""
    official = dict(enumerate(visdrone.classes(), 1))
    unscored = {visdrone.REGION_CATEGORY: "", visdrone.OTHERS_CATEGORY: ""}
    return [
        replace(numbering, names=official | unscored) if numbering.names == official else numbering
        for numbering in known_numberings(split, order, base=1)
    ]


def _visdrone_rows(content: bytes, origin: str, size: Array, bounds: tuple[int, int]) -> Array:
    rows = visdrone.parse(content, origin)
    return np.column_stack([rows.values[:, :5], rows.int_column(5, *bounds, "category")])


def _yolo_rows(content: bytes, origin: str, size: Array, bounds: tuple[int, int]) -> Array:
    rows = yolo_rows.parse_predictions(content, origin)
    xywh = cxcywh_to_xywh(rows.values[:, 1:5]) * np.tile(size, 2)
    detections = np.column_stack([xywh, rows.values[:, 5], rows.int_column(0, *bounds, "class")])
    return detections[np.argsort(-rows.values[:, 5], kind="stable")]  # the format is unsorted
