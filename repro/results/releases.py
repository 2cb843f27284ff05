"""Which release wrote a log, as far as its arguments show, and how that one picked best.pt."""

from collections.abc import Collection
from typing import NamedTuple

from repro.results.history import WEIGHTED, Fitness

AP_ALONE = Fitness("mAP50-95 alone", 0)  # since ultralytics 8.3.198


class Release(NamedTuple):
    name: str
    rules: tuple[Fitness, ...]  # that it may have followed. The first is the one used here
    obeys_split: bool = False  # before 8.4.159, training validates on val whatever `split` says


YOLOV5 = Release("YOLOv5", (WEIGHTED,))
UNKNOWN = Release("unknown", (WEIGHTED, AP_ALONE), obeys_split=True)
LATEST = Release("ultralytics 8.4.142 or later", (AP_ALONE,), obeys_split=True)


def release_with(keys: Collection[str]) -> Release:
    """Ultralytics logs no version, but it logs every argument that it has."""
    if "dlog" in keys and "end2end" not in keys:
        return LATEST
    if "rle" in keys or "end2end" in keys:
        return Release("ultralytics 8.4.0 to 8.4.141", (AP_ALONE,))
    if "compile" in keys:
        return Release("ultralytics 8.3.196 to 8.3.253", (AP_ALONE, WEIGHTED))
    if "overlap_mask" in keys:  # which they all have, so the list was not cut down
        return Release("ultralytics 8.3.195 or earlier", (WEIGHTED,))
    return UNKNOWN
