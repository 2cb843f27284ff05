"""The folders of a source, searched once for all readers, and the splits that their names give."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from repro.data.readers.base import ParsedSource, file_names, walk_folders
from repro.data.split import is_test
from repro.data.watch import Watch

SPLIT_NAMES = {
    "trainval": "trainval",
    "training": "train",
    "train": "train",
    "validation": "val",
    "valid": "val",
    "val": "val",
    "test-challenge": "test-challenge",
    "test_challenge": "test-challenge",
    "test-dev": "test-dev",
    "test_dev": "test-dev",
    "test": "test",
}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])")


def split_in(name: str) -> str | None:
    """The split that the name of a file or folder mentions last."""
    words = _SPLIT_WORD.findall(name.lower())
    return SPLIT_NAMES[words[-1]] if words else None


def split_pattern(path: Path) -> str:
    """A path with its splits' names blanked, which is the same for `train/images` and its like."""
    return _SPLIT_WORD.sub("*", str(path).lower())


class Tree:
    """What is under `root`, which may also be a single file.

    It tells a reader where to look. The reader then watches those folders, and lists them afresh.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._searched = Watch()
        self._stems: dict[Path, dict[str, list[str]]] = {}

    @cached_property
    def folders(self) -> dict[Path, dict[str, Path]]:
        """Each folder, with its subfolders by lower-case name."""
        if not self.root.is_dir():
            return {}
        walk = walk_folders(self.root, before_listing=self._searched.folder, split_of=self.split_of)
        return dict(walk)

    def watch(self) -> Watch:
        """A new watch for folders and JSON files that appear after the search."""
        return Watch(names={folder: self._searched.names[folder] for folder in self.folders})

    def split_of(self, path: Path) -> str | None:
        """The split that a path names, from its last part back to the name of `root`."""
        parts = path.relative_to(self.root.parent).parts
        return next(filter(None, map(split_in, reversed(parts))), None)

    def stems(self, folder: Path, suffixes: Collection[str]) -> set[str]:
        """The stems of a folder's files of some types. The folder need not exist."""
        found = (stems for end, stems in self._by_suffix(folder).items() if end.lower() in suffixes)
        return set().union(*found)

    def files(self, folder: Path, suffixes: Collection[str]) -> list[Path]:
        """A folder's files of some types, in order."""
        return sorted(
            folder / (stem + suffix)
            for suffix, stems in self._by_suffix(folder).items()
            if suffix.lower() in suffixes
            for stem in stems
        )

    def _by_suffix(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._stems:
            stems = self._stems[folder] = defaultdict(list)
            for name in file_names(folder, [""]) if folder.is_dir() else ():
                stem, dot, suffix = name.rpartition(".")
                stems[dot + suffix].append(stem)
        return self._stems[folder]

    def add_unlabelled_splits(self, parsed: ParsedSource, image_folders: list[Path]) -> None:
        """Add the splits whose images lie as those in `image_folders` do, but have no labels."""
        image_patterns = set(map(split_pattern, image_folders))
        watched_patterns = set(map(split_pattern, parsed.watch.contents))
        for subfolders in self.folders.values():
            for folder in subfolders.values():
                if split_pattern(folder) in watched_patterns:  # such as an empty folder of labels
                    parsed.watch.files(folder)
                split = self.split_of(folder)
                is_new = split not in (*parsed.splits, "trainval") and folder not in image_folders
                if split and is_new and split_pattern(folder) in image_patterns:
                    images = parsed.read_images(folder)
                    if is_test(split):
                        parsed.add_unlabelled(split, images)
                    else:
                        parsed.note_skipped(images, f"the {split} images, which have no labels")
