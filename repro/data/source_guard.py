"""Keeping what commands write out of the datasets' sources, where it would be read as data."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from repro.data.dataset import Dataset
from repro.data.library import dataset_folder, dataset_names
from repro.errors import InputError
from repro.files import NOT_DATA, joined


@contextmanager
def outside_sources(home: Path, out: Path | None) -> Iterator[None]:
    """Around the writing of a file or folder: refuse a place inside a source.

    A source that holds the workspace is the user's project folder, and has to take output. Only
    its folders of images and labels are refused, and an output folder is marked as not data.
    """
    if out is None:
        yield
        return
    target, searched = out.expanduser().resolve(), False
    for name, root, read in _sources(home):
        for folder in (root, *read):
            among_its_files = folder in read and folder in (target, target.suffix and target.parent)
            if among_its_files or (target.is_relative_to(folder) and folder not in _above(home)):
                raise InputError(
                    f"{out} is inside {folder}, the source of the dataset {name}, and would be "
                    "read as data. Name a place outside it."
                )
        holds_data = any(path.is_relative_to(target) for path in (root, *read))
        searched |= target.is_relative_to(_searched(root)) and not holds_data
    yield
    if searched and target.is_dir():
        (target / NOT_DATA).touch()


def hide_workspace(home: Path, root: Path) -> None:
    """If a source may hold the workspace, keep its reader out of the runs."""
    if _searched(root) in _above(home):
        (runs := home / "results" / "runs").mkdir(parents=True, exist_ok=True)
        (runs / NOT_DATA).touch()


def _searched(root: Path) -> Path:
    """Where a reader looks for files. A COCO file's images may be anywhere beside it."""
    return root.parent if root.suffix.lower() == ".json" else root


def _above(home: Path) -> list[Path]:
    return [home, *home.parents]


def _sources(home: Path) -> Iterator[tuple[str, Path, set[Path]]]:
    """For each source: its dataset, its root, and the files and folders that were read."""
    for name in dataset_names(home):
        with suppress(InputError):  # a damaged dataset must not stop commands that do not use it
            dataset = Dataset.read(dataset_folder(home, name))
            for split, entry in dataset.index.splits.items():
                root = dataset.folder / dataset.source(split).path
                read = {joined(root, path).resolve() for path in entry.watched}
                yield name, root.resolve(), read
