"""Writing a dataset's folder, and clearing out of it what nothing uses."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from repro.data.convert import Converted
from repro.data.dataset import ARRAYS, LISTS, Dataset
from repro.data.index import Index, SplitEntry
from repro.data.leaks import remember_training_images
from repro.data.split import Kind, Split
from repro.data.unpacked import remove_unused_copies, unpacked_copies
from repro.data.watch import CONVERTED, INDEX
from repro.errors import InputError
from repro.files import atomic_file, digest
from repro.schema import write_stored


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Be a dataset's only writer. However that ends, unused unpacked copies are then deleted."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        before, old_copies = stored(folder), unpacked_copies(folder)
        if (folder / INDEX).exists() and not (before or (folder / CONVERTED).is_dir()):
            raise InputError(
                f"{folder / INDEX} is not ours, and would be replaced. Choose another name for "
                "the dataset."
            )
        try:
            yield
        finally:
            if copies := unpacked_copies(folder):
                datasets = [stored(file.parent) for file in folder.parent.glob(f"*/{INDEX}")]
                if all(datasets):  # what a damaged index uses is not known
                    remove_unused_copies(
                        folder, list(filter(None, datasets)), before, copies - old_copies
                    )
            with suppress(OSError):  # unless a first attempt failed, it is not empty
                folder.rmdir()


def stored(folder: Path) -> Dataset | None:
    """The dataset in a folder, unless there is none or its index cannot be read."""
    with suppress(InputError, FileNotFoundError):
        return Dataset.read(folder)
    return None


def save(
    folder: Path, index: Index, converted: dict[str, Converted], reserved: Collection[Split] = ()
) -> Dataset:
    """Store splits beside those that `index` has. Images in `reserved` count as leaks too."""
    entries = {name: _entry(name, split) for name, split in converted.items()}
    first = next(iter(converted.values())).split
    about_classes = ("classes", "category_ids", "categories", "source_classes")
    index = index.model_copy(
        update={key: getattr(first, key) for key in about_classes}
        | {"splits": index.splits | entries, "workspace": str(folder.resolve().parents[1])}
    )
    dataset = Dataset(folder, index)
    for name, (split, *_) in converted.items():
        with atomic_file(dataset.labels_path(name)) as file:
            arrays = {key: getattr(split, key) for key in ARRAYS}
            arrays |= {key: np.array(getattr(split, key), str) for key in LISTS}
            np.savez(file, **arrays)
    dataset = dataset.with_leaks(reserved)
    if old := stored(folder):
        remember_training_images(old)
    write_stored(folder / INDEX, dataset.index)
    _remove_unused_splits(dataset)
    return dataset


def fingerprint(split: Split) -> str:
    """A hash of content alone: the same on any machine, however the label files were saved."""
    content = hashlib.sha256(bytes.fromhex("".join(split.checksums)))
    for column in (split.image, split.boxes, split.label, split.kind):
        content.update(column.astype("<f8").tobytes())
    return digest([split.classes, content.hexdigest()])


def _entry(name: str, converted: Converted) -> SplitEntry:
    split, source, stamped = converted
    if not len(split):
        raise InputError(f"the {name} split would have no images.")
    for path in (source.path, *stamped.watched, *stamped.searched):
        if path != (shown := path.encode(errors="replace").decode()):
            raise InputError(f"the name of {shown} is not UTF-8. Rename it.")
    return SplitEntry(
        source=source,
        **stamped._asdict(),
        fingerprint=fingerprint(split),
        images=len(split),
        objects=int((split.kind == Kind.OBJECT).sum()),
        labelled=split.labelled,
        regions=int((split.kind == Kind.REGION).sum()),
    )


def _remove_unused_splits(dataset: Dataset) -> None:
    splits = dataset.index.splits
    in_use = {dataset.labels_path(name) for name in splits}
    for file in set(dataset.folder.glob(f"{CONVERTED}/*-{'[0-9a-f]' * 12}.npz")) - in_use:
        file.unlink()
    fingerprints = tuple(entry.fingerprint for entry in splits.values())
    for cache in dataset.cache_folder.glob("*.rgb"):
        if not cache.name.startswith(fingerprints):
            with suppress(PermissionError):  # on Windows, while a run has it mapped
                cache.unlink()
