"""Scoring under a named protocol."""

from dataclasses import replace
from typing import Any

from repro.arrays import Array
from repro.data.split import Split
from repro.scoring.curves import operating_point, precision_curve
from repro.scoring.detections import Detections
from repro.scoring.evaluation import (
    Evaluation,
    Scored,
    apply_regions,
    cap_size,
    evaluate,
    images_at_cap,
)
from repro.scoring.metrics import Score
from repro.scoring.protocols import PROTOCOLS, Rules


def score(split: Split, detections: Detections, protocol: str) -> Score:
    rules = PROTOCOLS[protocol]
    scored = apply_regions(split, detections, rules)
    if protocol == "coco":
        from repro.scoring.coco import coco_figures  # its library is slow to import

        figures = coco_figures(scored)
    else:
        evaluation = evaluate(scored, rules)
        figures = _ap_figures(split, evaluation)
        if protocol == "visdrone":
            figures["ar"] = _recall_by_cap(scored, evaluation)
        else:
            _add_operating_point(figures, evaluation)
    cap, reached = cap_size(split, rules.cap), images_at_cap(scored, rules.cap)
    return Score(**figures, cap=cap, images_at_cap=reached)


def score_all(split: Split, detections: Detections) -> dict[str, Score]:
    return {protocol: score(split, detections, protocol) for protocol in PROTOCOLS}


def ap50_and_ap(split: Split, detections: Detections, rules: Rules) -> tuple[float, float]:
    """Just the two headline figures, under any rules."""
    evaluation = evaluate(apply_regions(split, detections, rules), rules)
    return evaluation.percent(evaluation.ap[:, 0]), evaluation.percent(evaluation.ap)


def precision_curves(split: Split, detections: Detections, protocol: str) -> dict[str, Array]:
    """Each class's precision in percent, at IoU 0.5 and recalls of 0 to 100%."""
    rules = PROTOCOLS[protocol]
    evaluation = evaluate(apply_regions(split, detections, rules), rules)
    return {
        split.classes[label]: 100 * precision_curve(rankings[0], rules.curve)
        for label, rankings in zip(evaluation.classes, evaluation.rankings, strict=True)
    }


def _ap_figures(split: Split, evaluation: Evaluation) -> dict[str, Any]:
    ap = evaluation.ap
    return {
        "ap50": evaluation.percent(ap[:, 0]),
        "ap75": evaluation.percent(ap[:, 5]),
        "ap": evaluation.percent(ap),
        "classes": {
            split.classes[label]: {"ap50": 100 * row[0], "ap": 100 * row.mean()}
            for label, row in zip(evaluation.classes, ap, strict=True)
        },
    }


def _add_operating_point(figures: dict[str, Any], evaluation: Evaluation) -> None:
    figures["threshold"], *rates = operating_point([row[0] for row in evaluation.rankings])
    for name, by_class in zip(("precision", "recall"), rates, strict=True):
        figures[name] = evaluation.percent(by_class)
        for of_class, rate in zip(figures["classes"].values(), by_class, strict=True):
            of_class[name] = 100 * rate


def _recall_by_cap(scored: Scored, full: Evaluation) -> dict[int, float]:
    rules = full.rules
    evaluations = {
        max_det: evaluate(scored, replace(rules, cap=replace(rules.cap, max_det=max_det)))
        for max_det in (1, 10, 100)
    } | {rules.cap.max_det: full}
    return {max_det: one.percent(one.recall) for max_det, one in evaluations.items()}
