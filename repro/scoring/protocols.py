"""The four protocols, as settings of one scorer."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from repro.arrays import Array
from repro.errors import InputError, unknown


@dataclass(frozen=True)
class IgnoreRules:
    """How ignored regions and ignored ground-truth (gt) boxes are scored."""

    drop_boxes_in_regions: bool = False  # gt boxes and detections alike
    # background: a detection on an ignored box is a false positive.
    # ignored: it is neither a true nor a false positive, as with COCO's iscrowd.
    # ignored, missed: the same, but the box still counts as a missed object in recall.
    ignored_boxes: Literal["background", "ignored", "ignored, missed"] = "background"


@dataclass(frozen=True)
class DetectionLimit:
    """How many of an image's detections are scored, and which."""

    max_det: int
    keep: Literal["top score", "top score per class", "file order"] = "top score"
    grows_to_fit: bool = False  # max_det rises to the number of objects in the most crowded image


@dataclass(frozen=True)
class Matching:
    """How detections are matched to gt boxes."""

    try_next_best: bool  # when a detection's best gt box is matched already
    ties: Literal["first", "last"]  # which of the gt boxes with equal IoU is matched
    arithmetic: Literal["float32", "decimal", "linspace"]  # how IoU and its thresholds are rounded

    @property
    def iou_thresholds(self) -> Array:
        """0.5:0.05:0.95. Integer boxes often have exactly such an IoU, so the last bit matters."""
        if self.arithmetic == "linspace":
            return np.linspace(0.5, 0.95, 10)
        decimals = np.arange(50, 100, 5) / 100
        return decimals.astype(np.float32) if self.arithmetic == "float32" else decimals


# How the precision-recall curve is integrated.
# all-point: the exact area under the precision envelope, as in VOC 2010 and later.
# 101-point: the mean of the envelope at 101 recalls, as in COCO.
# ramp: trapezoids over 101 recalls, with a straight line from the last point to (1, 0).
# drop: the same, but precision drops to 0 at the last recall reached.
ApMethod = Literal["all-point", "101-point", "ramp", "drop"]


@dataclass(frozen=True)
class Rules:
    """A protocol. Each field is one cause of the gaps between protocols' scores."""

    ignore: IgnoreRules
    limit: DetectionLimit
    matching: Matching
    ap_method: ApMethod
    weigh_by_images: bool = False  # weigh each class's AP by the number of images that show it


DEFAULT_PROTOCOL = "ultralytics-8.0"  # the papers' protocol; it also selects the best epoch

PROTOCOLS = {
    "visdrone": Rules(
        IgnoreRules(drop_boxes_in_regions=True, ignored_boxes="ignored, missed"),
        DetectionLimit(500, keep="file order"),
        Matching(try_next_best=True, ties="last", arithmetic="decimal"),
        ap_method="all-point",
        weigh_by_images=True,
    ),
    "ultralytics-8.0": Rules(
        IgnoreRules(),
        DetectionLimit(300),
        Matching(try_next_best=False, ties="last", arithmetic="float32"),
        ap_method="ramp",
    ),
    "ultralytics-8.4": Rules(
        IgnoreRules(),
        DetectionLimit(300, grows_to_fit=True),
        Matching(try_next_best=True, ties="first", arithmetic="float32"),
        ap_method="drop",
    ),
    "coco": Rules(
        IgnoreRules(ignored_boxes="ignored"),
        DetectionLimit(100, keep="top score per class"),
        Matching(try_next_best=True, ties="last", arithmetic="linspace"),
        ap_method="101-point",
    ),
}


def known_protocol(name: str | None) -> str | None:
    if name is not None and name not in PROTOCOLS:
        raise InputError(unknown("protocol", name, PROTOCOLS))
    return name
