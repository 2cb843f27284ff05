"""What every reader returns, and the helpers for searching folders that they share."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from repro.arrays import Array
from repro.data.watch import Watch
from repro.errors import InputError, first_few
from repro.files import decode, is_os_junk

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
SEARCH_DEPTH = 4  # how many folders deep a layout is searched for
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
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_NAMES)})(?![a-z])")


@dataclass(frozen=True)
class Sample:
    """One image and its annotations."""

    image: Path
    boxes: Array  # (rows, 4): xywh
    label: Array  # (rows,): the source's class index, or -1
    kind: Array  # (rows,): a Kind
    stated_size: tuple[int, int] | None = None  # the width and height that the label file gives
    id: str | None = None


@dataclass
class ParsedSource:
    """The classes and samples that a reader found in one source."""

    classes: list[str]
    splits: dict[str, list[Sample]] = field(default_factory=dict)
    unlabelled: set[str] = field(default_factory=set)  # splits that have images alone
    watch: Watch = field(default_factory=Watch)
    notes: list[str] = field(default_factory=list)
    normalised: bool = False  # boxes are fractions of the image's size
    classes_ordered: bool = True  # the source gives its classes an order
    category_ids: list[int] | None = None  # of `classes`, in a COCO source
    groups: list[str] = field(default_factory=list)  # of `classes`, those that only group others

    def add(self, split: str, samples: list[Sample]) -> None:
        """Add a split. It is an error if the source has two of the same name."""
        if not samples:
            return
        if split in self.splits:
            first, second = self.splits[split][0].image.parent, samples[0].image.parent
            raise InputError(
                f"{first} and {second} both look like the {split} split. Pass just one with --from."
            )
        self.splits[split] = samples

    def paired_stems(self, images: dict[str, Path], labels: dict[str, Path]) -> list[str]:
        """The stems with both an image and a label file. An unlabelled image is an error."""
        if unlabelled := sorted(images[stem] for stem in images.keys() - labels.keys()):
            raise InputError(
                f"there is no label file for {first_few([path.name for path in unlabelled])} in "
                f"{unlabelled[0].parent}. Remove such images, or give each a label file, with no "
                "objects in it if the image shows none."
            )
        self.note_skipped(
            [labels[stem] for stem in labels.keys() - images], "label files with no image"
        )
        return sorted(images)

    def note_skipped(self, paths: Collection[Path], what: str) -> None:
        """Note for the user which files were skipped."""
        if paths:
            names = first_few(sorted(path.name for path in paths))
            self.notes.append(f"Skipped {what}: {names} in {min(paths).parent}.")


def walk_folders(root: Path, depth: int = SEARCH_DEPTH) -> Iterator[tuple[Path, dict[str, Path]]]:
    """`root` and the folders below it, each with its subfolders by lower-case name."""
    with os.scandir(root) as entries:
        subfolders = sorted(
            Path(entry.path) for entry in entries if not is_os_junk(entry.name) and entry.is_dir()
        )
    yield root, {folder.name.lower(): folder for folder in subfolders}
    if depth:
        for folder in subfolders:
            yield from walk_folders(folder, depth - 1)


def files_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files of some types in a folder, whatever the case of their extension."""
    files: dict[str, Path] = {}
    for path in folder.iterdir():
        if path.suffix.lower() in suffixes and not is_os_junk(path.name):
            if path.stem in files:
                raise InputError(f"{path} and {files[path.stem].name} share a name. Remove one.")
            files[path.stem] = path
    return files


def split_from_path(path: Path, root: Path) -> str | None:
    """The split that a path names, from its last part back to the name of `root`."""
    for part in reversed(path.relative_to(root.parent).parts):
        if words := _SPLIT_WORD.findall(part.lower()):
            return _SPLIT_NAMES[words[-1]]
    return None


def image_set_splits(
    image_sets: Path | None, samples: dict[str, Sample], parsed: ParsedSource
) -> dict[str, dict[str, Sample]]:
    """The splits named in an `ImageSets` folder: `train.txt`, `val.txt` and the like."""
    if image_sets is None:
        return {}
    _, subfolders = next(walk_folders(image_sets, depth=0))
    image_sets = subfolders.get("main", image_sets)
    parsed.watch.files(image_sets)
    splits: dict[str, dict[str, Sample]] = {}
    for name, path in sorted(files_by_stem(image_sets, [".txt"]).items()):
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
        parsed.note_skipped(
            [samples[stem].image for stem in unlisted], "images that no ImageSets list names"
        )
    return splits


def images_under(root: Path) -> list[Path]:
    """Every image in a folder and below it."""
    return sorted(
        path
        for folder, _ in walk_folders(root, ANY_DEPTH)
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_os_junk(path.name)
    )
