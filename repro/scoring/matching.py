"""Pairing detections with objects: all images, classes and thresholds in a few array passes."""

from typing import NamedTuple

import numpy as np

from repro.arrays import Array, is_first, ragged_indices
from repro.boxes import xywh_to_xyxy
from repro.scoring.protocols import Matching


class Boxes(NamedTuple):
    group: Array  # only boxes of one group, an image and a class, can match
    boxes: Array  # x, y, w, h


def match_boxes(detections: Boxes, objects: Boxes, rules: Matching) -> Array:
    """(thresholds, detections): the object that each one found, or -1. They come best first."""
    detection, target = _candidates(detections, objects)
    overlap = _overlap(detections.boxes[detection], objects.boxes[target], rules)
    near = np.flatnonzero(overlap >= rules.thresholds[0])
    tie_order = target[near] if rules.ties == "first" else -target[near]
    preference = near[np.lexsort((tie_order, -overlap[near], detection[near]))]
    detection, target, overlap = detection[preference], target[preference], overlap[preference]

    found = np.full((len(rules.thresholds), len(detections.group)), -1, np.int32)
    for row, threshold in zip(found, rules.thresholds, strict=True):
        enough = overlap >= threshold
        winner, prize = _settle(
            detection[enough], target[enough], len(objects.group), rules.retries
        )
        row[winner] = prize
    return found


def shielded(detections: Boxes, ignored: Boxes, rules: Matching) -> Array:
    """(thresholds, detections): which have that share of their own area on an ignored box."""
    detection, target = _candidates(detections, ignored)
    boxes = detections.boxes[detection]
    shared = _intersection(xywh_to_xyxy(boxes), xywh_to_xyxy(ignored.boxes[target]))
    most = np.zeros(len(detections.group))
    np.maximum.at(most, detection, _ratio(shared, boxes[:, 2] * boxes[:, 3]))
    return most >= rules.thresholds[:, None]


def _settle(detection: Array, target: Array, targets: int, retries: bool) -> tuple[Array, Array]:
    """Each detection asks for its favourite object, which goes to the best that asks.

    Letting the losers ask again until nobody loses gives the same pairs as serving the detections
    one by one in order of score, in a handful of rounds.
    """
    while True:
        favourite = is_first(detection)
        asking, wanted = detection[favourite], target[favourite]
        holder = np.full(targets, np.iinfo(np.int64).max)
        np.minimum.at(holder, wanted, asking)
        won = holder[wanted] == asking
        if won.all() or not retries:
            return asking[won], wanted[won]
        still_open = detection <= holder[target]
        detection, target = detection[still_open], target[still_open]


def _candidates(detections: Boxes, objects: Boxes) -> tuple[Array, Array]:
    """The pairs worth measuring: an overlap of a half puts the detection's centre in the object."""
    if not len(detections.group) or not len(objects.group):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    centres = detections.boxes[:, :2] + detections.boxes[:, 2:] / 2
    slack = 0.01 * objects.boxes[:, 2:] + 0.01  # far more than any rounding
    low = objects.boxes[:, :2] - slack
    high = objects.boxes[:, :2] + objects.boxes[:, 2:] + slack

    # One whole number orders by group and then by x, so a range of it is a strip of an image.
    left, right = centres[:, 0].min(), centres[:, 0].max()

    def key(group: Array, x: Array) -> Array:
        steps = (x.clip(left, right) - left) * (2**20 / (right - left + 1))
        return (group << 20) + steps.astype(np.int64)

    keys = key(detections.group, centres[:, 0])
    order = np.argsort(keys)
    first = np.searchsorted(keys[order], key(objects.group, low[:, 0]), side="left")
    last = np.searchsorted(keys[order], key(objects.group, high[:, 0]), side="right")
    target, place = ragged_indices(last - first)
    detection = order[first[target] + place]
    y = centres[:, 1][detection]
    inside = (y >= low[:, 1][target]) & (y <= high[:, 1][target])
    return detection[inside], target[inside]


def _overlap(first: Array, second: Array, rules: Matching) -> Array:
    """IoU, rounded as the protocol's own code rounds it."""
    if rules.arithmetic == "float32":
        first, second = (
            xywh_to_xyxy(first).astype(np.float32),
            xywh_to_xyxy(second).astype(np.float32),
        )
        shared = _intersection(first, second)
        return shared / (
            _intersection(second, second) + _intersection(first, first) - shared + 1e-7
        )
    shared = _intersection(xywh_to_xyxy(first), xywh_to_xyxy(second))
    return _ratio(shared, first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - shared)


def _intersection(first: Array, second: Array) -> Array:
    sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    sides = sides.clip(min=0)
    return sides[:, 0] * sides[:, 1]


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros_like(part), where=part > 0)
