"""Getting a published dataset: by download, or from the user's own copy."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from repro.data.archives import AskPassword, naming_the_zip, unpack_if_zip
from repro.data.convert import convert
from repro.data.dataset import Dataset
from repro.data.index import Index, Packed, Source
from repro.data.library import SMOKE, dataset_folder
from repro.data.manifest import Manifest, find_manifest, manifest_names, manifests
from repro.data.readers.layouts import check_layout, read_layout
from repro.data.storage import save, stored, writing
from repro.errors import InputError, WorkError, unknown
from repro.progress import notice
from repro.schema import read_yaml


def fetch(
    home: Path,
    request: str,
    copies: list[Path] | None = None,
    splits: list[str] | None = None,
    ask_password: AskPassword | None = None,
) -> Dataset:
    """Add splits to the workspace, from `copies` or by download. Its other splits are kept.

    `request` is a dataset's name, or a manifest's file.
    """
    name, manifest = _manifest_for(home, request)
    folder = dataset_folder(home, name)
    check_layout(manifest.layout)
    for split in splits or ():
        if split not in manifest.splits:
            raise InputError(unknown("split", split, manifest.splits))
    wanted = splits or list(manifest.splits)
    by_hand = [split for split in wanted if not manifest.splits[split].archive]
    if by_hand and (splits or by_hand == wanted) and not (copies or manifest.by_hand):
        raise InputError(
            f"there is no download of {by_hand[0]} that we can verify. Get it from the dataset's "
            f"authors, and run: repro data fetch {request} --split {by_hand[0]} --from PATH"
        )
    notice(f"{manifest.title}, by {manifest.credit.removesuffix('.')}. {manifest.terms}")
    with suppress(InputError) if copies else nullcontext():  # the old source may no longer fit
        _follow_edits(folder, manifest)

    paths: Iterable[Path]
    if copies:
        paths = [source for copy in copies for source in _sources_in(copy, manifest)]
    else:
        paths = _downloads(request, manifest, folder, wanted)
    converted = set()
    for path in paths:
        with writing(folder):
            packed = Packed.at(path) if copies else None
            location = unpack_if_zip(path, folder, ask_password)
            with naming_the_zip(folder / location, path):
                held = wanted if copies else _held_by(path.name, manifest, wanted)
                found = _convert_source(manifest, folder, location, held, packed)
        if not copies and (missing := [split for split in held if split not in found]):
            raise InputError(f"found no {missing[0]} split in {path}. Check the manifest.")
        converted |= found
    if copies and (missing := [split for split in splits or () if split not in converted]):
        raise InputError(f"found no {' or '.join(missing)} split in {copies[0]}.")
    if copies and not converted:
        raise InputError(
            f"cannot tell which split {copies[0]} is. Its name must contain one of "
            f"{', '.join(manifest.splits)}; or say which with --split."
        )
    return Dataset.read(folder)


def _manifest_for(home: Path, request: str) -> tuple[str, Manifest]:
    name, manifest = request, None
    if request.lower().endswith((".yaml", ".yml")):
        if not (path := Path(request).expanduser()).is_file():
            raise InputError(f"there is no manifest {path}.")
        name, manifest = path.stem, read_yaml(path, Manifest)
    existing = stored(dataset_folder(home, name))
    stored_manifest = existing.index.manifest if existing else None
    manifest = manifest or find_manifest(home, name) or stored_manifest
    if not manifest:
        problem = unknown("dataset", name, manifest_names(home))
        raise InputError(f"{problem} For your own images, use: repro data add")
    is_reserved = name.lower() in (*manifests(), SMOKE) and manifests().get(name) != manifest
    if is_reserved or (existing and existing.index.origin != "published"):
        raise InputError(f"the name {name} is taken by another dataset. Rename the manifest.")
    return name, manifest


def _follow_edits(folder: Path, manifest: Manifest) -> None:
    """After an edit to the user's manifest, read again the splits whose archives are the same."""
    dataset = stored(folder)
    if not dataset or (old := dataset.index.manifest) in (None, manifest):
        return

    def checksums(of: Manifest | None, split: str) -> set[str]:
        archive = of.splits[split].archive if of else None
        return {mirror.sha256 for mirror in archive.mirrors} if archive else set()

    sources = {
        split: dataset.source(split).model_copy(update=_read_as(manifest, folder.name))
        for split, entry in dataset.index.splits.items()
        if split in manifest.splits
        and checksums(old, split) <= checksums(manifest, split)
        and (folder / entry.source.path).exists()
    }
    if sources:
        with writing(folder):
            save(folder, _current_index(folder, manifest), convert(folder, sources))


def _read_as(manifest: Manifest, name: str) -> dict[str, Any]:
    """What a manifest decides of a `Source`."""
    own = None if name in manifests() else manifest
    return {
        "layout": manifest.layout,
        "classes": manifest.classes,
        "manifest": name,
        "own_manifest": own,
    }


def _held_by(archive_name: str, manifest: Manifest, splits: list[str]) -> list[str]:
    archives = {split: manifest.splits[split].archive for split in splits}
    return [
        split for split, archive in archives.items() if archive and archive.name == archive_name
    ]


def _convert_source(
    manifest: Manifest, folder: Path, location: str, wanted: list[str], packed: Packed | None
) -> set[str]:
    """Convert the wanted splits that one source has, and return their names."""
    parsed = read_layout(folder / location, manifest.layout, manifest.classes)
    parts = {split: split for split in wanted if split in parsed.splits}
    if list(parsed.splits) == ["all"] and len(wanted) == 1:
        parts = {wanted[0]: "all"}
    sources = {
        split: Source(path=location, part=part, packed=packed, **_read_as(manifest, folder.name))
        for split, part in parts.items()
    }
    if sources:
        save(folder, _current_index(folder, manifest), convert(folder, sources, {location: parsed}))
    return set(sources)


def _current_index(folder: Path, manifest: Manifest) -> Index:
    if (dataset := stored(folder)) and dataset.index.manifest == manifest:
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


def _downloads(name: str, manifest: Manifest, folder: Path, wanted: list[str]) -> Iterator[Path]:
    """Each archive that is still needed. It is deleted once the caller has unpacked it."""
    from repro.data.download import DownloadError, download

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
