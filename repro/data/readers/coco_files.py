"""COCO's JSON documents, and telling a source's label files from its other JSON files."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, Field, StringConstraints, TypeAdapter
from typing_extensions import NotRequired, TypedDict  # noqa: UP035  (pydantic needs these in 3.11)

from repro.data.readers.base import ParsedSource
from repro.data.readers.tree import Tree, split_pattern
from repro.data.rows import MAX_COORDINATE
from repro.data.split import is_test
from repro.data.watch import CONVERTED, INDEX
from repro.errors import InputError
from repro.schema import read_json

_Position = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
_Length = Annotated[float, Field(ge=0, le=MAX_COORDINATE)]
Xywh = tuple[_Position, _Position, _Length, _Length]

_OTHER_TASKS = ("captions_", "person_keypoints_")  # COCO ships these beside the boxes
# The second spellings are HIT-UAV's.
_FILE_NAME = Field(validation_alias=AliasChoices("file_name", "filename"))
_ANNOTATIONS = Field(validation_alias=AliasChoices("annotations", "annotation"))


class Image(TypedDict):
    id: int | str
    file_name: Annotated[str, _FILE_NAME]
    width: NotRequired[int | None]
    height: NotRequired[int | None]


class Annotation(TypedDict):
    image_id: int | str
    category_id: int
    bbox: Xywh
    iscrowd: NotRequired[bool | None]
    ignore: NotRequired[int | bool | None]


class Category(TypedDict):
    id: int
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    supercategory: NotRequired[Any]


class Document(TypedDict):
    images: list[Image]
    annotations: Annotated[list[Annotation], _ANNOTATIONS]
    categories: list[Category]


class _ImageInfo(TypedDict):
    images: list[Image]
    categories: NotRequired[list[Category]]


class _Score(TypedDict):
    score: float


class _Results(TypedDict):
    annotations: Annotated[list[_Score], _ANNOTATIONS]


def read_file(parsed: ParsedSource, file: Path, split: str | None) -> Document:
    """One split's file. A test split's may list images alone."""
    parsed.watch.files(file)
    if not is_test(split) or _has_annotations(file.read_bytes()):
        return read_json(file, TypeAdapter(Document))
    info = read_json(file, TypeAdapter(_ImageInfo))
    return Document(images=info["images"], annotations=[], categories=info.get("categories", []))


def split_files(parsed: ParsedSource, tree: Tree) -> list[Path]:
    """The JSON files of a source that each hold a split, or look as if they should."""
    if tree.root.is_file():
        return [tree.root] if tree.root.suffix.lower() == ".json" else []
    labels, scores, others = [], {}, {}
    for file in (file for folder in tree.folders for file in tree.files(folder, [".json"])):
        is_our_index = file.name == INDEX and file.with_name(CONVERTED).is_dir()
        if is_our_index or file.name.startswith(_OTHER_TASKS):
            continue
        content = file.read_bytes()
        if not _has_annotations(content):
            others[file] = b'"images"' in content
        elif found := b'"score"' in content and _scores(file):
            scores[file] = found
        else:
            labels.append(file)

    # Labels can have scores too: flags of 0 and 1, as VisDrone's, or those of pseudo-labels.
    taken = set(map(tree.split_of, labels))
    in_train = {split_pattern(file) for file in scores if tree.split_of(file) == "train"}
    for file, found in scores.items():
        parsed.watch.files(file)
        split = tree.split_of(file)
        is_needed = split not in taken and (split or not taken)
        if is_needed and (split_pattern(file) in in_train or found <= {0, 1}):
            labels.append(file)
        else:
            parsed.notes.append(f"Skipped {file}: its annotations have scores, as results do.")
    if not labels:
        parsed.notes += _near_miss(list(others), tree)
        return []

    # An empty, cut or unlabelled file is returned too, to be read or refused by its name.
    taken = set(map(tree.split_of, labels))
    patterns, folders = set(map(split_pattern, labels)), {file.parent for file in labels}
    for file, mentions_images in others.items():
        split = tree.split_of(file)
        if split is None or split in taken:
            continue
        is_beside = file.parent in folders
        if is_beside:
            parsed.watch.files(file)
        if (
            split_pattern(file) in patterns
            or (mentions_images and (is_beside or is_test(split)) and _lists_images(file))
            or (is_beside and _is_empty_or_cut(file))
        ):
            labels.append(file)
    return sorted(labels)


def _has_annotations(content: bytes) -> bool:
    if content[:64].lstrip().startswith(b"["):  # results, or Label Studio's own export
        return False
    return b'"annotations"' in content or (b'"annotation"' in content and b'"images"' in content)


def _scores(file: Path) -> set[float]:
    """The scores in a file, if every annotation has one."""
    try:
        return {row["score"] for row in read_json(file, TypeAdapter(_Results))["annotations"]}
    except InputError:
        return set()


def _lists_images(file: Path) -> bool:
    try:
        return bool(read_json(file, TypeAdapter(_ImageInfo)))
    except InputError:
        return False


def _is_empty_or_cut(file: Path) -> bool:
    """An empty list is neither: it is the results of a detector that found nothing."""
    try:
        return read_json(file, TypeAdapter(Any)) in ({}, None)
    except InputError:
        return True


def _near_miss(files: list[Path], tree: Tree) -> list[str]:
    """What keeps the likeliest of these files from being COCO labels."""
    for file in sorted(files, key=lambda file: tree.split_of(file) is None)[:1]:
        try:
            content = read_json(file, TypeAdapter(Any))
        except InputError as error:
            return [f"{error}."]
        keys = content if isinstance(content, dict) else {}
        missing = [f"`{key}`" for key in Document.__annotations__ if key not in keys]
        return [f"{file} is not a COCO label file: it lacks {', '.join(missing)}."]
    return []
