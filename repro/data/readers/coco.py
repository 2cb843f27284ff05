"""COCO's layout: a JSON file for each split, with the images in a folder nearby."""

from pathlib import Path

import numpy as np

from repro.data.readers.base import ParsedSource, Sample
from repro.data.readers.coco_files import Annotation, Document, Image, read_file, split_files
from repro.data.readers.coco_images import find_images
from repro.data.readers.tree import Tree
from repro.data.split import Kind, is_test
from repro.errors import InputError, first_few


def read(tree: Tree, names: list[str] | None = None) -> ParsedSource:
    """Read one JSON file, or all those under a folder."""
    parsed, root = ParsedSource([], watch=tree.watch()), tree.root
    files = split_files(parsed, tree)
    if root.is_file():
        tree = Tree(root.parents[1] if root.parent.name.lower() == "annotations" else root.parent)
    documents = {file: read_file(parsed, file, tree.split_of(file)) for file in files}
    if not documents:
        return parsed
    unlabelled = {
        file
        for file, document in documents.items()
        if is_test(tree.split_of(file)) and not document["annotations"]
    }
    labelled = {file: document for file, document in documents.items() if file not in unlabelled}
    labels = _set_classes(parsed, labelled or documents)
    parsed.classes = parsed.classes or names or []

    finder = find_images(tree, documents)
    files_by_split: dict[str, Path] = {}
    for file, document in documents.items():
        split = tree.split_of(file) or "all"
        if file in unlabelled and labelled and not finder.finds_all(document):
            parsed.watch.files(*(path for path in tree.folders if tree.split_of(path) == split))
            parsed.notes.append(f"Skipped {file}: it has no labels, and its images are missing.")
            continue
        if not document["images"]:
            parsed.notes.append(f"{file} lists no images.")
        elif files_by_split.setdefault(split, file) != file:
            raise InputError(
                f"{files_by_split[split]} and {file} both look like the {split} split. Pass just "
                "one with --from."
            )
        annotations = _annotations_by_image(file, document, labels)
        samples = [
            _sample(finder.locate(entry, file), entry, annotations[str(entry["id"])], labels)
            for entry in document["images"]
        ]
        parsed.add(split, samples)
        if samples and file in unlabelled:
            parsed.unlabelled.add(split)
    parsed.watch.files(*finder.used)
    if outside := sorted(folder for folder in finder.used if not folder.is_relative_to(tree.root)):
        parsed.notes.append(f"The images of {root} are read from {first_few(outside)}.")
    return parsed


def _set_classes(parsed: ParsedSource, documents: dict[Path, Document]) -> dict[int, int]:
    """Fill in the classes, in order of id. Return the class index of each category id."""
    names: dict[int, str] = {}
    for file, document in documents.items():
        for category in document["categories"]:
            if names.setdefault(category["id"], category["name"]) != category["name"]:
                raise InputError(
                    f"{file}: category {category['id']} is '{category['name']}' here, and "
                    f"'{names[category['id']]}' elsewhere in the dataset. Make them agree."
                )
    groups = _grouping_ids(list(documents.values()))
    class_names = {name for category_id, name in names.items() if category_id not in groups}
    # A group that shares a class's name goes last, since a name stands for its first category.
    namesakes = {category_id for category_id in groups if names[category_id] in class_names}
    ids = sorted(names.keys() - namesakes) + sorted(namesakes)
    parsed.classes, parsed.category_ids = [names[category_id] for category_id in ids], ids
    parsed.groups = [names[category_id] for category_id in sorted(groups - namesakes)]
    return {category_id: label for label, category_id in enumerate(ids)}


def _grouping_ids(documents: list[Document]) -> set[int]:
    """Categories such as Roboflow's first, which have no boxes and are others' supercategory."""
    categories = [category for document in documents for category in document["categories"]]
    parents = {str(category.get("supercategory")).strip() for category in categories}
    used = {row["category_id"] for document in documents for row in document["annotations"]}
    return {
        category["id"]
        for category in categories
        if category["name"] in parents - {str(category.get("supercategory")).strip()}
    } - used


def _annotations_by_image(
    file: Path, document: Document, labels: dict[int, int]
) -> dict[str, list[Annotation]]:
    grouped: dict[str, list[Annotation]] = {}
    for position, image in enumerate(document["images"]):
        if str(image["id"]) in grouped:
            raise InputError(f"{file}, images[{position}]: the id {image['id']} is used twice.")
        grouped[str(image["id"])] = []
    for position, annotation in enumerate(document["annotations"]):
        image_id, category = str(annotation["image_id"]), annotation["category_id"]
        if image_id not in grouped:
            raise InputError(f"{file}, annotations[{position}]: there is no image {image_id}.")
        if category not in labels:
            raise InputError(f"{file}, annotations[{position}]: there is no category {category}.")
        grouped[image_id].append(annotation)
    return grouped


def _sample(
    image: Path, entry: Image, annotations: list[Annotation], labels: dict[int, int]
) -> Sample:
    width, height = entry.get("width"), entry.get("height")
    is_ignored = [bool(row.get("iscrowd") or row.get("ignore")) for row in annotations]
    return Sample(
        image,
        np.array([row["bbox"] for row in annotations]).reshape(-1, 4),
        np.array([labels[row["category_id"]] for row in annotations], np.int64),
        np.where(is_ignored, Kind.IGNORED, Kind.OBJECT),
        stated_size=(width, height) if width and height else None,
        id=str(entry["id"]),
    )
