"""Datasets that the user defines: their own labelled images, or a subset of another dataset."""

from pathlib import Path

from repro.data.advice import add_command
from repro.data.archives import naming_the_zip, unpack_if_zip
from repro.data.dataset import Dataset
from repro.data.index import Draw, Holdout, Packed, Source
from repro.data.library import SMOKE, dataset_folder, open_dataset
from repro.data.manifest import manifests
from repro.data.readers.layouts import detect_layout, read_layout
from repro.data.refresh import save_own, save_subset
from repro.data.source_guard import hide_workspace
from repro.data.storage import stored, writing
from repro.errors import InputError
from repro.progress import notice


def add(
    home: Path,
    name: str,
    path: Path,
    layout: str | None = None,
    classes: list[str] | None = None,
    holdout: float | None = None,
    seed: int = 0,
) -> Dataset:
    """Convert labelled images. `holdout` is the fraction of training images to use as val."""
    folder = _custom_folder(home, name)
    if classes and len(set(classes)) < len(classes):
        raise InputError("--classes names a class twice.")
    held_out = None if holdout is None else Holdout(fraction=holdout, seed=seed)
    with writing(folder):
        replaced, packed = stored(folder), Packed.at(path)
        location = unpack_if_zip(path, folder)
        with naming_the_zip(folder / location, path):
            if layout:
                parsed = read_layout(folder / location, layout, classes)
            else:
                layout, parsed = detect_layout(folder / location, classes)
            source = Source(path=location, layout=layout, part="", classes=classes, packed=packed)
            dataset = save_own(folder, source, parsed, held_out)
    hide_workspace(home, folder / location)
    return _announce(replaced, dataset)


def subset(
    home: Path, name: str, parent_name: str, max_images: dict[str, int], seed: int = 0
) -> Dataset:
    """A seeded sample of another dataset, with `max_images` for each of `train` and `val`."""
    folder = _custom_folder(home, name)
    parent = open_dataset(home, parent_name, subsets=(name,))
    draws = {role: Draw(seed=seed, stop=count) for role, count in max_images.items()}
    with writing(folder):
        replaced = stored(folder)
        return _announce(replaced, save_subset(folder, parent, draws))


def _custom_folder(home: Path, name: str) -> Path:
    # Recipes take these names to mean the published data.
    if name.lower() in (*manifests(), SMOKE):
        raise InputError(
            f"the name {name} is taken. Choose another or, for a copy of a published dataset, "
            "use: repro data fetch NAME --from PATH"
        )
    return dataset_folder(home, name)


def _announce(replaced: Dataset | None, dataset: Dataset) -> Dataset:
    if replaced and replaced.index.fingerprints != dataset.index.fingerprints:
        notice(
            f"This replaces the earlier {dataset.name}, and any runs on that are now stale. "
            f"It was made by: {add_command(replaced)}",
            "yellow",
        )
    return dataset
