"""What every reader returns, and the ways of looking through folders that they share."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from repro.arrays import Array
from repro.errors import InputError, first_few
from repro.files import decode, is_os_junk

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
SEARCH_DEPTH = 4  # at which a layout is looked for
ANY_DEPTH = 32

_SPLIT_NAMES = {
    "trainval": "trainval",
    "training": "train",
    "train": "train",
    "validation": "val",
    "valid": "val",
    "val": "val",
    "test-dev": "test-dev",
    "test_dev": "test-dev",
    "test": "test",
}


@dataclass(frozen=True)
class Sample:
    """One image and the rows of its labels."""

    image: Path
    boxes: Array  # (rows, 4): x, y, w, h
    label: Array  # (rows,): an index into the reading's classes, or -1
    kind: Array  # (rows,)
    stated_size: tuple[int, int] | None = None  # of the image, according to its labels
    id: str | None = None


@dataclass
class Reading:
    """All that a reader found."""

    classes: list[str]
    splits: dict[str, list[Sample]] = field(default_factory=dict)
    watched: set[Path] = field(default_factory=set)  # the folders and files that were read
    notes: list[str] = field(default_factory=list)
    relative: bool = False  # boxes are shares of the image's size
    numbered: bool = True  # the source gives its classes an order
    category_ids: list[int] | None = None

    def add(self, split: str, samples: list[Sample]) -> None:
        """Take a split, unless another part of the source has its name."""
        if not samples:
            return
        if split in self.splits:
            first, second = self.splits[split][0].image.parent, samples[0].image.parent
            raise InputError(f"{first} and {second} both look like the {split} split. Give one.")
        self.splits[split] = samples

    def pair(self, images: dict[str, Path], labels: dict[str, Path]) -> list[str]:
        """The names that have both an image and labels. An unlabelled image is ambiguous."""
        if unlabelled := sorted(images[stem] for stem in images.keys() - labels.keys()):
            raise InputError(
                f"there is no label file for {first_few([path.name for path in unlabelled])} in "
                f"{unlabelled[0].parent}. Remove such images, or give each a label file, with no "
                "objects in it if the image shows none."
            )
        self.note_unused([labels[stem] for stem in labels.keys() - images], "with no image")
        return sorted(images)

    def note_unused(self, paths: Collection[Path], why: str) -> None:
        """Say which files were left out."""
        if paths:
            names = first_few(sorted(path.name for path in paths))
            self.notes.append(f"Left out, {why}: {names} in {min(paths).parent}.")


def folders(root: Path, depth: int = SEARCH_DEPTH) -> Iterator[tuple[Path, dict[str, Path]]]:
    """`root` and the folders below it, each with its subfolders by lower-case name."""
    with os.scandir(root) as entries:
        inner = sorted(Path(e.path) for e in entries if not is_os_junk(e.name) and e.is_dir())
    yield root, {folder.name.lower(): folder for folder in inner}
    for folder in inner if depth else ():
        yield from folders(folder, depth - 1)


def files_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files of some types in a folder, whatever the case of their extension."""
    found: dict[str, Path] = {}
    for path in folder.iterdir():
        if path.suffix.lower() in suffixes and not is_os_junk(path.name):
            if path.stem in found:
                raise InputError(f"{path} and {found[path.stem].name} share a name. Remove one.")
            found[path.stem] = path
    return found


def split_named_by(path: Path, root: Path) -> str | None:
    """The split that a path names, from its last part back to the name of `root`."""
    for part in reversed(path.relative_to(root.parent).parts):
        if found := re.findall(rf"(?<![a-z])({'|'.join(_SPLIT_NAMES)})(?![a-z])", part.lower()):
            return _SPLIT_NAMES[found[-1]]
    return None


def listed_splits(
    lists: Path | None, samples: dict[str, Sample], reading: Reading
) -> dict[str, dict[str, Sample]]:
    """The splits named in an `ImageSets` folder: `train.txt`, `val.txt` and the like."""
    if lists is None:
        return {}
    lists = next(folders(lists, depth=0))[1].get("main", lists)
    reading.watched.add(lists)
    splits: dict[str, dict[str, Sample]] = {}
    for name, path in sorted(files_by_stem(lists, [".txt"]).items()):
        if (split := _SPLIT_NAMES.get(name.lower())) is None:  # such as VOC's lists by class
            continue
        members = splits[split] = {}
        for number, line in enumerate(decode(path.read_bytes(), path).splitlines(), 1):
            if entry := line.strip(", \t"):
                stem = entry if entry in samples else PureWindowsPath(entry).stem
                if stem not in samples:
                    raise InputError(f"{path}, line {number}: there is no image '{entry}'.")
                members[stem] = samples[stem]
    if splits:
        unlisted = set(samples).difference(*splits.values())
        reading.note_unused([samples[stem].image for stem in unlisted], "being in no list")
    return splits


def images_under(root: Path) -> list[Path]:
    """Every image in a folder and below it."""
    return sorted(
        path
        for folder, _ in folders(root, ANY_DEPTH)
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_os_junk(path.name)
    )
