"""The datasets of a workspace: finding and opening them."""

from pathlib import Path
from shlex import quote
from zipfile import is_zipfile

from repro.data.advice import fetch_command
from repro.data.dataset import Dataset
from repro.data.index import Index, Packed, Source
from repro.data.manifest import Manifest, find_manifest, manifest_names
from repro.data.watch import INDEX, first_release_stamp, stamp
from repro.errors import InputError, unknown
from repro.files import NOT_DATA, atomic_folder, plain_name
from repro.progress import notice

SMOKE = "smoke"


class MissingDatasetError(InputError):
    """A published dataset has not been fetched yet."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        command = fetch_command(folder.name, manifest)
        super().__init__(f"{folder.name} is not in {folder.parent} yet. Get it with: {command}")
        self.manifest = manifest


class SourceGoneError(InputError):
    """A dataset's images are not where it read them."""


def dataset_folder(home: Path, name: str) -> Path:
    return home / "datasets" / plain_name(name, "dataset")


def dataset_names(home: Path) -> list[str]:
    """The datasets that are ready in a workspace."""
    return sorted(path.parent.name for path in (home / "datasets").glob(f"*/{INDEX}"))


def dataset_classes(home: Path, name: str) -> list[str]:
    """Of a dataset that is here, or that could be fetched. Otherwise none."""
    if name in dataset_names(home):
        return Dataset.read(dataset_folder(home, name)).index.classes
    return manifest.classes if (manifest := find_manifest(home, name)) else []


def dataset_val(home: Path, name: str) -> str:
    """The name of the split that it is scored on, as far as that is known here."""
    if name in dataset_names(home):
        return Dataset.read(dataset_folder(home, name)).default_split
    return manifest.val if (manifest := find_manifest(home, name)) else "val"


def open_dataset(home: Path, name: str, subsets: tuple[str, ...] = ()) -> Dataset:
    """Open a dataset, made again first if its source or its parent has changed.

    `subsets` are those that are being drawn from it.
    """
    if name.casefold() in map(str.casefold, subsets):  # one folder, on Windows and macOS
        raise InputError(f"{name} cannot be a subset of itself. Give the subset another name.")
    if name.lower().endswith((".yaml", ".yml")) or Path(name).name != name:
        raise InputError(
            f"{name} is a path, and a dataset goes by its name. Name it once, and then use that: "
            f"repro data add mine --from {quote(name)}"
        )
    folder = dataset_folder(home, name)
    if (folder / INDEX).is_file():
        dataset, parent = Dataset.read(folder), None
        if dataset.index.parent in dataset_names(home):
            parent = open_dataset(home, str(dataset.index.parent), (*subsets, name))
        if _is_current(dataset, parent):
            return dataset
        try:
            return _refresh(folder, parent)
        except (InputError, OSError) as error:
            if not _is_as_first_release_left_it(dataset):
                raise
            notice(f"Using {name} as repro 0.1.0 read it, since: {error}", "yellow")
            return dataset.with_leaks()
    if name == SMOKE:
        return _generate_smoke(folder)
    if manifest := find_manifest(home, name):
        raise MissingDatasetError(folder, manifest)
    problem = unknown("dataset", name, [*dataset_names(home), *manifest_names(home), SMOKE])
    raise InputError(f"{problem} Or add it with: repro data add {name} --from PATH")


def _is_current(dataset: Dataset, parent: Dataset | None) -> bool:
    splits = dataset.index.splits
    if not all(is_zipfile(dataset.labels_path(name)) for name in splits):
        return False
    if parent:
        return dataset.index.parent_digest == parent.digest
    if any(dataset.source(name) != entry.source for name, entry in splits.items()):
        return False
    # The splits of one source share a stamp, so it is taken once.
    for entry in {(entry.source.path, entry.stamp): entry for entry in splits.values()}.values():
        root, packed = dataset.folder / entry.source.path, entry.source.packed
        if packed and Packed.at(Path(packed.path)) not in (None, packed):
            return False
        if not root.exists() or stamp(root, entry.watched, entry.searched) != entry.stamp:
            return False
    return True


def _is_as_first_release_left_it(dataset: Dataset) -> bool:
    return not dataset.index.workspace and all(
        first_release_stamp(dataset.folder / entry.source.path, entry.watched) == entry.stamp
        for entry in dataset.index.splits.values()
    )


def _refresh(folder: Path, parent: Dataset | None) -> Dataset:
    from repro.data.refresh import read_again, save_subset  # the readers are slow to import
    from repro.data.storage import writing

    with writing(folder):
        old = Dataset.read(folder)
        if _is_current(old, parent):  # another process has seen to it
            return old
        if parent:
            draws = {role: entry.source.draws[-1] for role, entry in old.index.splits.items()}
            new = save_subset(folder, parent, draws)
        else:
            new = read_again(old)
    if new.index.fingerprints != old.index.fingerprints:
        cause = f"{parent.name if parent else 'its source'} has changed"
        if not old.index.workspace:
            cause += ", or repro 0.1.0 read it otherwise"
        notice(f"Made {new.name} again, since {cause}.", "yellow")
    return new


def _generate_smoke(folder: Path) -> Dataset:
    from repro.data.convert import convert
    from repro.data.scenes import SPLIT_SIZES, write_scenes
    from repro.data.storage import save, writing

    sources = {part: Source(path="scenes", layout="visdrone", part=part) for part in SPLIT_SIZES}
    with writing(folder):
        if not (folder / "scenes").is_dir():
            with atomic_folder(folder / "scenes") as draft:
                write_scenes(draft)
        (folder / NOT_DATA).touch()
        return save(folder, Index(origin="generated"), convert(folder, sources))
