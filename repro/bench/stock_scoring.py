"""Stock ultralytics' scorer, on our labels and detections."""

from types import SimpleNamespace

import numpy as np
import torch

from repro.arrays import offsets_from_ids
from repro.boxes import xywh_to_xyxy
from repro.data.split import Kind, Split
from repro.models.stock import ultralytics_attribute
from repro.scoring.detections import Detections
from repro.scoring.evaluation import effective_max_det
from repro.scoring.protocols import PROTOCOLS


def stock_ap(split: Split, detections: Detections) -> tuple[np.ndarray, ...]:
    """AP, precision and recall by class. Each image's detections must be sorted by score."""
    match_predictions = ultralytics_attribute("engine.validator.BaseValidator").match_predictions
    box_iou = ultralytics_attribute("utils.metrics.box_iou")
    ap_per_class = ultralytics_attribute("utils.metrics.ap_per_class")
    validator = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10))
    max_det = effective_max_det(split, PROTOCOLS["ultralytics-8.4"].limit)

    is_object = split.kind == Kind.OBJECT
    gt_xyxy = torch.from_numpy(xywh_to_xyxy(split.boxes[is_object])).float()
    gt_labels = torch.from_numpy(split.label[is_object])
    gt_offsets = offsets_from_ids(split.image[is_object], len(split))
    pred_xyxy = torch.from_numpy(xywh_to_xyxy(detections.boxes)).float()
    pred_labels = torch.from_numpy(detections.label)
    pred_offsets = offsets_from_ids(detections.image, len(split))

    true_positives, kept = [], []
    for image in range(len(split)):
        gt = slice(gt_offsets[image], gt_offsets[image + 1])
        start = pred_offsets[image]
        pred = slice(start, min(pred_offsets[image + 1], start + max_det))
        kept.append(np.arange(pred.start, pred.stop))
        if gt.start < gt.stop:
            iou = box_iou(gt_xyxy[gt], pred_xyxy[pred])
            matched = match_predictions(validator, pred_labels[pred], gt_labels[gt], iou)
        else:
            matched = torch.zeros(len(kept[-1]), 10, dtype=torch.bool)
        true_positives.append(matched)
    scored = detections[np.concatenate(kept)]
    _, _, precision, recall, _, ap, *_ = ap_per_class(
        torch.cat(true_positives).numpy(), scored.score, scored.label, gt_labels.numpy()
    )
    return ap, precision, recall
