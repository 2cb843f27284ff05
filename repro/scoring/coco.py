"""The `coco` protocol, through hotcoco."""

from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval

from repro.arrays import Array
from repro.data.split import Kind
from repro.scoring.evaluation import Scored


def coco_figures(scored: Scored) -> dict[str, Any]:
    """The fields of a `Score`. Ignored regions are discarded, and ignored boxes are crowds."""
    split, rows = scored.split, scored.rows
    truth = COCO.from_arrays(
        [
            {"id": index, "width": width, "height": height, "file_name": split.files[index]}
            for index, (width, height) in enumerate(split.sizes.tolist())
        ],
        [{"id": label, "name": name} for label, name in enumerate(split.classes)],
        split.image[rows],
        split.label[rows],
        split.boxes[rows],
        ids=np.arange(1, rows.sum() + 1),
        area=split.boxes[rows, 2] * split.boxes[rows, 3],
        iscrowd=split.kind[rows] == Kind.IGNORED,
    )
    found = scored.detections[scored.detections.label >= 0]
    results = np.column_stack([found.image, found.boxes, found.score, found.label])
    evaluation = COCOeval(truth, truth.load_res(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., -1]  # IoU, recall, class, size
    recall = np.asarray(evaluation.eval["recall"])[:, :, 0]  # IoU, class, cap
    every_size = precision[..., 0]
    return {
        "ap50": _percent(every_size[0]),
        "ap75": _percent(every_size[5]),
        "ap": _percent(every_size),
        "classes": {
            name: {"ap50": _percent(every_size[0, :, label]), "ap": ap}
            for label, name in enumerate(split.classes)
            if (ap := _percent(every_size[..., label])) is not None
        },
        "ar": {cap: _percent(recall[..., index]) for index, cap in enumerate((1, 10, 100))},
        "ap_by_size": {
            size: _percent(precision[..., index])
            for index, size in enumerate(("small", "medium", "large"), start=1)
        },
    }


def _percent(values: Array) -> float | None:
    """COCO marks with -1 where there were no objects."""
    defined = values[values >= 0]
    return float(100 * defined.mean()) if len(defined) else None
