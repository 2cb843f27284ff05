"""The layouts that we read, and telling them apart."""

from collections.abc import Callable
from pathlib import Path

from repro.data.readers import carpk, coco, visdrone, voc, yolo
from repro.data.readers.base import Reading
from repro.errors import InputError, unknown

_READERS: dict[str, tuple[Callable[[Path], Reading], str]] = {
    "yolo": (yolo.read, "a data.yaml with `names`, `train` and `val`"),
    "coco": (coco.read, "a JSON file with `images`, `annotations` and `categories`"),
    "voc": (voc.read, "XML files in Annotations/ beside JPEGImages/, or beside the images"),
    "visdrone": (visdrone.read, "a folder with images/ and annotations/*.txt for each split"),
    "carpk": (carpk.read, "CARPK_devkit/data with Images/, Annotations/ and ImageSets/"),
}
_RECOGNISED = ("yolo", "coco", "voc", "visdrone")
_SINGLE_FILE = ("yolo", "coco")


def read_layout(path: Path, layout: str) -> Reading:
    """Read a source that is said to be in a layout."""
    if layout not in _READERS:
        raise InputError(unknown("format", layout, _READERS))
    if (reading := _try(path, layout)).splits:
        return reading
    raise InputError(f"found no labelled images in {path}. Expected {_READERS[layout][1]}.")


def recognise(path: Path) -> tuple[str, Reading]:
    """Read a source in the one layout that it has."""
    found: dict[str, Reading | InputError] = {}
    for layout in _RECOGNISED:
        try:
            if (reading := _try(path, layout)).splits:
                found[layout] = reading
        except InputError as error:  # it has this layout, with a fault
            found[layout] = error
    if not found:
        expected = "".join(f"\n  {layout}: {_READERS[layout][1]}" for layout in _RECOGNISED)
        raise InputError(f"found no labelled images in {path}. The layouts are:{expected}")
    if len(found) > 1:
        raise InputError(f"{path} has labels as {' and as '.join(found)}. Pick with --format.")
    layout, outcome = found.popitem()
    if isinstance(outcome, InputError):
        raise outcome
    return layout, outcome


def _try(path: Path, layout: str) -> Reading:
    return _READERS[layout][0](path) if path.is_dir() or layout in _SINGLE_FILE else Reading([])
