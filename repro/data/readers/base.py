"""What every reader returns, and the helpers for listing folders that they share."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from repro.arrays import Array
from repro.data.split import is_test
from repro.data.watch import Watch
from repro.errors import InputError, first_few
from repro.files import NOT_DATA, is_os_junk

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img")
SEARCH_DEPTH = 4  # how many folders deep a layout is searched for
ANY_DEPTH = 32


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
    notes: list[str] = field(default_factory=list)  # with no splits, what the source lacks
    normalised: bool = False  # boxes are fractions of the image's size
    classes_ordered: bool = True  # the source gives its classes an order
    category_ids: list[int] | None = None  # of `classes`, in a COCO source
    groups: list[str] = field(default_factory=list)  # of `classes`, those that only group others

    def add(self, split: str, samples: list[Sample]) -> None:
        """Add a split. It is an error if the source has two of the same name."""
        if not samples:
            return
        if split in self.splits:
            folders = self.splits[split][0].image.parent, samples[0].image.parent
            depth = len(Path(os.path.commonpath(folders)).parts) + 1  # where the two part ways
            first, second = (Path(*folder.parts[:depth]) for folder in folders)
            raise InputError(
                f"{first} and {second} both look like the {split} split. Pass just one with --from."
            )
        self.splits[split] = samples

    def add_unlabelled(self, split: str, images: list[Path]) -> None:
        """Add a split that has images alone, as only a test split may."""
        if not images:
            return
        if not is_test(split):
            raise InputError(f"found no label files for the {split} images in {images[0].parent}.")
        no_ids = np.zeros(0, np.int64)
        self.add(split, [Sample(image, np.zeros((0, 4)), no_ids, no_ids) for image in images])
        self.unlabelled.add(split)

    def read_folder(self, folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
        """Watch a folder, which need not exist, and then list its files of some types by stem."""
        self.watch.files(folder)
        return files_by_stem(folder, suffixes) if folder.is_dir() else {}

    def read_images(self, root: Path) -> list[Path]:
        """Every image in a folder and below it. Each folder is watched, and then listed."""
        return [
            image
            for folder, _ in walk_folders(root, ANY_DEPTH, self.watch.files)
            for _, image in sorted(files_by_stem(folder, IMAGE_SUFFIXES).items())
        ]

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


def walk_folders(
    root: Path,
    depth: int = SEARCH_DEPTH,
    before_listing: Callable[[Path], None] = lambda _: None,
    split_of: Callable[[Path], str | None] = lambda _: None,
) -> Iterator[tuple[Path, dict[str, Path]]]:
    """`root` and the folders below it in order, each with its subfolders by lower-case name.

    A folder that links lead to is entered once, or once for each split that `split_of` names.
    """
    walked: dict[Path, dict[str, Path]] = {}
    entered: set[tuple[Path, str | None]] = set()
    pending = deque([(root, depth)])
    while pending:
        folder, levels_left = pending.popleft()
        real, split = folder.resolve(), split_of(folder)
        if (real, split) in entered:
            continue
        entered |= {(real, split), (real, None)}
        before_listing(folder)
        subfolders = _subfolders(folder)
        walked[folder] = {subfolder.name.lower(): subfolder for subfolder in subfolders}
        for subfolder in subfolders if levels_left else ():
            if not subfolder.is_symlink():
                pending.appendleft((subfolder, levels_left - 1))
            elif not _leads_back_up(subfolder):  # last, so that a folder goes by its own name
                pending.append((subfolder, levels_left - 1))
    yield from sorted(walked.items())


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() and not is_os_junk(entry.name)]
    return [folder / name for name in sorted(names) if not exists(folder / name / NOT_DATA)]


def exists(path: Path) -> bool:
    """`Path.exists`, but False for a path that we may not look at, such as one under /root."""
    return os.path.exists(path)  # noqa: PTH110


def _leads_back_up(link: Path) -> bool:
    target = link.resolve()
    return any(folder.resolve().is_relative_to(target) for folder in link.parents)


def file_names(folder: Path, suffixes: Collection[str]) -> list[str]:
    """The names of the files of some types in a folder, whatever the case of their extension."""
    endings, names = tuple(suffixes), os.listdir(folder)  # noqa: PTH208  (paths are slow to make)
    return [name for name in names if name.lower().endswith(endings) and not is_os_junk(name)]


def files_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The same files by stem, which no two of them may share."""
    files: dict[str, Path] = {}
    for name in file_names(folder, suffixes):
        stem = name.rpartition(".")[0]
        if stem in files:
            raise InputError(f"{folder / name} and {files[stem].name} share a name. Remove one.")
        files[stem] = folder / name
    return files
