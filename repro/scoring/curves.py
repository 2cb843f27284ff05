"""One class's precision-recall curve and AP, and the best-F1 confidence threshold."""

from typing import NamedTuple

import numpy as np

from repro.arrays import Array
from repro.scoring.protocols import ApMethod

RECALLS = np.linspace(0, 1, 101)
_CONF_THRESHOLDS = np.linspace(0, 1, 1000)


class Ranking(NamedTuple):
    """One class's detections at one IoU threshold, by descending score."""

    tp: Array  # (detections,): True for a true positive, False for a false positive
    score: Array  # (detections,)
    num_gt: int


def precision_curve(ranking: Ranking, method: ApMethod) -> Array:
    """(101,): interpolated precision at each of `RECALLS`."""
    if not len(ranking.tp):
        return np.zeros_like(RECALLS)
    recall, precision = _curve_corners(ranking)
    if method in ("all-point", "101-point"):
        return np.append(_envelope(precision), 0)[np.searchsorted(recall, RECALLS)]
    # "ramp" runs from the last point straight to (1, 0), crediting recall that was never reached.
    end_recalls = [recall[-1], 1] if method == "drop" else [1]
    envelope = _envelope(np.concatenate([[1], precision, np.zeros(len(end_recalls))]))
    return np.interp(RECALLS, np.concatenate([[0], recall, end_recalls]), envelope)


def average_precision(ranking: Ranking, method: ApMethod) -> float:
    if method == "all-point":
        # Recall rises by 1 / num_gt at each true positive, and nowhere else.
        tp_ranks = np.flatnonzero(ranking.tp) + 1
        precision = np.arange(1, len(tp_ranks) + 1) / tp_ranks
        return float(_envelope(precision).sum() / ranking.num_gt)
    precision = precision_curve(ranking, method)
    return float(precision.mean() if method == "101-point" else np.trapezoid(precision, RECALLS))


def operating_point(rankings: list[Ranking]) -> tuple[float, Array, Array]:
    """The confidence threshold with the best mean F1, and each class's precision and recall there.

    As in ultralytics' `ap_per_class`, F1 is first smoothed over a tenth of the thresholds.
    """
    precision = np.zeros((len(rankings), len(_CONF_THRESHOLDS)))
    recall = np.zeros_like(precision)
    for index, (tp, score, num_gt) in enumerate(rankings):
        if len(tp):
            tp_count, det_count = tp.cumsum(), np.arange(1, len(tp) + 1)
            # Negated, because np.interp needs ascending x.
            recall[index] = np.interp(-_CONF_THRESHOLDS, -score, tp_count / num_gt, left=0)
            precision[index] = np.interp(-_CONF_THRESHOLDS, -score, tp_count / det_count, left=1)
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0)
    smoothed_f1 = np.convolve(np.pad(f1, 50, mode="edge"), np.ones(101) / 101, mode="valid")
    best = smoothed_f1.argmax()
    return float(_CONF_THRESHOLDS[best]), precision[:, best], recall[:, best]


def _curve_corners(ranking: Ranking) -> tuple[Array, Array]:
    """Recall and precision at each true positive, and at the end of each run of false positives.

    The plain curve has a point for every detection: recall = cumsum(tp) / num_gt, and precision =
    cumsum(tp) / rank. Along a run of false positives it falls vertically, so leaving out the
    points inside the run changes no AP.
    """
    is_corner = ranking.tp.copy()
    is_corner[:-1] |= ranking.tp[1:]
    is_corner[-1] = True
    corners = np.flatnonzero(is_corner)
    tp_count = ranking.tp[corners].cumsum()
    return tp_count / ranking.num_gt, tp_count / (corners + 1)


def _envelope(precision: Array) -> Array:
    """At each point, the highest precision at that recall or above."""
    return np.maximum.accumulate(precision[::-1])[::-1]
