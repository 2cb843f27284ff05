"""Stock ultralytics' scorer, on our labels and detections."""

from types import SimpleNamespace

import numpy as np
import torch

from repro.arrays import offsets_from_ids
from repro.boxes import xywh_to_xyxy
from repro.data.split import Kind, Split
from repro.models.stock import ultralytics_attribute
from repro.scoring.detections import Detections
from repro.scoring.evaluation import cap_size
from repro.scoring.protocols import PROTOCOLS


def stock_ap(split: Split, found: Detections) -> tuple[np.ndarray, ...]:
    """Stock's own matching and AP, of detections that are best first: AP, P and R by class."""
    objects = split.kind == Kind.OBJECT
    cap = cap_size(split, PROTOCOLS["ultralytics-8.4"].cap)
    truth, boxes = (
        torch.from_numpy(xywh_to_xyxy(one)).float() for one in (split.boxes[objects], found.boxes)
    )
    true_label, label = torch.from_numpy(split.label[objects]), torch.from_numpy(found.label)
    validator = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10))
    match, overlap = (
        ultralytics_attribute("engine.validator.BaseValidator").match_predictions,
        ultralytics_attribute("utils.metrics.box_iou"),
    )
    true_starts, starts = (
        offsets_from_ids(split.image[objects], len(split)),
        offsets_from_ids(found.image, len(split)),
    )
    hits, kept = [], []
    for index in range(len(split)):
        true = slice(*true_starts[index : index + 2])
        own = slice(starts[index], min(starts[index + 1], starts[index] + cap))
        kept.append(np.arange(own.start, own.stop))
        if true.start < true.stop:
            hits.append(
                match(validator, label[own], true_label[true], overlap(truth[true], boxes[own]))
            )
        else:
            hits.append(torch.zeros(len(kept[-1]), 10, dtype=torch.bool))
    scored = found[np.concatenate(kept)]
    arguments = torch.cat(hits).numpy(), scored.score, scored.label, true_label.numpy()
    _, _, precision, recall, _, ap, *_ = ultralytics_attribute("utils.metrics.ap_per_class")(
        *arguments
    )
    return ap, precision, recall
