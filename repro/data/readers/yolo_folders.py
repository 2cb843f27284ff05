"""Where YOLO labels lie for a folder of images, and a source's splits if no YAML gives them."""

from collections.abc import Iterator
from pathlib import Path

from repro.data.readers.base import IMAGE_FOLDERS, IMAGE_SUFFIXES, ParsedSource, walk_folders
from repro.data.readers.moved_paths import listed_images
from repro.data.readers.tree import SPLIT_NAMES, Tree, split_in

_USUAL_LISTS = ("train.txt", "val.txt", "valid.txt", "test.txt")


def label_folders(images: Path) -> Iterator[Path]:
    """The folders that may have the labels for a folder of images, the likeliest first."""
    for spelling in dict.fromkeys([images, images.resolve()]):  # ultralytics follows links first
        upwards = (spelling, *spelling.parents)
        for name in IMAGE_FOLDERS:
            if top := next((folder for folder in upwards if folder.name.lower() == name), None):
                yield _labels_beside(top) / spelling.relative_to(top)
    yield images
    if images.name.lower() in IMAGE_FOLDERS:
        yield images.parent
    else:
        yield images.parent / "labels" / images.name


def _labels_beside(images: Path) -> Path:
    usual = images.with_name("labels")
    return usual if usual.is_dir() else next(walk_folders(images.parent, 0))[1].get("labels", usual)


def labelled_folders(tree: Tree) -> list[Path]:
    """The top folder of each set of images that has label files."""
    tops = []
    for folder in tree.folders:
        stems = tree.stems(folder, IMAGE_SUFFIXES)
        if stems and any(stems & tree.stems(labels, [".txt"]) for labels in label_folders(folder)):
            named = (
                top
                for top in lineage(folder, tree.root)
                if top.name.lower() in IMAGE_FOLDERS or (top != tree.root and split_in(top.name))
            )
            tops.append(next(named, folder))
    return list(dict.fromkeys(tops))


def images_by_split(
    parsed: ParsedSource, tree: Tree, folders: list[Path]
) -> list[tuple[str, list[Path]]]:
    """By Darknet's lists such as `train.txt` above the folders, and otherwise by their names."""
    above = dict.fromkeys(parent for top in folders for parent in lineage(top, tree.root)[1:])
    listings = [
        (SPLIT_NAMES[file.stem.lower()], file)
        for folder in above
        for file in tree.files(folder, [".txt"])
        if file.stem.lower() in SPLIT_NAMES
    ]
    parsed.watch.files(*(folder / name for folder in above for name in _USUAL_LISTS))
    splits = [(split, listed_images(parsed, file, [tree.root])) for split, file in listings]
    listed = {split for split, _ in splits}
    in_lists = {image for _, images in splits for image in images}
    if listings and not in_lists:  # they were emptied, which is reported
        return splits
    for top in folders:
        if (split := tree.split_of(top)) not in listed and (split or not listed):
            images = parsed.read_images(top)
            if in_lists.isdisjoint(images):
                splits.append((split or "all", images))
    return splits


def lineage(folder: Path, root: Path) -> list[Path]:
    """A folder and its parents, as far as they are within `root`."""
    return [parent for parent in (folder, *folder.parents) if parent.is_relative_to(root)]
