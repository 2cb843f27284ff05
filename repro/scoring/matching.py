"""Matching detections to ground truth (gt), vectorised over all images and classes at once."""

from typing import NamedTuple

import numpy as np

from repro.arrays import Array, is_first, ragged_indices
from repro.boxes import xywh_to_xyxy
from repro.scoring.protocols import Matching


class GroupedBoxes(NamedTuple):
    group: Array  # (n,): an id for each (image, class); only boxes of the same group can match
    boxes: Array  # (n, 4): xywh


def match_boxes(detections: GroupedBoxes, gt: GroupedBoxes, rules: Matching) -> Array:
    """(IoU thresholds, detections): the index of the matched gt box, or -1 for a false positive.

    Within a group, the detections must be sorted by descending score.
    """
    det_index, gt_index = _candidate_pairs(detections, gt)
    iou = _paired_iou(detections.boxes[det_index], gt.boxes[gt_index], rules)

    # Sort the pairs by detection, then by descending IoU, then by the protocol's tie-break.
    kept = np.flatnonzero(iou >= rules.iou_thresholds[0])
    tie_break = gt_index[kept] if rules.ties == "first" else -gt_index[kept]
    order = kept[np.lexsort((tie_break, -iou[kept], det_index[kept]))]
    det_index, gt_index, iou = det_index[order], gt_index[order], iou[order]

    matches = np.full((len(rules.iou_thresholds), len(detections.group)), -1, np.int32)
    for row, iou_threshold in zip(matches, rules.iou_thresholds, strict=True):
        above = iou >= iou_threshold
        matched_det, matched_gt = _greedy_match(
            det_index[above], gt_index[above], len(gt.group), rules.try_next_best
        )
        row[matched_det] = matched_gt
    return matches


def overlaps_ignored(detections: GroupedBoxes, ignored_gt: GroupedBoxes, rules: Matching) -> Array:
    """(IoU thresholds, detections): whether a detection lies on an ignored gt box.

    As with COCO's `iscrowd`, overlap is intersection over the detection's area (IoA), not IoU.
    """
    det_index, gt_index = _candidate_pairs(detections, ignored_gt)
    xywh = detections.boxes[det_index]
    intersection = _intersection(xywh_to_xyxy(xywh), xywh_to_xyxy(ignored_gt.boxes[gt_index]))
    max_ioa = np.zeros(len(detections.group))
    np.maximum.at(max_ioa, det_index, _safe_divide(intersection, xywh[:, 2] * xywh[:, 3]))
    return max_ioa >= rules.iou_thresholds[:, None]


def _greedy_match(
    det_index: Array, gt_index: Array, num_gt: int, try_next_best: bool
) -> tuple[Array, Array]:
    """The (detection, gt) index pairs that greedy matching picks from the candidate pairs.

    Both inputs are (pairs,), sorted by detection and then by descending IoU. The plain algorithm:

        for each detection, by descending score:
            match it to the unmatched gt box with the highest IoU

    Here all detections claim their best gt box at once, and each box goes to the claimant with the
    highest score, which is the lowest index. The losing pairs are dropped, and this repeats until
    no claim loses. That gives the same matches in a few rounds. Without `try_next_best`, there is
    a single round.
    """
    while True:
        best_pair = is_first(det_index)
        claimant, claimed_gt = det_index[best_pair], gt_index[best_pair]  # (claims,)
        winner = np.full(num_gt, np.iinfo(np.int64).max)
        np.minimum.at(winner, claimed_gt, claimant)
        won = winner[claimed_gt] == claimant
        if won.all() or not try_next_best:
            return claimant[won], claimed_gt[won]
        still_possible = det_index <= winner[gt_index]
        det_index, gt_index = det_index[still_possible], gt_index[still_possible]


def _candidate_pairs(detections: GroupedBoxes, gt: GroupedBoxes) -> tuple[Array, Array]:
    """Detection and gt indices, each (pairs,), where the detection's centre is in the gt box.

    The plain algorithm fills a (detections, gt) IoU matrix for each group. But IoU or IoA of 0.5
    or more puts the detection's centre inside the gt box, so only such pairs need measuring. They
    are found by binary search on x, and then filtered on y.
    """
    if not len(detections.group) or not len(gt.group):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    centres = detections.boxes[:, :2] + detections.boxes[:, 2:] / 2
    margin = 0.01 * gt.boxes[:, 2:] + 0.01  # far more than any rounding error
    gt_min = gt.boxes[:, :2] - margin
    gt_max = gt.boxes[:, :2] + gt.boxes[:, 2:] + margin

    x_min, x_max = centres[:, 0].min(), centres[:, 0].max()

    def sort_key(group: Array, x: Array) -> Array:
        """The group in the high bits and x in the low 20: a range of keys is a vertical strip."""
        quantised_x = (x.clip(x_min, x_max) - x_min) * (2**20 / (x_max - x_min + 1))
        return (group << 20) + quantised_x.astype(np.int64)

    keys = sort_key(detections.group, centres[:, 0])
    order = np.argsort(keys)
    strip_start = np.searchsorted(keys[order], sort_key(gt.group, gt_min[:, 0]), side="left")
    strip_stop = np.searchsorted(keys[order], sort_key(gt.group, gt_max[:, 0]), side="right")
    gt_index, offset = ragged_indices(strip_stop - strip_start)
    det_index = order[strip_start[gt_index] + offset]
    y = centres[:, 1][det_index]
    inside = (y >= gt_min[:, 1][gt_index]) & (y <= gt_max[:, 1][gt_index])
    return det_index[inside], gt_index[inside]


def _paired_iou(det_xywh: Array, gt_xywh: Array, rules: Matching) -> Array:
    """(pairs,): the IoU of each pair of rows, rounded as the protocol's reference code does."""
    det_xyxy, gt_xyxy = xywh_to_xyxy(det_xywh), xywh_to_xyxy(gt_xywh)
    if rules.arithmetic == "float32":  # as ultralytics' box_iou
        det_xyxy, gt_xyxy = det_xyxy.astype(np.float32), gt_xyxy.astype(np.float32)
        intersection = _intersection(det_xyxy, gt_xyxy)
        return intersection / (_area(gt_xyxy) + _area(det_xyxy) - intersection + 1e-7)
    intersection = _intersection(det_xyxy, gt_xyxy)
    union = det_xywh[:, 2] * det_xywh[:, 3] + gt_xywh[:, 2] * gt_xywh[:, 3] - intersection
    return _safe_divide(intersection, union)


def _area(xyxy: Array) -> Array:
    wh = (xyxy[:, 2:] - xyxy[:, :2]).clip(min=0)
    return wh[:, 0] * wh[:, 1]


def _intersection(xyxy1: Array, xyxy2: Array) -> Array:
    wh = np.minimum(xyxy1[:, 2:], xyxy2[:, 2:]) - np.maximum(xyxy1[:, :2], xyxy2[:, :2])
    wh = wh.clip(min=0)
    return wh[:, 0] * wh[:, 1]


def _safe_divide(intersection: Array, area: Array) -> Array:
    """0 where there is no intersection, so that empty boxes give no NaN."""
    return np.divide(intersection, area, out=np.zeros_like(intersection), where=intersection > 0)
