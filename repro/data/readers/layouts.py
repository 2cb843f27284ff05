"""The dataset layouts (annotation formats) that can be read, and detecting which a source has."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from repro.data.readers import carpk, coco, visdrone, voc, yolo
from repro.data.readers.base import ParsedSource
from repro.errors import InputError, unknown


class _Reader(NamedTuple):
    read: Callable[[Path], ParsedSource]
    expects: str  # for error messages


_READERS = {
    "yolo": _Reader(yolo.read, "a data.yaml with `names`, `train` and `val`"),
    "coco": _Reader(coco.read, "a JSON file with `images`, `annotations` and `categories`"),
    "voc": _Reader(voc.read, "XML files in Annotations/ beside JPEGImages/, or beside the images"),
    "visdrone": _Reader(
        visdrone.read, "a folder with images/ and annotations/*.txt for each split"
    ),
    "carpk": _Reader(carpk.read, "CARPK_devkit/data with Images/, Annotations/ and ImageSets/"),
}
DETECTABLE_LAYOUTS = ("yolo", "coco", "voc", "visdrone")
_SINGLE_FILE = ("yolo", "coco")


def read_layout(path: Path, layout: str, names: list[str] | None = None) -> ParsedSource:
    """Read a source in the given layout. `names` name the classes, if the source does not."""
    if layout not in _READERS:
        raise InputError(unknown("format", layout, _READERS))
    if (parsed := _read_if_present(path, layout)).splits:
        return parsed
    raise InputError(f"found no labelled images in {path}. Expected {_READERS[layout].expects}.")


def detect_layout(path: Path, names: list[str] | None = None) -> tuple[str, ParsedSource]:
    """The source's layout and contents. It must match exactly one layout."""
    outcomes: dict[str, ParsedSource | InputError] = {}
    for layout in DETECTABLE_LAYOUTS:
        try:
            if (parsed := _read_if_present(path, layout)).splits:
                outcomes[layout] = parsed
        except InputError as error:  # it has this layout, but a file is broken
            outcomes[layout] = error
    if not outcomes:
        expected = "".join(
            f"\n  {layout}: {_READERS[layout].expects}" for layout in DETECTABLE_LAYOUTS
        )
        raise InputError(f"found no labelled images in {path}. The layouts are:{expected}")
    if len(outcomes) > 1:
        raise InputError(f"{path} has labels as {' and as '.join(outcomes)}. Pick with --format.")
    layout, outcome = outcomes.popitem()
    if isinstance(outcome, InputError):
        raise outcome
    return layout, outcome


def _read_if_present(path: Path, layout: str) -> ParsedSource:
    if path.is_dir() or layout in _SINGLE_FILE:
        return _READERS[layout].read(path)
    return ParsedSource([])
