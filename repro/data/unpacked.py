"""Deleting the unpacked copies of zips that no dataset uses, unless one may be the only copy."""

import shutil
from contextlib import suppress
from pathlib import Path

from repro.data.archives import UNPACKED
from repro.data.dataset import Dataset
from repro.data.index import Source
from repro.progress import notice


def unpacked_copies(folder: Path) -> set[Path]:
    """In one dataset's folder."""
    return {copy.resolve() for copy in folder.glob(f"{UNPACKED}/{'[0-9a-f]' * 12}/*")}


def remove_unused_copies(
    folder: Path, datasets: list[Dataset], replaced: Dataset | None, new_copies: set[Path]
) -> None:
    """`datasets` are all of the workspace's, and `replaced` is what this folder held before."""
    users = [dataset for dataset in datasets if dataset.index.parent != folder.name]
    in_use = _sources(users)  # the folder's subsets will follow it to its new copy
    known = _sources([*datasets, *filter(None, [replaced])])
    zips = {copy: Path(source.packed.path) for copy, source in known.items() if source.packed}
    zip_names = {archive.stem for archive in zips.values() if archive.exists()}
    for copy in unpacked_copies(folder):
        if any(path.is_relative_to(copy) or path in copy.parents[:2] for path in in_use):
            continue
        if copy in zips and not zips[copy].exists():
            kept = shutil.move(copy, folder / f"{copy.name}-{copy.parent.name}")
            notice(f"Kept {kept}, since the zip that it came from is gone.", "yellow")
        elif copy in known or copy in new_copies or copy.name in zip_names:
            shutil.rmtree(copy)
        with suppress(OSError):  # it still holds a copy
            copy.parent.rmdir()
    if not any(folder.glob(f"{UNPACKED}/[!.]*")):
        shutil.rmtree(folder / UNPACKED, ignore_errors=True)


def _sources(datasets: list[Dataset]) -> dict[Path, Source]:
    return {
        (dataset.folder / source.path).resolve(): source
        for dataset in datasets
        for source in map(dataset.source, dataset.index.splits)
    }
