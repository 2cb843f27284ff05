"""What the boxes say about how a results file numbers its images and classes.

Detections are matched to objects whatever their class. Under the right image ids many objects are
found, and under the right class numbers most of those are named correctly.
"""

from typing import NamedTuple

import numpy as np

from repro.arrays import Array
from repro.data.split import Kind, Split
from repro.scoring.detections import Detections
from repro.scoring.matching import GroupedBoxes, match_boxes
from repro.scoring.protocols import PROTOCOLS

MAX_DETECTIONS = 30_000  # a larger file is judged on a sample of its images
MAX_VOTES = 20  # for each class, so that always naming the commonest class proves nothing


class Margin(NamedTuple):
    """How far one reading of a file must lead another, in objects that each gets right."""

    ratio: int
    objects: int

    def met(self, wins: float, losses: float) -> bool:
        return wins >= self.ratio * losses + self.objects


DOUBT = Margin(ratio=2, objects=2)  # enough to refuse the other reading
PROOF = Margin(ratio=4, objects=10)  # enough to take this one unasked


def found_objects(detections: Detections, split: Split) -> tuple[Array, Array]:
    """For each object found at IoU 0.5: the label of its most confident detection, and its own."""
    stride = len(detections) // MAX_DETECTIONS + 1
    sample = detections[detections.image % stride == 0].sorted_by_score()
    objects = np.flatnonzero((split.kind == Kind.OBJECT) & (split.image % stride == 0))
    matches = match_boxes(
        GroupedBoxes(sample.image, sample.boxes),
        GroupedBoxes(split.image[objects], split.boxes[objects]),
        PROTOCOLS["ultralytics-8.0"].matching,
    )[0]
    return sample.label[matches >= 0], split.label[objects[matches[matches >= 0]]]


class Votes:
    """The confusion matrix of a file's class numbers with the classes of the objects found.

    A reading is an array of (numbers,): the class index of each, or -1 where it is not scored.
    """

    def __init__(self, detections: Detections, split: Split, numbers: Array) -> None:
        detected, true = found_objects(detections, split)
        # (numbers, classes + 1). The last column stays empty, and is what the index -1 reads.
        counts = np.zeros((len(numbers), len(split.classes) + 1))
        np.add.at(counts, (np.searchsorted(numbers, detected), true), 1)
        self.matrix = counts / (counts.sum(axis=0) / MAX_VOTES).clip(min=1)

    def beats(self, reading: Array, rival: Array, margin: Margin) -> bool:
        """Judged on the numbers that the two read differently."""
        rows = np.flatnonzero(reading != rival)
        return margin.met(self._right(reading, rows), self._right(rival, rows))

    def better_than(self, reading: Array) -> Array | None:
        """The one-to-one reading that fits the boxes best, if it is plainly better than this."""
        fitted, cells = np.full(len(reading), -1), np.argwhere(self.matrix)
        for row, label in cells[np.argsort(-self.matrix[self.matrix > 0], kind="stable")]:
            if fitted[row] < 0 and label not in fitted:
                fitted[row] = label
        rows = np.flatnonzero((fitted != reading) & (fitted >= 0))
        wins = self._right(fitted, rows) - len(rows)  # fitting gets one object a number for free
        is_plain = PROOF.met(wins, self._right(reading, rows))
        return fitted if is_plain and 2 * wins > self.matrix[rows].sum() else None

    def _right(self, reading: Array, rows: Array) -> float:
        return float(self.matrix[rows, reading[rows]].sum())
