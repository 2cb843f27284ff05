"""From a class's ranked hits to its precision-recall curve, its AP, and an operating point."""

from typing import NamedTuple

import numpy as np

from repro.arrays import Array
from repro.scoring.protocols import Curve

RECALLS = np.linspace(0, 1, 101)
_SCORES = np.linspace(0, 1, 1000)


class Ranking(NamedTuple):
    """A class's detections at one IoU threshold, best first."""

    hit: Array
    score: Array
    objects: int


def precision_curve(ranking: Ranking, curve: Curve) -> Array:
    """Precision at each of `RECALLS`, as the protocol reads it."""
    if not len(ranking.hit):
        return np.zeros_like(RECALLS)
    recall, precision = _turning_points(ranking)
    if curve in ("exact", "sampled"):
        return np.append(_envelope(precision), 0)[np.searchsorted(recall, RECALLS)]
    # "ramp" runs on from the last point to (1, 0), and so credits objects that were never found.
    ending = [recall[-1], 1] if curve == "drop" else [1]
    envelope = _envelope(np.concatenate([[1], precision, np.zeros(len(ending))]))
    return np.interp(RECALLS, np.concatenate([[0], recall, ending]), envelope)


def average_precision(ranking: Ranking, curve: Curve) -> float:
    if curve == "exact":
        ranks = np.flatnonzero(ranking.hit) + 1
        return float(_envelope(np.arange(1, len(ranks) + 1) / ranks).sum() / ranking.objects)
    precision = precision_curve(ranking, curve)
    return float(precision.mean() if curve == "sampled" else np.trapezoid(precision, RECALLS))


def operating_point(rankings: list[Ranking]) -> tuple[float, Array, Array]:
    """The score threshold with the best smoothed mean F1, and each class's P and R there."""
    precision, recall = np.zeros((2, len(rankings), len(_SCORES)))
    for index, (hit, score, objects) in enumerate(rankings):
        if len(hit):
            hits = hit.cumsum()
            recall[index] = np.interp(-_SCORES, -score, hits / objects, left=0)
            precision[index] = np.interp(
                -_SCORES, -score, hits / np.arange(1, len(hit) + 1), left=1
            )
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0)
    best = np.convolve(np.pad(f1, 50, mode="edge"), np.ones(101) / 101, mode="valid").argmax()
    return float(_SCORES[best]), precision[:, best], recall[:, best]


def _turning_points(ranking: Ranking) -> tuple[Array, Array]:
    """Recall and precision at each hit and at the end of each run of misses.

    The ranks inside a run of misses lie between its ends, and change no reading of the curve.
    """
    turning = ranking.hit.copy()
    turning[:-1] |= ranking.hit[1:]
    turning[-1] = True
    ranks = np.flatnonzero(turning)
    hits = ranking.hit[ranks].cumsum()
    return hits / ranking.objects, hits / (ranks + 1)


def _envelope(precision: Array) -> Array:
    return np.maximum.accumulate(precision[::-1])[::-1]
