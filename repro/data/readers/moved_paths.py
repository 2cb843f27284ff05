"""Finding the paths that a YOLO dataset's files give, when the dataset may have moved since."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from repro.data.readers.base import IMAGE_SUFFIXES, ParsedSource, exists
from repro.errors import InputError
from repro.files import decode, joined

_PROBES = 20  # how many paths of a long list are tried, to tell where it starts from


class Anchor(NamedTuple):
    """The folder that paths start from, once an old `prefix` is taken off them."""

    folder: Path
    prefix: str = ""

    def places(self, entry: str) -> list[Path]:
        """As in ultralytics, a path is also tried without a leading `../`, which Roboflow adds."""
        entry = _with_slashes(entry).removeprefix(self.prefix)
        spellings = dict.fromkeys([entry, entry.removeprefix("../")])
        return [joined(self.folder, spelling) for spelling in spellings]

    def locate(self, entry: str) -> Path:
        """Where a path is, or else where it should be."""
        first, *others = self.places(entry)
        return others[0] if others and not exists(first) and exists(others[0]) else first

    def finds_any(self, entries: list[str]) -> bool:
        return any(exists(self.locate(entry)) for entry in entries)


def find_anchor(file: Path, entries: list[str], stated: Path, elsewhere: list[Path]) -> Anchor:
    """Where the paths in `file` start from: `stated`, unless none of them is there.

    A dataset moves as a whole, so only a prefix that all its paths share may be dropped.
    """
    probes = [entry for entry in entries[:_PROBES] if not _needs_no_anchor(Path(entry))]
    if not probes or Anchor(stated).finds_any(probes):
        return Anchor(stated)
    shared = os.path.commonprefix([_with_slashes(entry) for entry in entries])  # noqa: RUF071
    prefixes = ["", *(shared[: end + 1] for end, char in enumerate(shared) if char == "/")]
    anchors: dict[Path, Anchor] = {}
    for folder in dict.fromkeys([stated, *elsewhere]):
        candidates = (Anchor(folder, prefix) for prefix in prefixes)
        if anchor := next((anchor for anchor in candidates if anchor.finds_any(probes)), None):
            anchors.setdefault(anchor.locate(probes[0]).resolve(), anchor)
    if len(anchors) > 1:
        raise InputError(
            f"{file}: there is no {Anchor(stated).locate(probes[0])}, which could now be "
            f"{' or '.join(map(str, anchors))}. Write the right path into the file."
        )
    return next(iter(anchors.values()), Anchor(stated))


def watch_missing(parsed: ParsedSource, *paths: Path) -> None:
    """Watch paths that are not there, so that they are read when they are."""
    with suppress(PermissionError):  # such as one in another machine's /root
        parsed.watch.files(*paths)


def listed_images(parsed: ParsedSource, listing: Path, elsewhere: list[Path]) -> list[Path]:
    """The images that a file such as `train.txt` lists, one on each line."""
    parsed.watch.files(listing)
    lines = enumerate(decode(listing.read_bytes(), listing).splitlines(), 1)
    entries = {number: line.strip() for number, line in lines if line.strip()}
    anchor = find_anchor(listing, list(entries.values()), listing.parent, elsewhere)
    images = [anchor.locate(entry) for entry in entries.values()]
    for (number, entry), image in zip(entries.items(), images, strict=True):
        if not (image.name.lower().endswith(IMAGE_SUFFIXES) and exists(image)):
            raise InputError(f"{listing}, line {number}: there is no image '{entry}' at {image}.")
    if not images:
        parsed.notes.append(f"{listing} lists no images.")
    if anchor.prefix:
        parsed.notes.append(f"{listing}: read its {anchor.prefix} as {anchor.folder}.")
    return images


def _needs_no_anchor(path: Path) -> bool:
    return path.is_absolute() and exists(path)


def _with_slashes(entry: str) -> str:
    return entry.replace("\\", "/").rstrip("/")
