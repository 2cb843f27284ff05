"""Detections and labels, under any rules, to ranked hits and AP."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repro.arrays import Array, offsets_from_ids, ragged_arange
from repro.data.split import Kind, Split
from repro.errors import InputError
from repro.scoring.curves import Ranking, average_precision
from repro.scoring.detections import Detections
from repro.scoring.matching import Boxes, match_boxes, shielded
from repro.scoring.protocols import Cap, Rules
from repro.scoring.regions import outside_regions


@dataclass(frozen=True)
class Evaluation:
    """The outcome for the classes that have objects. Figures here are shares, not percent."""

    rules: Rules
    classes: Array
    weights: Array  # of the classes, in a mean
    rankings: list[list[Ranking]]  # by class, then by IoU threshold

    @cached_property
    def ap(self) -> Array:
        """(classes, thresholds)"""
        curve = self.rules.curve
        return np.array([[average_precision(one, curve) for one in row] for row in self.rankings])

    @property
    def recall(self) -> Array:
        """(classes, thresholds)"""
        return np.array([[one.hit.sum() / one.objects for one in row] for row in self.rankings])

    def percent(self, by_class: Array) -> float:
        """The protocol's mean over classes, and the plain mean over any thresholds."""
        return float(100 * np.average(by_class, axis=0, weights=self.weights).mean())


@dataclass(frozen=True)
class Scored:
    """What a protocol's treatment of regions leaves to be scored."""

    split: Split
    rows: Array  # which of the split's rows
    detections: Detections


def apply_regions(split: Split, detections: Detections, rules: Rules) -> Scored:
    background = rules.regions.ignored_boxes == "background"
    rows = split.kind <= (Kind.OBJECT if background else Kind.IGNORED)
    if rules.regions.drop_boxes_inside:
        rows &= outside_regions(split, split.image, split.boxes)
        detections = detections[outside_regions(split, detections.image, detections.boxes)]
    if not (split.kind[rows] == Kind.OBJECT).any():
        raise InputError(f"the {split.name} split has no objects to score against.")
    return Scored(split, rows, detections)


def cap_size(split: Split, cap: Cap) -> int:
    crowd = np.bincount(split.image[split.kind == Kind.OBJECT]).max(initial=0)
    return max(cap.max_det, int(crowd)) if cap.grows else cap.max_det


def places_under_cap(scored: Scored, cap: Cap) -> Array:
    """Each detection's place, from 0, in the queue that the cap cuts off."""
    detections = scored.detections
    group = detections.image
    if cap.rule == "best of each class":
        group = group * (len(scored.split.classes) + 1) + detections.label + 1
    place = ragged_arange(np.unique(group, return_counts=True)[1])
    if cap.rule == "first":
        return place
    by_score = np.empty_like(place)
    by_score[np.lexsort((-detections.score, group))] = place
    return by_score


def images_at_cap(scored: Scored, cap: Cap) -> int:
    last = places_under_cap(scored, cap) == cap_size(scored.split, cap) - 1
    return len(np.unique(scored.detections.image[last]))


def evaluate(scored: Scored, rules: Rules) -> Evaluation:
    split, count = scored.split, len(scored.split.classes)
    within_cap = places_under_cap(scored, rules.cap) < cap_size(split, rules.cap)
    kept = np.flatnonzero(within_cap & (scored.detections.label >= 0))
    order = np.lexsort((-scored.detections.score[kept], scored.detections.label[kept]))
    detections = scored.detections[kept[order]]

    group = split.image * count + split.label
    normal, ignored = (scored.rows & (split.kind == kind) for kind in (Kind.OBJECT, Kind.IGNORED))
    found = Boxes(detections.image * count + detections.label, detections.boxes)
    hits = match_boxes(found, Boxes(group[normal], split.boxes[normal]), rules.matching) >= 0
    excused = ~hits & shielded(found, Boxes(group[ignored], split.boxes[ignored]), rules.matching)

    counted = scored.rows if rules.regions.ignored_boxes == "counted" else normal
    objects = np.bincount(split.label[counted], minlength=count)
    classes = np.flatnonzero(objects)
    starts = offsets_from_ids(detections.label, count)
    rankings = []
    for label in classes:
        own = slice(starts[label], starts[label + 1])
        scores = detections.score[own]
        rankings.append(
            [
                Ranking(hit[~skip], scores[~skip], objects[label])
                if skip.any()
                else Ranking(hit, scores, objects[label])
                for hit, skip in zip(hits[:, own], excused[:, own], strict=True)
            ]
        )
    images = np.bincount(np.unique(group[counted]) % count, minlength=count)
    weights = images[classes] if rules.weigh_by_images else np.ones(len(classes))
    return Evaluation(rules, classes, weights, rankings)
