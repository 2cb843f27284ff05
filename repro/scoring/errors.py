"""Why a detector fails: TIDE's breakdown (Bolya et al., 2020), and the confusion matrix."""

from repro.data.split import Split
from repro.schema import Record
from repro.scoring.detections import Detections
from repro.scoring.evaluation import apply_ignore_rules
from repro.scoring.protocols import PROTOCOLS

ERROR_TYPES = {
    "cls": "the right place, the wrong class",
    "loc": "the right class, an IoU of 0.1 to 0.5",
    "both": "the wrong class, an IoU of 0.1 to 0.5",
    "dupe": "a second box on one object",
    "bkg": "a box on the background",
    "miss": "an object that no box comes near",
}
CONFUSION_MIN_SCORE = 0.25  # as in ultralytics' confusion matrix
_IOU = 0.5


class Errors(Record):
    ap50: float  # by COCO's rules, with no limit of detections
    gains: dict[str, float]  # by type: the points of AP50 that mending it alone would add
    counts: dict[str, int]
    classes: list[str]
    confusion: list[list[int]]  # [true class][predicted class], each with the background last


def find_errors(split: Split, detections: Detections) -> Errors:
    """Of all the detections: COCO's limit of 100 would turn a crowded image's into misses."""
    from repro.scoring.coco import coco_evaluator  # hotcoco is slow to import

    evaluator = coco_evaluator(
        apply_ignore_rules(split, detections, PROTOCOLS["coco"]),
        iou_thrs=[_IOU],
        max_dets=[max(len(detections), 1)],
        area_rng=[[0, 1e10]],
        area_rng_lbl=["all"],
    )
    tide = evaluator.tide_errors(pos_thr=_IOU, bg_thr=0.1)
    confusion = evaluator.confusion_matrix(iou_thr=_IOU, min_score=CONFUSION_MIN_SCORE)
    return Errors(
        ap50=100 * tide["ap_base"],
        gains={kind: 100 * tide["delta_ap"][kind.title()] for kind in ERROR_TYPES},
        counts={kind: tide["counts"][kind.title()] for kind in ERROR_TYPES},
        classes=split.classes,
        confusion=confusion["matrix"].tolist(),
    )
