"""Which release wrote a log, as far as its arguments show, and how that one picked best.pt."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

from repro.results.history import Epoch

AnyEpoch = TypeVar("AnyEpoch", bound=Epoch)


class Fitness(NamedTuple):
    """What best.pt has the most of."""

    name: str
    ap50_weight: float

    def of(self, epoch: Epoch) -> float:
        return self.ap50_weight * epoch.ap50 + (1 - self.ap50_weight) * epoch.ap

    def best(self, history: Sequence[AnyEpoch]) -> AnyEpoch:
        """In every release, an epoch that ties overwrites best.pt."""
        return max(reversed(history), key=self.of)


WEIGHTED = Fitness("0.1 AP50 + 0.9 mAP50-95", 0.1)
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
