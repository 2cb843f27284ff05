"""The dataset layouts (annotation formats) that can be read, and detecting which a source has."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from repro.data.readers import carpk, coco, data_yaml, visdrone, voc, yolo
from repro.data.readers.base import IMAGE_SUFFIXES, ParsedSource
from repro.data.readers.tree import Tree
from repro.errors import InputError, unknown


class _Reader(NamedTuple):
    read: Callable[[Tree, list[str] | None], ParsedSource]
    expects: str  # for error messages
    # False where the reader would make do with less, which counts only if no other layout is there.
    is_evident: Callable[[Tree], object] = lambda _: True


_READERS = {
    "yolo": _Reader(
        yolo.read, "a data.yaml, or labels/*.txt beside images/", data_yaml.names_classes
    ),
    "coco": _Reader(coco.read, "a JSON file with `images`, `annotations` and `categories`"),
    "voc": _Reader(voc.read, "XML files in Annotations/ beside JPEGImages/, or beside the images"),
    "visdrone": _Reader(
        visdrone.read,
        "a folder with images/ and annotations/*.txt for each split",
        visdrone.annotated_folders,
    ),
    "carpk": _Reader(carpk.read, "CARPK_devkit/data with Images/, Annotations/ and ImageSets/"),
}
DETECTABLE_LAYOUTS = ("yolo", "coco", "voc", "visdrone")


def check_layout(layout: str) -> None:
    if layout not in _READERS:
        raise InputError(unknown("format", layout, _READERS))


def read_layout(path: Path, layout: str, names: list[str] | None = None) -> ParsedSource:
    """Read a source in the given layout. `names` name the classes, if the source does not."""
    check_layout(layout)
    tree = Tree(path)
    if (parsed := _read(tree, layout, names)).splits:
        return parsed
    raise InputError(f"{_what_is_lacking(tree, parsed.notes)} Expected {_READERS[layout].expects}.")


def detect_layout(path: Path, names: list[str] | None = None) -> tuple[str, ParsedSource]:
    """The source's layout and contents. It must match exactly one layout."""
    tree = Tree(path)
    evident = [layout for layout in DETECTABLE_LAYOUTS if _READERS[layout].is_evident(tree)]
    outcomes: dict[str, ParsedSource | InputError] = {}
    near_misses = []
    for layout in dict.fromkeys([*evident, *DETECTABLE_LAYOUTS]):
        if outcomes and layout not in evident:
            break
        try:
            if (parsed := _read(tree, layout, names)).splits:
                outcomes[layout] = parsed
            near_misses += parsed.notes
        except InputError as error:  # it has this layout, but a file is broken
            outcomes[layout] = error
    if not outcomes:
        expected = "".join(
            f"\n  {layout}: {_READERS[layout].expects}" for layout in DETECTABLE_LAYOUTS
        )
        raise InputError(f"{_what_is_lacking(tree, near_misses)} The layouts are:{expected}")
    if len(outcomes) > 1:
        raise InputError(f"{path} has labels as {' and as '.join(outcomes)}. Pick with --format.")
    layout, outcome = outcomes.popitem()
    if isinstance(outcome, InputError):
        raise outcome
    return layout, outcome


def _read(tree: Tree, layout: str, names: list[str] | None) -> ParsedSource:
    parsed = _READERS[layout].read(tree, names)
    for path in parsed.watch.contents:  # whose stamp covers its names too
        parsed.watch.names.pop(path, None)
    return parsed


def _what_is_lacking(tree: Tree, near_misses: list[str]) -> str:
    if near_misses:
        return " ".join(dict.fromkeys(near_misses))
    image, label = (
        next((file for folder in tree.folders for file in tree.files(folder, suffixes)), None)
        for suffixes in (IMAGE_SUFFIXES, [".txt"])
    )
    if image:
        return f"found no label file for {image}, or for any other image."
    if label:
        return f"{tree.root} has text files, such as {label}, but no images."
    return f"found no labelled images in {tree.root}."
