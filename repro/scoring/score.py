"""Scoring under a named protocol."""

from dataclasses import replace
from typing import Any

import numpy as np

from repro.arrays import Array
from repro.data.split import Split
from repro.scoring.curves import operating_point, precision_curve
from repro.scoring.detections import Detections
from repro.scoring.evaluation import (
    Evaluation,
    ScoringInputs,
    apply_ignore_rules,
    count_images_at_max_det,
    effective_max_det,
    evaluate,
)
from repro.scoring.metrics import Score
from repro.scoring.protocols import PROTOCOLS, Rules


def score(split: Split, detections: Detections, protocol: str) -> Score:
    rules = PROTOCOLS[protocol]
    inputs = apply_ignore_rules(split, detections, rules)
    if protocol == "coco":
        from repro.scoring.coco import coco_metrics  # hotcoco is slow to import

        metrics = coco_metrics(inputs)
    else:
        evaluation = evaluate(inputs, rules)
        metrics = _ap_metrics(split, evaluation)
        if protocol == "visdrone":
            metrics["ar"] = _average_recalls(inputs, evaluation)
        else:
            _add_operating_point(metrics, evaluation)
    return Score(
        **metrics,
        cap=effective_max_det(split, rules.limit),
        images_at_cap=count_images_at_max_det(inputs, rules.limit),
    )


def score_all(split: Split, detections: Detections) -> dict[str, Score]:
    return {protocol: score(split, detections, protocol) for protocol in PROTOCOLS}


def ap50_and_ap(split: Split, detections: Detections, rules: Rules) -> tuple[float, float]:
    """AP50 and mAP50-95 in percent, under any rules."""
    evaluation = evaluate(apply_ignore_rules(split, detections, rules), rules)
    return evaluation.mean_percent(evaluation.ap[:, 0]), evaluation.mean_percent(evaluation.ap)


def precision_curves(split: Split, detections: Detections, protocol: str) -> dict[str, Array]:
    """Each class's precision in percent, at IoU 0.5 and recalls of 0 to 100%."""
    rules = PROTOCOLS[protocol]
    evaluation = evaluate(apply_ignore_rules(split, detections, rules), rules)
    return {
        split.classes[label]: 100 * precision_curve(rankings[0], rules.ap_method)
        for label, rankings in zip(evaluation.class_indices, evaluation.rankings, strict=True)
    }


def mean_precision_curve(split: Split, detections: Detections, protocol: str) -> list[float]:
    """As it is stored: the mean over classes, at recalls of 0, 2, ... 100%."""
    by_class = precision_curves(split, detections, protocol)
    return np.mean(list(by_class.values()), axis=0)[::2].round(2).tolist()


def _ap_metrics(split: Split, evaluation: Evaluation) -> dict[str, Any]:
    ap = evaluation.ap
    return {
        "ap50": evaluation.mean_percent(ap[:, 0]),
        "ap75": evaluation.mean_percent(ap[:, 5]),
        "ap": evaluation.mean_percent(ap),
        "classes": {
            split.classes[label]: {"ap50": 100 * row[0], "ap": 100 * row.mean()}
            for label, row in zip(evaluation.class_indices, ap, strict=True)
        },
    }


def _add_operating_point(metrics: dict[str, Any], evaluation: Evaluation) -> None:
    """Add precision and recall at IoU 0.5, at the confidence threshold with the best F1."""
    rankings_at_iou50 = [by_threshold[0] for by_threshold in evaluation.rankings]
    conf_threshold, precision, recall = operating_point(rankings_at_iou50)
    metrics["threshold"] = conf_threshold
    metrics["precision"] = evaluation.mean_percent(precision)
    metrics["recall"] = evaluation.mean_percent(recall)
    for index, class_metrics in enumerate(metrics["classes"].values()):
        class_metrics["precision"] = 100 * precision[index]
        class_metrics["recall"] = 100 * recall[index]


def _average_recalls(inputs: ScoringInputs, evaluation: Evaluation) -> dict[int, float]:
    """AR by max_det: at 1, 10, 100 and the protocol's limit, which `evaluation` was made with."""
    rules = evaluation.rules
    recalls = {}
    for max_det in (1, 10, 100):
        limited = evaluate(inputs, replace(rules, limit=replace(rules.limit, max_det=max_det)))
        recalls[max_det] = limited.mean_percent(limited.recall)
    recalls[rules.limit.max_det] = evaluation.mean_percent(evaluation.recall)
    return recalls
