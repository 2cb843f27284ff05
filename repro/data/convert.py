"""From a reader's samples to a converted dataset, and noticing when the source has changed."""

import hashlib
import os
from pathlib import Path

import numpy as np
from filelock import FileLock

from repro.arrays import Array
from repro.data.dataset import INDEX, Dataset, Draw, Index, Source, SplitEntry, labels_path, stamp
from repro.data.images import Measurement, in_threads, measure
from repro.data.manifest import Manifest, manifests
from repro.data.readers.base import Reading, Sample
from repro.data.readers.layouts import read_layout
from repro.data.split import Kind
from repro.errors import InputError, first_few, unknown
from repro.files import atomic_file, digest
from repro.progress import notice, track
from repro.schema import write_stored


def convert(
    folder: Path,
    index: Index,
    sources: dict[str, Source],
    already_read: dict[str, Reading] | None = None,
) -> Dataset:
    """Convert splits from their sources, and add them to those that `index` has."""
    readings = dict(already_read or {})
    for source in sources.values():
        if source.path not in readings:
            readings[source.path] = read_layout(folder / source.path, source.layout)
    for note in dict.fromkeys(note for reading in readings.values() for note in reading.notes):
        notice(note, "yellow")

    arrays, entries = {}, {}
    for name, source in sources.items():
        reading, root = readings[source.path], folder / source.path
        if source.part not in reading.splits:
            raise InputError(f"{root}: {unknown('split', source.part, reading.splits)}")
        manifest = manifests()[source.manifest] if source.manifest else None
        classes, relabel = _classes(reading, source, manifest)
        samples = sorted(_drawn(reading.splits[source.part], source.draws), key=_by_name)
        if not samples:
            raise InputError(f"the {name} split would have no images.")
        measured = in_threads(measure, [sample.image for sample in samples])
        measurements = list(track(measured, f"Reading {name}", len(samples)))
        _check_sizes(samples, measurements, strict=manifest is None)
        arrays[name] = _arrays(samples, measurements, root, relabel, reading.relative)
        watched = sorted(os.path.relpath(path, root) for path in reading.watched)
        entries[name] = SplitEntry(
            source=source,
            watched=watched,
            stamp=stamp(root, watched),
            fingerprint=_fingerprint(classes, arrays[name], measurements),
            images=len(samples),
            objects=int((arrays[name]["kind"] == Kind.OBJECT).sum()),
        )
        ids = reading.category_ids
        index = index.model_copy(
            update={
                "classes": classes,
                "category_ids": ids and [ids[reading.classes.index(name)] for name in classes],
                "splits": index.splits | entries,
            }
        )
    return _save(Dataset(folder, index), arrays)


def _by_name(sample: Sample) -> tuple[str, Path]:
    return sample.image.stem, sample.image


def _drawn(samples: list[Sample], draws: list[Draw]) -> list[Sample]:
    """Shuffling by a hash of the name gives the same draw on every machine and release."""
    for draw in draws:
        order = np.argsort([digest([draw.seed, sample.image.stem]) for sample in samples])
        samples = [samples[index] for index in order[draw.start : draw.stop]]
    return samples


def _classes(
    reading: Reading, source: Source, manifest: Manifest | None
) -> tuple[list[str], Array]:
    """The dataset's classes, and the new label of each of the source's (-1 if not picked)."""
    found = reading.classes
    if manifest:
        found = [manifest.rename.get(name, name) for name in found]
        if strays := [name for name in found if name not in manifest.classes]:
            problem = unknown("class", strays[0], manifest.classes)
            raise InputError(f"{source.path} is not {manifest.title}: {problem}")
    elif missing := [name for name in source.classes or [] if name not in found]:
        raise InputError(f"--classes: {unknown('class', missing[0], found)}")
    classes = source.classes or list(dict.fromkeys(found if reading.numbered else sorted(found)))
    labels = [classes.index(name) if name in classes else -1 for name in found]
    return classes, np.array([*labels, -1])  # the last is for the label -1


def _check_sizes(samples: list[Sample], measurements: list[Measurement], strict: bool) -> None:
    """Labels drawn on a larger, smaller or unrotated copy of an image do not fit it."""
    misfits = [
        f"{sample.image} is {found.width}×{found.height} when upright, and its labels say "
        f"{sample.stated_size[0]}×{sample.stated_size[1]}"
        for sample, found in zip(samples, measurements, strict=True)
        if sample.stated_size and sample.stated_size != found[:2]
    ]
    if misfits and strict:
        raise InputError(
            f"{first_few(misfits, 1)}. If the image was resized or rotated after labelling, "
            "restore it. If the boxes do fit it, correct the size in the labels."
        )
    if misfits:
        notice(f"Sizes are taken from the images: {first_few(misfits, 1)}.", "yellow")


def _arrays(
    samples: list[Sample],
    measurements: list[Measurement],
    root: Path,
    relabel: Array,
    relative: bool,
) -> dict[str, Array]:
    sizes = np.array([found[:2] for found in measurements], np.int64)
    image = np.repeat(np.arange(len(samples)), [len(sample.label) for sample in samples])
    boxes = np.concatenate([sample.boxes for sample in samples])
    if relative:
        boxes = (boxes * np.tile(sizes[image], 2)).round(4)
    label = relabel[np.concatenate([sample.label for sample in samples])]
    kind = np.concatenate([sample.kind for sample in samples]).astype(np.int8)
    kind[(label < 0) & (kind != Kind.REGION)] = Kind.OTHER
    return {
        "files": np.array([os.path.relpath(sample.image, root) for sample in samples]),
        "checksums": np.array([found.checksum.hex() for found in measurements]),
        "image_ids": np.array([sample.id for sample in samples if sample.id], np.str_),
        "sizes": sizes,
        "image": image,
        "boxes": boxes + 0.0,  # so that -0.0 and 0.0 have one fingerprint
        "label": label,
        "kind": kind,
    }


def _fingerprint(
    classes: list[str], arrays: dict[str, Array], measurements: list[Measurement]
) -> str:
    """Of content alone: the same on any machine, and however the label files were saved."""
    content = hashlib.sha256(b"".join(found.checksum for found in measurements))
    for key in ("image", "boxes", "label", "kind"):
        content.update(arrays[key].astype("<f8").tobytes())
    return digest([classes, content.hexdigest()])


def _save(dataset: Dataset, arrays: dict[str, dict[str, Array]]) -> Dataset:
    """Write the new splits and then the index, and drop what no split refers to any more."""
    folder, splits = dataset.folder, dataset.index.splits
    paths = {name: labels_path(folder, entry.fingerprint, name) for name, entry in splits.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        before = Dataset.read(folder).index.splits if (folder / INDEX).is_file() else {}
        for name, columns in arrays.items():
            with atomic_file(paths[name]) as file:
                np.savez(file, allow_pickle=False, **columns)
        write_stored(folder / INDEX, dataset.index)
        current = {entry.fingerprint for entry in splits.values()}
        for name, entry in before.items():
            if entry.fingerprint not in current:
                labels_path(folder, entry.fingerprint, name).unlink(missing_ok=True)
                for cache in dataset.cache_folder.glob(f"{entry.fingerprint}-*.rgb"):
                    cache.unlink()
    return dataset
