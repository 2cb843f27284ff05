"""The scorer: from detections and ground truth (gt) to true positives and AP, under any rules."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repro.arrays import Array, offsets_from_ids, ragged_arange
from repro.data.split import Kind, Split
from repro.errors import InputError
from repro.scoring.curves import Ranking, average_precision
from repro.scoring.detections import Detections
from repro.scoring.matching import GroupedBoxes, match_boxes, overlaps_ignored
from repro.scoring.protocols import DetectionLimit, Rules
from repro.scoring.regions import outside_regions


@dataclass(frozen=True)
class Evaluation:
    """The results of the classes that have gt boxes. AP and recall run from 0 to 1."""

    rules: Rules
    class_indices: Array  # (classes,)
    class_weights: Array  # (classes,): for the mean over classes
    rankings: list[list[Ranking]]  # by class, then by IoU threshold

    @cached_property
    def ap(self) -> Array:
        """(classes, IoU thresholds)"""
        method = self.rules.ap_method
        return np.array(
            [[average_precision(ranking, method) for ranking in row] for row in self.rankings]
        )

    @property
    def recall(self) -> Array:
        """(classes, IoU thresholds)"""
        return np.array(
            [[ranking.tp.sum() / ranking.num_gt for ranking in row] for row in self.rankings]
        )

    def mean_percent(self, by_class: Array) -> float:
        """The protocol's mean over classes, then the mean over any IoU thresholds, in percent."""
        return float(100 * np.average(by_class, axis=0, weights=self.class_weights).mean())


@dataclass(frozen=True)
class ScoringInputs:
    """The gt boxes and detections that are left once a protocol's ignore rules are applied."""

    split: Split
    gt_mask: Array  # (split's rows,)
    detections: Detections


def apply_ignore_rules(split: Split, detections: Detections, rules: Rules) -> ScoringInputs:
    if rules.ignore.ignored_boxes == "background":
        gt_mask = split.kind <= Kind.OBJECT
    else:
        gt_mask = split.kind <= Kind.IGNORED
    if rules.ignore.drop_boxes_in_regions:
        gt_mask &= outside_regions(split, split.image, split.boxes)
        detections = detections[outside_regions(split, detections.image, detections.boxes)]
    if not (split.kind[gt_mask] == Kind.OBJECT).any():
        raise InputError(f"the {split.name} split has no objects to score against.")
    return ScoringInputs(split, gt_mask, detections)


def effective_max_det(split: Split, limit: DetectionLimit) -> int:
    """The max_det that applies on this split."""
    max_objects = np.bincount(split.image[split.kind == Kind.OBJECT]).max(initial=0)
    return max(limit.max_det, int(max_objects)) if limit.grows_to_fit else limit.max_det


def detection_ranks(inputs: ScoringInputs, limit: DetectionLimit) -> Array:
    """(detections,): each one's rank, from 0, in the order that max_det cuts off."""
    detections = inputs.detections
    group = detections.image
    if limit.keep == "top score per class":
        group = group * (len(inputs.split.classes) + 1) + detections.label + 1  # a label may be -1
    index_in_group = ragged_arange(np.unique(group, return_counts=True)[1])
    if limit.keep == "file order":
        return index_in_group
    ranks = np.empty_like(index_in_group)
    ranks[np.lexsort((-detections.score, group))] = index_in_group
    return ranks


def count_images_at_max_det(inputs: ScoringInputs, limit: DetectionLimit) -> int:
    is_last_kept = detection_ranks(inputs, limit) == effective_max_det(inputs.split, limit) - 1
    return len(np.unique(inputs.detections.image[is_last_kept]))


def evaluate(inputs: ScoringInputs, rules: Rules) -> Evaluation:
    split, num_classes = inputs.split, len(inputs.split.classes)

    # Apply max_det, then sort by class and by descending score.
    within_limit = detection_ranks(inputs, rules.limit) < effective_max_det(split, rules.limit)
    kept = np.flatnonzero(within_limit & (inputs.detections.label >= 0))
    order = np.lexsort((-inputs.detections.score[kept], inputs.detections.label[kept]))
    detections = inputs.detections[kept[order]]

    gt_group = split.image * num_classes + split.label
    is_object = inputs.gt_mask & (split.kind == Kind.OBJECT)
    is_ignored = inputs.gt_mask & (split.kind == Kind.IGNORED)
    gt = GroupedBoxes(gt_group[is_object], split.boxes[is_object])
    ignored_gt = GroupedBoxes(gt_group[is_ignored], split.boxes[is_ignored])
    predicted = GroupedBoxes(detections.image * num_classes + detections.label, detections.boxes)
    # Both are (IoU thresholds, detections). An ignored detection is neither a TP nor an FP.
    tp = match_boxes(predicted, gt, rules.matching) >= 0
    ignored = ~tp & overlaps_ignored(predicted, ignored_gt, rules.matching)

    in_recall = inputs.gt_mask if rules.ignore.ignored_boxes == "ignored, missed" else is_object
    num_gt = np.bincount(split.label[in_recall], minlength=num_classes)
    class_indices = np.flatnonzero(num_gt)
    starts = offsets_from_ids(detections.label, num_classes)
    rankings = []
    for label in class_indices:
        of_class = slice(starts[label], starts[label + 1])
        scores = detections.score[of_class]
        rankings.append(
            _rankings_by_threshold(tp[:, of_class], ignored[:, of_class], scores, num_gt[label])
        )

    class_weights: Array
    if rules.weigh_by_images:
        images_with_class = np.bincount(
            np.unique(gt_group[in_recall]) % num_classes, minlength=num_classes
        )
        class_weights = images_with_class[class_indices]
    else:
        class_weights = np.ones(len(class_indices))
    return Evaluation(rules, class_indices, class_weights, rankings)


def _rankings_by_threshold(tp: Array, ignored: Array, scores: Array, num_gt: int) -> list[Ranking]:
    """One class's detections at each IoU threshold, without those that are ignored there."""
    rankings = []
    for tp_row, ignored_row in zip(tp, ignored, strict=True):
        if ignored_row.any():
            rankings.append(Ranking(tp_row[~ignored_row], scores[~ignored_row], num_gt))
        else:  # the usual case, which needs no copy
            rankings.append(Ranking(tp_row, scores, num_gt))
    return rankings
