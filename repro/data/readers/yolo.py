"""YOLO's layouts: a text file of normalised boxes for each image, with or without a `data.yaml`."""

import os
from pathlib import Path

import numpy as np

from repro.boxes import cxcywh_to_xywh
from repro.data.readers import class_names, data_yaml, yolo_folders
from repro.data.readers.base import IMAGE_SUFFIXES, ParsedSource, Sample, file_names
from repro.data.readers.data_yaml import MAX_CLASSES, DataYaml
from repro.data.readers.tree import Tree
from repro.data.readers.yolo_rows import LabelParser
from repro.data.split import Kind
from repro.errors import first_few
from repro.schema import read_yaml


def read(tree: Tree, names: list[str] | None = None) -> ParsedSource:
    """Read the splits that a `data.yaml` gives, or else those that the folders show."""
    parsed, config = ParsedSource([], normalised=True), DataYaml()
    if file := data_yaml.find(tree):
        parsed.watch.files(file)
        config = read_yaml(file, DataYaml)
        parsed.classes = class_names.from_yaml(parsed, file, config)
    if tree.root.is_file() and file:
        tree = Tree(file.parent)

    image_folders = []
    if file and config.entries:
        splits = list(data_yaml.images_by_split(parsed, file, config, tree.root).items())
    elif image_folders := yolo_folders.labelled_folders(tree):
        parsed.watch.names = tree.watch().names
        parsed.watch.files(tree.root / "data.yaml")
        splits = yolo_folders.images_by_split(parsed, tree, image_folders)
    else:
        return ParsedSource([], notes=[f"{file} has no `train`, `val` or `test`."] if file else [])

    label_files = [_label_files(parsed, images) for _, images in splits]
    firsts = [next(filter(None, files)) for files in label_files if any(files)]
    folders = [up for first in firsts for up in yolo_folders.lineage(first.parent, tree.root)]
    parsed.classes = class_names.declared(parsed, config, [tree.root, *folders], names)

    parser = LabelParser(config.kpt_shape)
    for (split, images), files in zip(splits, label_files, strict=True):
        if any(files):
            parsed.add(split, _samples(parsed, parser, images, files))
        else:
            parsed.add_unlabelled(split, images)
    if image_folders:
        tree.add_unlabelled_splits(parsed, image_folders)
    if parsed.splits and not parsed.classes:
        parsed.classes = class_names.for_unnamed(parsed, tree.root, names)
    return parsed


def _label_files(parsed: ParsedSource, images: list[Path]) -> list[Path | None]:
    """Each image's label file, if it has one."""
    places = [os.path.split(image) for image in images]
    labels = {folder: _labels_for(parsed, Path(folder)) for folder in dict(places)}
    return [labels[folder].get(name.rpartition(".")[0]) for folder, name in places]


def _labels_for(parsed: ParsedSource, images: Path) -> dict[str, Path]:
    """The label files by stem, from the first likely folder that has one for any of the images."""
    parsed.watch.files(images)
    stems = {name.rpartition(".")[0] for name in file_names(images, IMAGE_SUFFIXES)}
    for folder in yolo_folders.label_folders(images):
        labels = parsed.read_folder(folder, [".txt"])
        if not stems.isdisjoint(labels):
            unused = labels.keys() - stems - {"classes"}
            parsed.note_skipped([labels[stem] for stem in unused], "label files with no image")
            return labels
    return {}


def _samples(
    parsed: ParsedSource, parser: LabelParser, images: list[Path], files: list[Path | None]
) -> list[Sample]:
    """As in ultralytics, an image with no label file is a background image."""
    if unlabelled := [image.name for image, file in zip(images, files, strict=True) if not file]:
        parsed.notes.append(
            f"Images with no label file count as background: {first_few(unlabelled)}."
        )
    samples = []
    for image, file in zip(images, files, strict=True):
        rows = parser.parse(file)
        label = rows.int_column(0, 0, (len(parsed.classes) or MAX_CLASSES) - 1, "class")
        xywh = cxcywh_to_xywh(rows.values[:, 1:])
        samples.append(Sample(image, xywh, label, np.full(len(label), Kind.OBJECT)))
    parser.refuse_keypoints(images[0].parent)
    return samples
