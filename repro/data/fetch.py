"""Getting a published dataset: by download, or from the user's own copy."""

from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from repro.data.archives import AskPassword, unpacked
from repro.data.convert import convert
from repro.data.dataset import INDEX, Dataset, Index, Packed, Source
from repro.data.library import dataset_folder
from repro.data.manifest import Manifest, manifests
from repro.data.readers.layouts import read_layout
from repro.errors import InputError, WorkError, unknown
from repro.progress import notice


def fetch(
    home: Path,
    name: str,
    copies: list[Path] | None = None,
    splits: list[str] | None = None,
    ask_password: AskPassword | None = None,
) -> Dataset:
    """Add splits to the workspace. Those that it has already, and that are not given, stay."""
    if name not in manifests():
        raise InputError(f"{unknown('dataset', name, manifests())} For your own: repro data add")
    manifest, folder = manifests()[name], dataset_folder(home, name)
    for split in splits or ():
        if split not in manifest.splits:
            raise InputError(unknown("split", split, manifest.splits))
    wanted = splits or list(manifest.splits)
    notice(f"{manifest.title}, by {manifest.credit}. {manifest.terms}")

    paths = [one for path in copies for one in _expanded(path, manifest)] if copies else None
    taken = set()
    for path in paths or _downloads(name, folder, wanted):
        location = unpacked(path, folder, ask_password)
        taken |= _take(name, folder, location, wanted, Packed.at(path) if copies else None)
    if copies and (missing := [split for split in splits or () if split not in taken]):
        raise InputError(f"found no {' or '.join(missing)} split in {copies[0]}.")
    if copies and not taken:
        raise InputError(
            f"cannot tell which split {copies[0]} is. Its name must hold one of "
            f"{', '.join(manifest.splits)}; or say which with --split."
        )
    return Dataset.read(folder)


def _take(
    name: str, folder: Path, location: str, wanted: list[str], packed: Packed | None
) -> set[str]:
    """Convert the wanted splits that one source has, and return their names."""
    manifest = manifests()[name]
    reading = read_layout(folder / location, manifest.layout)
    parts = {split: split for split in wanted if split in reading.splits}
    if list(reading.splits) == ["all"] and len(wanted) == 1:
        parts = {wanted[0]: "all"}
    sources = {
        split: Source(
            path=location,
            layout=manifest.layout,
            part=part,
            classes=manifest.classes,
            manifest=name,
            packed=packed,
        )
        for split, part in parts.items()
    }
    if sources:
        convert(folder, _index(folder, manifest), sources, {location: reading})
    return set(sources)


def _index(folder: Path, manifest: Manifest) -> Index:
    if (folder / INDEX).is_file():
        return Dataset.read(folder).index
    return Index(origin="published", train=manifest.train, val=manifest.val)


def _expanded(path: Path, manifest: Manifest) -> list[Path]:
    """A folder that holds the published archives, not yet unpacked, stands for those archives."""
    path = path.expanduser()
    names = dict.fromkeys(split.archive.name for split in manifest.splits.values() if split.archive)
    archives = [path / name for name in names if (path / name).is_file()]
    unpacked_too = [archive.with_suffix("") for archive in (path / name for name in names)]
    beside = [
        one for one in unpacked_too if one.is_dir() and one.with_suffix(".zip") not in archives
    ]
    return [*archives, *beside] if archives else [path]


def _downloads(name: str, folder: Path, wanted: list[str]) -> Iterator[Path]:
    """Each archive that is still needed. It is deleted once the caller has unpacked it."""
    from repro.data.download import DownloadError, download

    manifest = manifests()[name]
    if manifest.by_hand:
        raise InputError(f"{manifest.by_hand} Then run: repro data fetch {name} --from PATH")
    whole = {
        split
        for split, entry in _index(folder, manifest).splits.items()
        if entry.images == manifest.splits[split].images and (folder / entry.source.path).exists()
    }
    needed = (manifest.splits[split].archive for split in wanted if split not in whole)
    for archive in {archive.name: archive for archive in needed if archive}.values():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".download.lock"):
            try:
                path = download(archive, folder / "downloads")
            except DownloadError as error:
                raise WorkError(
                    f"{error}\nRepeat the command to go on. Or get {archive.name} some other way, "
                    f"and run: repro data fetch {name} --from {archive.name}"
                ) from None
            yield path
            path.unlink()
