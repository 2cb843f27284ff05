"""Noticing that a source has changed, without reading its files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from repro.files import digest, is_os_junk, joined, relative_path

INDEX = "dataset.json"  # ours, and among the source's files if the two share a folder
CONVERTED = "converted"  # the folder beside it, with the splits' arrays
_size_and_times = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")


class Stamped(NamedTuple):
    watched: list[str]  # what `Watch.files` was given, relative to the source
    searched: list[str]  # what `Watch.folder` was given
    stamp: str  # of them all


@dataclass
class Watch:
    """The state of what a reader used, taken before it was read, so that no edit is missed."""

    contents: dict[Path, str] = field(default_factory=dict)
    names: dict[Path, str] = field(default_factory=dict)

    def files(self, *paths: Path) -> None:
        """Watch files, or folders of images or labels. A path need not exist yet."""
        for path in paths:
            if path not in self.contents:
                self.contents[path] = _contents_stamp(path)

    def folder(self, path: Path) -> None:
        """Watch a folder that was only searched, for new subfolders and JSON files."""
        if path not in self.names:
            self.names[path] = _names_stamp(path)

    def relative_to(self, root: Path) -> Stamped:
        contents, names = (
            sorted((relative_path(path, root), stamp) for path, stamp in stamps.items())
            for stamps in (self.contents, self.names)
        )
        watched, searched = ([path for path, _ in stamps] for stamps in (contents, names))
        return Stamped(watched, searched, digest([contents, names]))


def stamp(root: Path, watched: list[str], searched: list[str]) -> str:
    """Today's stamp of what `Watch.relative_to` gave."""
    watch = Watch()
    watch.files(*(joined(root, name) for name in watched))
    for name in searched:
        watch.folder(joined(root, name))
    return watch.relative_to(root).stamp


def first_release_stamp(root: Path, watched: list[str]) -> str:
    """As in an index that release 0.1.0 wrote."""
    listings = []
    for name in watched:
        path = joined(root, name)
        if path.is_dir():
            files = [(entry.name, entry.stat()) for entry in _entries(path) if entry.is_file()]
        else:
            files = [(name, path.stat())] if path.exists() else []
        listings.append(sorted((file, *_size_and_times(status)) for file, status in files))
    return digest(listings)


def _contents_stamp(path: Path) -> str:
    if not path.is_dir():
        return str(_size_and_times(path.stat())) if path.exists() else ""
    # Every command does this for every image, so it is a sum, which needs no sorting or memory.
    # The hash of numbers, unlike that of text, is the same in every process.
    hashes = (
        hash((crc32(ascii(entry.name).encode()), entry.is_file() and _size_and_times(entry.stat())))
        for entry in _entries(path)
    )
    return str(sum(hashes))


def _names_stamp(path: Path) -> str:
    entries = _entries(path) if path.is_dir() else []
    return digest(
        sorted(entry.name for entry in entries if entry.is_dir() or entry.name.endswith(".json"))
    )


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (
            entry for entry in entries if not is_os_junk(entry.name) and entry.name != INDEX
        )
