"""Converting a reader's samples to the arrays and index that the workspace stores."""

import hashlib
import os
from pathlib import Path

import numpy as np
from filelock import FileLock

from repro.arrays import Array
from repro.data.dataset import Dataset, Draw, Index, Source, SplitEntry, labels_path
from repro.data.images import ImageInfo, read_image_info, thread_map
from repro.data.manifest import Manifest, manifests
from repro.data.readers.base import ParsedSource, Sample
from repro.data.readers.layouts import read_layout
from repro.data.split import Kind
from repro.data.watch import INDEX
from repro.errors import InputError, first_few, unknown
from repro.files import atomic_file, digest
from repro.progress import notice, track
from repro.schema import write_stored


def convert(
    folder: Path,
    index: Index,
    sources: dict[str, Source],
    already_parsed: dict[str, ParsedSource] | None = None,
) -> Dataset:
    """Convert splits from their sources, and add them to those that `index` has."""
    parsed_by_path = dict(already_parsed or {})
    for source in sources.values():
        if source.path not in parsed_by_path:
            parsed_by_path[source.path] = read_layout(
                folder / source.path, source.layout, source.classes
            )
    notes = [note for parsed in parsed_by_path.values() for note in parsed.notes]
    for note in dict.fromkeys(notes):
        notice(note, "yellow")

    arrays, entries = {}, {}
    for name, source in sources.items():
        parsed, root = parsed_by_path[source.path], folder / source.path
        if source.part not in parsed.splits:
            raise InputError(f"{root}: {unknown('split', source.part, parsed.splits)}")
        manifest = manifests()[source.manifest] if source.manifest else None
        classes, class_map = _map_classes(parsed, source, manifest)
        samples = sorted(_apply_draws(parsed.splits[source.part], source.draws), key=_by_name)
        if not samples:
            raise InputError(f"the {name} split would have no images.")
        pending_infos = thread_map(read_image_info, [sample.image for sample in samples])
        image_infos = list(track(pending_infos, f"Reading {name}", len(samples)))
        _check_stated_sizes(samples, image_infos, strict=manifest is None)
        arrays[name] = _split_arrays(samples, image_infos, root, class_map, parsed.normalised)
        watched, searched, stamp = parsed.watch.relative_to(root)
        entries[name] = SplitEntry(
            source=source,
            watched=watched,
            searched=searched,
            stamp=stamp,
            fingerprint=_fingerprint(classes, arrays[name], image_infos),
            images=len(samples),
            objects=int((arrays[name]["kind"] == Kind.OBJECT).sum()),
            labelled=source.part not in parsed.unlabelled,
        )
        category_ids = parsed.category_ids
        if category_ids:
            category_ids = [category_ids[parsed.classes.index(picked)] for picked in classes]
        index = index.model_copy(
            update={
                "classes": classes,
                "category_ids": category_ids,
                "categories": dict(zip(parsed.category_ids or [], parsed.classes, strict=False)),
                "source_classes": [name for name in parsed.classes if name not in parsed.groups],
                "splits": index.splits | entries,
            }
        )
    return _save(Dataset(folder, index), arrays)


def _by_name(sample: Sample) -> tuple[str, Path]:
    return sample.image.stem, sample.image


def _apply_draws(samples: list[Sample], draws: list[Draw]) -> list[Sample]:
    """Shuffle and slice. The order is by a hash of seed and name, so the same on every machine."""
    for draw in draws:
        order = np.argsort([digest([draw.seed, sample.image.stem]) for sample in samples])
        samples = [samples[index] for index in order[draw.start : draw.stop]]
    return samples


def _map_classes(
    parsed: ParsedSource, source: Source, manifest: Manifest | None
) -> tuple[list[str], Array]:
    """The dataset's class names, and a map from the source's class indices to the dataset's.

    A class that was not picked maps to -1.
    """
    source_names = parsed.classes
    if manifest:
        source_names = [manifest.rename.get(name, name) for name in source_names]
        if unknown_names := [name for name in source_names if name not in manifest.classes]:
            problem = unknown("class", unknown_names[0], manifest.classes)
            raise InputError(f"{source.path} is not {manifest.title}: {problem}")
    elif missing := [name for name in source.classes or [] if name not in source_names]:
        raise InputError(f"--classes: {unknown('class', missing[0], source_names)}")
    if source.classes:
        classes = source.classes
    elif parsed.classes_ordered:
        classes = [name for name in dict.fromkeys(source_names) if name not in parsed.groups]
    else:
        classes = sorted(set(source_names))
    class_map = [classes.index(name) if name in classes else -1 for name in source_names]
    return classes, np.array([*class_map, -1])  # the extra entry maps the index -1 to itself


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


def _split_arrays(
    samples: list[Sample],
    image_infos: list[ImageInfo],
    root: Path,
    class_map: Array,
    normalised: bool,
) -> dict[str, Array]:
    sizes = np.array([(info.width, info.height) for info in image_infos], np.int64)
    image = np.repeat(np.arange(len(samples)), [len(sample.label) for sample in samples])
    boxes = np.concatenate([sample.boxes for sample in samples])
    if normalised:
        boxes = (boxes * np.tile(sizes[image], 2)).round(4)
    label = class_map[np.concatenate([sample.label for sample in samples])]
    kind = np.concatenate([sample.kind for sample in samples]).astype(np.int8)
    kind[(label < 0) & (kind != Kind.REGION)] = Kind.OTHER
    return {
        "files": np.array([os.path.relpath(sample.image, root) for sample in samples]),
        "checksums": np.array([info.checksum.hex() for info in image_infos]),
        "image_ids": np.array([sample.id for sample in samples if sample.id], np.str_),
        "sizes": sizes,
        "image": image,
        "boxes": boxes + 0.0,  # so that -0.0 and 0.0 have one fingerprint
        "label": label,
        "kind": kind,
    }


def _fingerprint(classes: list[str], arrays: dict[str, Array], image_infos: list[ImageInfo]) -> str:
    """A hash of content alone: the same on any machine, however the label files were saved."""
    content = hashlib.sha256(b"".join(info.checksum for info in image_infos))
    for key in ("image", "boxes", "label", "kind"):
        content.update(arrays[key].astype("<f8").tobytes())
    return digest([classes, content.hexdigest()])


def _save(dataset: Dataset, arrays: dict[str, dict[str, Array]]) -> Dataset:
    """Write the new splits and then the index, and drop what no split refers to any more."""
    folder, splits = dataset.folder, dataset.index.splits
    paths = {name: labels_path(folder, entry.fingerprint, name) for name, entry in splits.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        old_splits = Dataset.read(folder).index.splits if (folder / INDEX).is_file() else {}
        for name, columns in arrays.items():
            with atomic_file(paths[name]) as file:
                np.savez(file, allow_pickle=False, **columns)
        write_stored(folder / INDEX, dataset.index)
        fingerprints = {entry.fingerprint for entry in splits.values()}
        for name, entry in old_splits.items():
            if entry.fingerprint not in fingerprints:
                labels_path(folder, entry.fingerprint, name).unlink(missing_ok=True)
                for cache in dataset.cache_folder.glob(f"{entry.fingerprint}-*.rgb"):
                    cache.unlink()
    return dataset
