"""Getting a published dataset: by download, or from the user's own copy."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from repro.data.archives import AskPassword, naming_the_zip, unpack_if_zip
from repro.data.convert import convert
from repro.data.dataset import Dataset
from repro.data.index import Index, Packed, Source
from repro.data.library import dataset_folder
from repro.data.manifest import Manifest, manifests
from repro.data.readers.layouts import read_layout
from repro.data.storage import save, stored, writing
from repro.errors import InputError, WorkError, unknown
from repro.progress import notice


def fetch(
    home: Path,
    name: str,
    copies: list[Path] | None = None,
    splits: list[str] | None = None,
    ask_password: AskPassword | None = None,
) -> Dataset:
    """Add splits to the workspace, from `copies` or by download. Its other splits are kept."""
    if name not in manifests():
        raise InputError(
            f"{unknown('dataset', name, manifests())} For your own images, use: repro data add"
        )
    manifest, folder = manifests()[name], dataset_folder(home, name)
    for split in splits or ():
        if split not in manifest.splits:
            raise InputError(unknown("split", split, manifest.splits))
    wanted = splits or list(manifest.splits)
    by_hand = [split for split in splits or () if not manifest.splits[split].archive]
    if by_hand and not (copies or manifest.by_hand):
        raise InputError(
            f"there is no download of {by_hand[0]} that we can verify. Get it from the dataset's "
            f"authors, and run: repro data fetch {name} --split {by_hand[0]} --from PATH"
        )
    notice(f"{manifest.title}, by {manifest.credit}. {manifest.terms}")

    paths: Iterable[Path]
    if copies:
        paths = [source for copy in copies for source in _sources_in(copy, manifest)]
    else:
        paths = _downloads(name, folder, wanted)
    converted = set()
    for path in paths:
        with writing(folder):
            packed = Packed.at(path) if copies else None
            location = unpack_if_zip(path, folder, ask_password)
            with naming_the_zip(folder / location, path):
                converted |= _convert_source(name, folder, location, wanted, packed)
    if copies and (missing := [split for split in splits or () if split not in converted]):
        raise InputError(f"found no {' or '.join(missing)} split in {copies[0]}.")
    if copies and not converted:
        raise InputError(
            f"cannot tell which split {copies[0]} is. Its name must contain one of "
            f"{', '.join(manifest.splits)}; or say which with --split."
        )
    return Dataset.read(folder)


def _convert_source(
    name: str, folder: Path, location: str, wanted: list[str], packed: Packed | None
) -> set[str]:
    """Convert the wanted splits that one source has, and return their names."""
    manifest = manifests()[name]
    parsed = read_layout(folder / location, manifest.layout)
    parts = {split: split for split in wanted if split in parsed.splits}
    if list(parsed.splits) == ["all"] and len(wanted) == 1:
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
        save(folder, _current_index(folder, manifest), convert(folder, sources, {location: parsed}))
    return set(sources)


def _current_index(folder: Path, manifest: Manifest) -> Index:
    if dataset := stored(folder):
        return dataset.index
    return Index(origin="published", train=manifest.train, val=manifest.val)


def _sources_in(path: Path, manifest: Manifest) -> list[Path]:
    """The published zips in a folder, and splits unpacked beside them; or else the path itself."""
    path = path.expanduser()
    names = dict.fromkeys(split.archive.name for split in manifest.splits.values() if split.archive)
    if not any((path / name).is_file() for name in names):
        return [path]
    for split in (split for split in manifest.splits if not manifest.splits[split].archive):
        names |= dict.fromkeys(f"{other.stem}.zip" for other in sorted(path.glob(f"*-{split}*")))
    zip_or_folder = (
        path / name if (path / name).is_file() else (path / name).with_suffix("") for name in names
    )
    return list(filter(Path.exists, zip_or_folder))


def _downloads(name: str, folder: Path, wanted: list[str]) -> Iterator[Path]:
    """Each archive that is still needed. It is deleted once the caller has unpacked it."""
    from repro.data.download import DownloadError, download

    manifest = manifests()[name]
    if manifest.by_hand:
        raise InputError(f"{manifest.by_hand} Then run: repro data fetch {name} --from PATH")
    complete = {
        split
        for split, entry in _current_index(folder, manifest).splits.items()
        if entry.images == manifest.splits[split].images and (folder / entry.source.path).exists()
    }
    needed = (manifest.splits[split].archive for split in wanted if split not in complete)
    for archive in {archive.name: archive for archive in needed if archive}.values():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".download.lock"):
            try:
                path = download(archive, folder / "downloads")
            except DownloadError as error:
                raise WorkError(
                    f"{error}\nRepeat the command to resume. Or get {archive.name} some other way, "
                    f"and run: repro data fetch {name} --from {archive.name}"
                ) from None
            yield path
            path.unlink()
