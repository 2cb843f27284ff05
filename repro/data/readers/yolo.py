"""Ultralytics' layout: a `data.yaml` that names the classes and the images of each split."""

import os
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np
from pydantic import BaseModel

from repro.boxes import cxcywh_to_xywh
from repro.data.readers.base import (
    IMAGE_SUFFIXES,
    ParsedSource,
    Sample,
    files_by_stem,
    images_under,
    walk_folders,
)
from repro.data.rows import Rows, read_rows
from repro.data.split import Kind
from repro.errors import InputError, first_few
from repro.files import decode
from repro.schema import read_yaml

_TOLERANCE = 0.01  # how far outside 0 to 1 a coordinate may lie, as in ultralytics


class _DataYaml(BaseModel):
    """The keys of `data.yaml` that we read. Other tools add many more."""

    names: dict[int, str] | list[str]
    path: str | None = None
    train: str | list[str] | None = None
    val: str | list[str] | None = None
    valid: str | list[str] | None = None
    test: str | list[str] | None = None


def read(root: Path) -> ParsedSource:
    """Read a `data.yaml`, or the one that a folder holds."""
    file = _find_data_yaml(root)
    if file is None:
        return ParsedSource([])
    data_yaml = read_yaml(file, _DataYaml)
    names = data_yaml.names
    if isinstance(names, dict) and sorted(names) != list(range(len(names))):
        raise InputError(f"{file}: the names must be numbered from 0, with no gaps.")
    parsed = ParsedSource([names[index] for index in range(len(names))], normalised=True)
    parsed.watch.files(file)
    parts = {
        "train": data_yaml.train,
        "val": data_yaml.val or data_yaml.valid,
        "test": data_yaml.test,
    }
    for split, entries in parts.items():
        images: list[Path] = []
        if isinstance(entries, str):
            entries = [entries]
        for entry in entries or []:
            if location := _locate(entry, file, data_yaml.path):
                parsed.watch.files(location)
                if location.is_dir():
                    images += images_under(location)
                else:
                    images += _listed_images(location, file)
            elif split == "test":  # often declared, and not downloaded
                parsed.notes.append(f"Skipped the test split: there is no {entry}.")
            else:
                raise InputError(f"{file}: cannot find {entry}, the images of {split}.")
        parsed.add(split, _samples(split, images, parsed))
    return parsed


def parse(content: bytes, origin: object, with_confidence: bool = False) -> Rows:
    """The rows of a label file or, with a confidence on each, of a prediction file."""
    fields = ["class", "centre-x", "centre-y", "width", "height"]
    if with_confidence:
        fields.append("confidence")
    rows = read_rows(content, origin, (len(fields),), " ".join(fields))
    rows.require_boxes(rows.values[:, 1:5])
    rows.require(
        (abs(rows.values[:, 1:5] - 0.5) <= 0.5 + _TOLERANCE).all(axis=1),
        "YOLO coordinates must be normalised by the image's size, from 0 to 1.",
    )
    return rows


def _find_data_yaml(root: Path) -> Path | None:
    if root.is_file():
        return root if root.suffix.lower() in (".yaml", ".yml") else None
    for folder, _ in walk_folders(root):
        files = files_by_stem(folder, [".yaml", ".yml"]).values()
        candidates = sorted(file for file in files if b"names" in file.read_bytes())
        if len(candidates) > 1:
            raise InputError(
                f"found several dataset YAML files. Pass one with --from: {first_few(candidates)}."
            )
        if candidates:
            return candidates[0]
    return None


def _locate(entry: str, file: Path, base: str | None) -> Path | None:
    """Find a path of a dataset that may have moved since its `data.yaml` was written."""
    parts = PureWindowsPath(entry).parts
    written = PurePath(entry.replace("\\", "/"))
    # A copy's own files come before those of the original, which `path` may still name.
    candidates = [file.parent.joinpath(*(part for part in parts if part != ".."))]
    candidates += [file.parent / (base or "") / written, file.parent / written]
    candidates += [file.parent.joinpath(*parts[start:]) for start in range(1, len(parts) - 1)]
    return next((Path(os.path.normpath(path)) for path in candidates if path.exists()), None)


def _listed_images(listing: Path, file: Path) -> list[Path]:
    images = []
    for number, line in enumerate(decode(listing.read_bytes(), listing).splitlines(), 1):
        if entry := line.strip():
            image = _locate(entry, listing, None) or _locate(entry, file, None)
            if image is None or image.suffix.lower() not in IMAGE_SUFFIXES:
                raise InputError(f"{listing}, line {number}: there is no image '{entry}'.")
            images.append(image)
    return images


def _samples(split: str, images: list[Path], parsed: ParsedSource) -> list[Sample]:
    """As in ultralytics, an image with no label file is a background image."""
    labels: dict[Path, dict[str, Path]] = {}
    for folder in {image.parent for image in images}:
        label_folder = _label_folder(folder)
        labels[folder] = files_by_stem(label_folder, [".txt"])
        parsed.watch.files(folder, label_folder)
        known_stems = files_by_stem(folder, IMAGE_SUFFIXES).keys() | {"classes"}  # classes.txt
        unused = [path for stem, path in labels[folder].items() if stem not in known_stems]
        parsed.note_skipped(unused, "label files with no image")
    files = [labels[image.parent].get(image.stem) for image in images]
    if images and not any(files):
        if split != "test":
            raise InputError(f"found no label files for the images in {images[0].parent}.")
        parsed.notes.append("Skipped the test split: it has no labels.")
        return []
    if unlabelled := [image.name for image, file in zip(images, files, strict=True) if not file]:
        parsed.notes.append(
            f"Images with no label file count as background: {first_few(unlabelled)}."
        )
    samples = []
    for image, file in zip(images, files, strict=True):
        rows = parse(file.read_bytes() if file else b"", file)
        label = rows.int_column(0, 0, len(parsed.classes) - 1, "class")
        xywh = cxcywh_to_xywh(rows.values[:, 1:])
        samples.append(Sample(image, xywh, label, np.full(len(label), Kind.OBJECT)))
    return samples


def _label_folder(images: Path) -> Path:
    """The same path with `labels` for its last `images`, or else the images' own folder."""
    for folder in (images, *images.parents):
        if folder.name.lower() == "images":
            _, siblings = next(walk_folders(folder.parent, depth=0))
            labels = siblings.get("labels", folder) / images.relative_to(folder)
            return labels if labels.is_dir() else images
    return images
