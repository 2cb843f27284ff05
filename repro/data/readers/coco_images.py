"""Finding the images that a COCO file lists, which tools give by name or by any kind of path."""

from collections import defaultdict
from itertools import chain
from pathlib import Path, PureWindowsPath

from repro.data.readers.base import (
    ANY_DEPTH,
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    file_names,
    walk_folders,
)
from repro.data.readers.coco_files import Document, Image
from repro.data.readers.tree import Tree, split_in
from repro.errors import InputError, first_few
from repro.files import NOT_DATA


class ImageFinder:
    """The images under some folders, by name."""

    def __init__(self, tree: Tree, roots: list[Path]) -> None:
        self.used: set[Path] = set()  # the folders of the images located so far
        self._tree = tree
        self._folders: dict[str, list[Path]] = defaultdict(list)
        self._splits: dict[Path, str | None] = {}
        walks = (walk_folders(root, ANY_DEPTH, split_of=tree.split_of) for root in roots)
        for folder, _ in chain.from_iterable(walks):
            self._splits[folder] = tree.split_of(folder)
            for name in file_names(folder, IMAGE_SUFFIXES):
                self._folders[name].append(folder)

    def finds_any(self, document: Document) -> bool:
        return any(_base_name(image) in self._folders for image in document["images"])

    def finds_all(self, document: Document) -> bool:
        return all(_base_name(image) in self._folders for image in document["images"])

    def locate(self, image: Image, file: Path) -> Path:
        """Of the images with the right base name, the one that fits the JSON file best."""
        name, stated = _base_name(image), image["file_name"]
        if not (folders := self._folders.get(name)):
            raise InputError(
                f"{file} lists the image '{stated}', which is nowhere under {self._tree.root}."
            )
        best = folders[0] if len(folders) == 1 else self._best_folder(folders, stated, file)
        self.used.add(best)
        return best / name

    def _best_folder(self, folders: list[Path], stated: str, file: Path) -> Path:
        parts, split = PureWindowsPath(stated).parts[:-1], self._tree.split_of(file)

        def fit(folder: Path) -> tuple[int, bool, bool]:
            """Prefer the longest matching end of the path, then the same split, then nearness."""
            matching = sum(folder.parts[-n:] == parts[-n:] for n in range(1, len(parts) + 1))
            return matching, self._splits[folder] == split, folder.is_relative_to(file.parent)

        *_, second, best = sorted(folders, key=fit)
        if fit(second) == fit(best):
            raise InputError(
                f"{file}: the image '{stated}' is in each of {first_few(folders)}. Put an empty "
                f"file named {NOT_DATA} in any folder that is not part of the dataset."
            )
        return best


def find_images(tree: Tree, documents: dict[Path, Document]) -> ImageFinder:
    """The images under the source or, for a folder of JSON files alone, in a folder beside it."""
    inside = ImageFinder(tree, [tree.root])
    is_flat = all(file.parent == tree.root for file in documents)
    if not is_flat or any(map(inside.finds_any, documents.values())):
        return inside
    _, siblings = next(walk_folders(tree.root.parent, depth=0))
    roots = [
        folder
        for name, folder in siblings.items()
        if name in (*IMAGE_FOLDERS, "data") or split_in(name)
    ]
    return ImageFinder(Tree(tree.root.parent), roots)


def _base_name(image: Image) -> str:
    return image["file_name"].replace("\\", "/").rpartition("/")[2]
