"""The `coco` protocol and AP by size, through hotcoco, a faster implementation of pycocotools."""

from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval

from repro.arrays import Array
from repro.data.split import Kind, Split
from repro.scoring.detections import Detections
from repro.scoring.evaluation import ScoringInputs, apply_ignore_rules
from repro.scoring.protocols import PROTOCOLS

AITOD_MAX_DET = 1500  # for each image and class
# The square root of an area, in pixels, as AI-TOD's evaluator has them (Wang et al., 2021).
_AITOD_BANDS = {"vt": (0, 8), "t": (8, 16), "s": (16, 32), "m": (32, 1e5)}


def coco_evaluator(inputs: ScoringInputs, **params: Any) -> COCOeval:
    """With its matching done. Ignored regions are discarded, and ignored boxes are `iscrowd`."""
    split, gt_mask = inputs.split, inputs.gt_mask
    gt = COCO.from_arrays(
        [
            {"id": index, "width": width, "height": height, "file_name": split.files[index]}
            for index, (width, height) in enumerate(split.sizes.tolist())
        ],
        [{"id": label, "name": name} for label, name in enumerate(split.classes)],
        split.image[gt_mask],
        split.label[gt_mask],
        split.boxes[gt_mask],
        ids=np.arange(1, gt_mask.sum() + 1),
        area=split.boxes[gt_mask, 2] * split.boxes[gt_mask, 3],
        iscrowd=split.kind[gt_mask] == Kind.IGNORED,
    )
    detections = inputs.detections[inputs.detections.label >= 0]
    results = np.column_stack(
        [detections.image, detections.boxes, detections.score, detections.label]
    )
    evaluator = COCOeval(gt, gt.load_res(results), "bbox")
    for name, value in params.items():
        setattr(evaluator.params, name, value)
    evaluator.evaluate()
    return evaluator


def coco_metrics(inputs: ScoringInputs) -> dict[str, Any]:
    """The fields of a `Score`."""
    precision, recall = _precision_and_recall(coco_evaluator(inputs))
    all_areas = precision[..., 0]
    by_class = {}
    for label, name in enumerate(inputs.split.classes):
        ap = _mean_percent(all_areas[..., label])
        if ap is not None:
            by_class[name] = {"ap50": _mean_percent(all_areas[0, :, label]), "ap": ap}
    return {
        "ap50": _mean_percent(all_areas[0]),
        "ap75": _mean_percent(all_areas[5]),
        "ap": _mean_percent(all_areas),
        "classes": by_class,
        "ar": {
            max_det: _mean_percent(recall[..., index]) for index, max_det in enumerate((1, 10, 100))
        },
        "ap_by_size": {
            size: _mean_percent(precision[..., index])
            for index, size in enumerate(("small", "medium", "large"), start=1)
        },
    }


def aitod_ap_by_size(split: Split, detections: Detections) -> dict[str, float | None]:
    """mAP50-95 of very tiny, tiny, small and medium objects. None for a band that has none."""
    evaluator = coco_evaluator(
        apply_ignore_rules(split, detections, PROTOCOLS["coco"]),
        max_dets=[AITOD_MAX_DET],
        area_rng=[[low**2, high**2] for low, high in _AITOD_BANDS.values()],
        area_rng_lbl=list(_AITOD_BANDS),
    )
    precision, _ = _precision_and_recall(evaluator)
    return {size: _mean_percent(precision[..., index]) for index, size in enumerate(_AITOD_BANDS)}


def _precision_and_recall(evaluator: COCOeval) -> tuple[Array, Array]:
    """Precision, (IoU thresholds, recalls, classes, area ranges), at the last max_det.

    And recall, (IoU thresholds, classes, max_dets), in the first area range.
    """
    evaluator.accumulate()
    assert evaluator.eval is not None
    precision, recall = (np.asarray(evaluator.eval[key]) for key in ("precision", "recall"))
    return precision[..., -1], recall[:, :, 0]


def _mean_percent(values: Array) -> float | None:
    """Leaves out the -1 with which COCO marks entries that have no ground truth."""
    defined = values[values >= 0]
    return float(100 * defined.mean()) if len(defined) else None
