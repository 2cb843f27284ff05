"""The four protocols, as settings of one scorer."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from repro.arrays import Array
from repro.errors import InputError, unknown


@dataclass(frozen=True)
class Regions:
    """What becomes of the areas and objects that were not to be scored."""

    drop_boxes_inside: bool = False
    # An ignored box shields the detections on it; "counted" also counts it as an object missed.
    ignored_boxes: Literal["background", "shield", "counted"] = "background"


@dataclass(frozen=True)
class Cap:
    """How many detections of an image are scored."""

    max_det: int
    rule: Literal["best", "best of each class", "first"] = "best"
    grows: bool = False  # to the number of objects in the most crowded image


@dataclass(frozen=True)
class Matching:
    """How detections are paired with objects."""

    retries: bool  # a detection whose best object is taken tries the next
    ties: Literal["first", "last"]
    arithmetic: Literal["float32", "decimal", "linspace"]

    @property
    def thresholds(self) -> Array:
        """0.5 to 0.95. Whole-pixel boxes often lie exactly on one, so the last bit matters."""
        if self.arithmetic == "linspace":
            return np.linspace(0.5, 0.95, 10)
        decimals = np.arange(50, 100, 5) / 100
        return decimals.astype(np.float32) if self.arithmetic == "float32" else decimals


Curve = Literal["ramp", "drop", "exact", "sampled"]


@dataclass(frozen=True)
class Rules:
    """A protocol. Each field is one cause of the gaps between protocols."""

    regions: Regions
    cap: Cap
    matching: Matching
    curve: Curve
    weigh_by_images: bool = False


DEFAULT_PROTOCOL = "ultralytics-8.0"  # that of the papers, by which the best epoch is chosen too

PROTOCOLS = {
    "visdrone": Rules(
        Regions(drop_boxes_inside=True, ignored_boxes="counted"),
        Cap(500, "first"),
        Matching(retries=True, ties="last", arithmetic="decimal"),
        curve="exact",
        weigh_by_images=True,
    ),
    "ultralytics-8.0": Rules(
        Regions(),
        Cap(300),
        Matching(retries=False, ties="last", arithmetic="float32"),
        curve="ramp",
    ),
    "ultralytics-8.4": Rules(
        Regions(),
        Cap(300, grows=True),
        Matching(retries=True, ties="first", arithmetic="float32"),
        curve="drop",
    ),
    "coco": Rules(
        Regions(ignored_boxes="shield"),
        Cap(100, "best of each class"),
        Matching(retries=True, ties="last", arithmetic="linspace"),
        curve="sampled",
    ),
}


def known_protocol(name: str | None) -> str | None:
    if name is not None and name not in PROTOCOLS:
        raise InputError(unknown("protocol", name, PROTOCOLS))
    return name
