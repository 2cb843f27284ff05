"""Converting a reader's samples to splits."""

import os
import posixpath
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from repro.data.holdout import drawn
from repro.data.images import ImageInfo, read_image_info, thread_map
from repro.data.images.stretch import STRETCH_RULE
from repro.data.index import Source
from repro.data.manifest import Manifest
from repro.data.readers.base import ParsedSource, Sample
from repro.data.readers.layouts import read_layout
from repro.data.split import Kind, Split
from repro.data.watch import Stamped
from repro.errors import InputError, first_few, unknown
from repro.files import relative_path
from repro.progress import counted, notice, track


class Converted(NamedTuple):
    """A split that is yet to be stored. It gets its fingerprint then."""

    split: Split
    source: Source
    stamped: Stamped


def convert(
    folder: Path,
    sources: dict[str, Source],
    already_parsed: dict[str, ParsedSource] | None = None,
    known_classes: Collection[str] = (),
) -> dict[str, Converted]:
    """Read splits from their sources. On a re-read, `known_classes` are the dataset's so far."""
    parsed_by_path = dict(already_parsed or {})
    for source in sources.values():
        if source.path not in parsed_by_path:
            root = folder / source.path
            parsed_by_path[source.path] = read_layout(root, source.layout, source.classes)
    notes = [note for parsed in parsed_by_path.values() for note in parsed.notes]
    for note in dict.fromkeys(notes):
        notice(note, "yellow")

    converted = {}
    image_infos: dict[Path, ImageInfo] = {}  # splits can share images, as trainval and val do
    for name, source in sources.items():
        parsed, root = parsed_by_path[source.path], folder / source.path
        if source.part not in parsed.splits:
            raise InputError(f"{root}: {unknown('split', source.part, parsed.splits)}")
        unread = [
            sample.image for sample in parsed.splits[source.part] if sample.image not in image_infos
        ]
        pending = track(thread_map(read_image_info, unread), f"Reading {name}", len(unread))
        image_infos.update(zip(unread, pending, strict=True))
        split = _split(parsed, source, root, image_infos, known_classes)
        for draw in source.draws:
            split = drawn(split, draw)
        converted[name] = Converted(split, source, parsed.watch.relative_to(root))
    if stretched := sum(info.stretched for info in image_infos.values()):
        notice(
            f"Found {counted(stretched, 'image')} of over 8 bits a channel. {STRETCH_RULE}",
            "yellow",
        )
    return converted


def _split(
    parsed: ParsedSource,
    source: Source,
    root: Path,
    image_infos: dict[Path, ImageInfo],
    known_classes: Collection[str],
) -> Split:
    manifest = source.published
    names = _class_names(parsed, source, manifest)
    in_order = list(dict.fromkeys(names)) if parsed.classes_ordered else sorted(set(names))
    # A grouping category that a stored dataset has as a class stays: its runs detect it.
    groups = set(parsed.groups).difference(known_classes)
    classes = source.classes or [name for name in in_order if name not in groups]
    if not parsed.classes_ordered:  # the only order that a detector can have had is the dataset's
        in_order = list(dict.fromkeys([*classes, *in_order]))
    # A class that was not picked maps to -1, and the extra entry maps the index -1 to itself.
    class_map = np.array([*(classes.index(name) if name in classes else -1 for name in names), -1])
    samples = sorted(parsed.splits[source.part], key=_by_name)
    infos = [image_infos[sample.image] for sample in samples]
    _check_stated_sizes(samples, infos, strict=not manifest or bool(source.own_manifest))

    sizes = np.array([(info.width, info.height) for info in infos], np.int64)
    image = np.repeat(np.arange(len(samples)), [len(sample.label) for sample in samples])
    boxes = np.concatenate([sample.boxes for sample in samples])
    if parsed.normalised:
        boxes = (boxes * np.tile(sizes[image], 2)).round(4)
    label = class_map[np.concatenate([sample.label for sample in samples])]
    kind = np.concatenate([sample.kind for sample in samples]).astype(np.int8)
    kind[(label < 0) & (kind != Kind.REGION)] = Kind.OTHER
    categories = dict(zip(parsed.category_ids or [], names, strict=False))
    if categories:  # a manifest may list a class that the source has no category for
        absent = [name for name in classes if name not in categories.values()]
        categories |= dict(enumerate(absent, max(categories) + 1))
    ids_by_name = {name: category_id for category_id, name in reversed(categories.items())}
    return Split(
        name=source.part,
        classes=classes,
        fingerprint="",
        root=root,
        files=_relative_paths([sample.image for sample in samples], root),
        sizes=sizes,
        image=image,
        boxes=boxes + 0.0,  # so that -0.0 and 0.0 have one fingerprint
        label=label,
        kind=kind,
        checksums=[info.checksum.hex() for info in infos],
        image_ids=[sample.id for sample in samples if sample.id],
        category_ids=[ids_by_name[name] for name in classes] if categories else None,
        categories=categories,
        source_classes=[name for name in in_order if name not in parsed.groups],
        labelled=source.part not in parsed.unlabelled,
    )


def _by_name(sample: Sample) -> tuple[str, Path]:
    return sample.image.stem, sample.image


def _relative_paths(paths: list[Path], root: Path) -> list[str]:
    """`relpath` is slow, so it is called once for each folder."""
    parts = [os.path.split(path) for path in paths]
    folders = {folder: relative_path(folder, root) for folder in {part[0] for part in parts}}
    return [posixpath.normpath(f"{folders[folder]}/{name}") for folder, name in parts]


def _class_names(parsed: ParsedSource, source: Source, manifest: Manifest | None) -> list[str]:
    """The name of each of the reader's class indices."""
    if manifest is None:
        if missing := [name for name in source.classes or [] if name not in parsed.classes]:
            raise InputError(f"--classes: {unknown('class', missing[0], parsed.classes)}")
        return parsed.classes
    names = [manifest.rename.get(name, name) for name in parsed.classes]
    known = [*manifest.classes, *manifest.leave_out, *parsed.groups]
    if unknown_names := [name for name in names if name not in known]:
        problem = unknown("class", unknown_names[0], manifest.classes)
        if source.own_manifest:
            problem += " Or put it under the manifest's `classes`, `rename` or `leave_out`."
        raise InputError(f"{source.path} is not {manifest.title}: {problem}")
    return names


def _check_stated_sizes(samples: list[Sample], image_infos: list[ImageInfo], strict: bool) -> None:
    """Labels drawn on a larger, smaller or unrotated copy of an image do not fit it."""
    mismatches = [
        f"{sample.image} is {info.width}×{info.height} when upright, and its labels say "
        f"{sample.stated_size[0]}×{sample.stated_size[1]}"
        for sample, info in zip(samples, image_infos, strict=True)
        if sample.stated_size and sample.stated_size != (info.width, info.height)
    ]
    if mismatches and strict:
        raise InputError(
            f"{first_few(mismatches, 1)}. If the image was resized or rotated after labelling, "
            "restore it. If the boxes do fit it, correct the size in the labels."
        )
    if mismatches:
        notice(f"Sizes are taken from the images: {first_few(mismatches, 1)}.", "yellow")
