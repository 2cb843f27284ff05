"""The `coco` protocol, through hotcoco, a faster implementation of pycocotools."""

from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval

from repro.arrays import Array
from repro.data.split import Kind
from repro.scoring.evaluation import ScoringInputs


def coco_metrics(inputs: ScoringInputs) -> dict[str, Any]:
    """The fields of a `Score`. Ignored regions are discarded, and ignored boxes are `iscrowd`."""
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
    evaluation = COCOeval(gt, gt.load_res(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    # (IoU thresholds, recalls, classes, area ranges), at max_det 100
    precision = np.asarray(evaluation.eval["precision"])[..., -1]
    # (IoU thresholds, classes, max_dets), over all areas
    recall = np.asarray(evaluation.eval["recall"])[:, :, 0]
    all_areas = precision[..., 0]
    by_class = {}
    for label, name in enumerate(split.classes):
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


def _mean_percent(values: Array) -> float | None:
    """Leaves out the -1 with which COCO marks entries that have no ground truth."""
    defined = values[values >= 0]
    return float(100 * defined.mean()) if len(defined) else None
