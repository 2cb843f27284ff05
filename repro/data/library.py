"""The datasets of a workspace: finding and opening them."""

from itertools import product
from pathlib import Path

from filelock import FileLock

from repro.data.archives import unpack_if_zip
from repro.data.dataset import Dataset, Index, Packed, Source, SplitEntry, labels_path
from repro.data.manifest import manifests
from repro.data.watch import INDEX, stamp
from repro.errors import InputError, unknown
from repro.files import atomic_folder, plain_name
from repro.progress import notice

SMOKE = "smoke"


class MissingDatasetError(InputError):
    """A published dataset has not been fetched yet."""


def dataset_folder(home: Path, name: str) -> Path:
    return home / "datasets" / plain_name(name, "dataset")


def dataset_names(home: Path) -> list[str]:
    """The datasets that are ready in a workspace."""
    return sorted(path.parent.name for path in (home / "datasets").glob(f"*/{INDEX}"))


def open_dataset(home: Path, name: str) -> Dataset:
    """Open a dataset, converting it again first if its source has changed."""
    folder = dataset_folder(home, name)
    if (folder / INDEX).is_file():
        return _reconvert_if_changed(Dataset.read(folder))
    if name == SMOKE:
        return _generate_smoke(folder)
    if name in manifests():
        from_option = " --from PATH" if manifests()[name].by_hand else ""
        raise MissingDatasetError(
            f"{name} is not in {folder.parent} yet. Get it with: "
            f"repro data fetch {name}{from_option}"
        )
    problem = unknown("dataset", name, [*dataset_names(home), *manifests(), SMOKE])
    raise InputError(f"{problem} Or add it with: repro data add {name} --from PATH")


def _reconvert_if_changed(dataset: Dataset) -> Dataset:
    folder, splits = dataset.folder, dataset.index.splits
    sources = {
        name: _unpack_if_changed(_follow_move(entry, folder), folder)
        for name, entry in splits.items()
    }
    for source in sources.values():
        if not (root := folder / source.path).exists():
            verb = "fetch" if dataset.index.origin == "published" else "add"
            raise InputError(
                f"{dataset.name} reads its images from {root}, which is gone. Put it back, or "
                f"say where it is now: repro data {verb} {dataset.name} --from PATH"
            )
    if all(
        sources[name] == entry.source
        and stamp(folder / entry.source.path, entry.watched, entry.searched) == entry.stamp
        and labels_path(folder, entry.fingerprint, name).is_file()
        for name, entry in splits.items()
    ):
        return dataset
    from repro.data.convert import convert

    notice(f"The source of {dataset.name} has changed or moved. Reading it again.", "yellow")
    return convert(folder, dataset.index, sources)


def _follow_move(entry: SplitEntry, folder: Path) -> Source:
    """If the source moved together with the workspace, find it by the end of its old path.

    It is taken only if its files have the recorded names, sizes and times.
    """
    parts = Path(entry.source.path).parts
    if not (folder / entry.source.path).exists():
        for ancestor, start in product(folder.parents, range(1, len(parts) + 1)):
            root = ancestor.joinpath(*parts[start:])
            if root.exists() and stamp(root, entry.watched, entry.searched) == entry.stamp:
                return entry.source.model_copy(update={"path": str(root)})
    return entry.source


def _unpack_if_changed(source: Source, folder: Path) -> Source:
    """Unpack the source's zip again if it has changed. If it is gone, use the unpacked copy."""
    if source.packed is None:
        return source
    packed = Packed.at(Path(source.packed.path))
    if packed is None or packed == source.packed:
        return source
    path = unpack_if_zip(Path(packed.path), folder)
    return source.model_copy(update={"path": path, "packed": packed})


def _generate_smoke(folder: Path) -> Dataset:
    from repro.data.convert import convert
    from repro.data.scenes import SPLIT_SIZES, write_scenes

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".scenes.lock"):
        if not (folder / "scenes").is_dir():
            with atomic_folder(folder / "scenes") as draft:
                write_scenes(draft)
    sources = {part: Source(path="scenes", layout="visdrone", part=part) for part in SPLIT_SIZES}
    return convert(folder, Index(origin="generated"), sources)
