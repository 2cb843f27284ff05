"""Settling which numbering a results file uses: by the options, its form and its boxes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from repro.arrays import Array
from repro.data.split import Split
from repro.errors import InputError, first_few, unknown
from repro.progress import notice
from repro.scoring.detections import Detections
from repro.scoring.evidence import DOUBT, PROOF, Votes
from repro.scoring.numbering import (
    NAME_THE_CLASSES,
    ORDERS,
    Numbering,
    class_indices,
    require_known,
)


class ClassNumbers:
    """The numbers that a file gives as labels, and the numberings that have them all."""

    def __init__(
        self,
        detections: Detections,
        split: Split,
        numberings: list[Numbering],
        locate: Callable[[int], str],
    ) -> None:
        """`locate` names the place in the file of the detection with an index."""
        numbers, self.inverse = np.unique(detections.label, return_inverse=True)
        self.split, self.numbers = split, numbers.tolist()
        used = set(self.numbers)
        self.fitting = [numbering for numbering in numberings if used <= numbering.names.keys()]
        if not self.fitting:
            nearest = max(numberings, key=lambda numbering: len(used & numbering.names.keys()))
            row = int(np.isin(detections.label, list(nearest.names)).argmin())
            problem = unknown("category", detections.label[row], map(str, nearest.names))
            raise InputError(f"{locate(row)}: {problem} Or give {NAME_THE_CLASSES}")
        self.votes = Votes(detections, split, numbers)

    def labels(
        self, path: Path, order: str | None, base: int | None = None, by_ids: bool = False
    ) -> Array:
        """(detections,): class indices. `by_ids` says that the file gives images by COCO id."""
        allowed = [
            numbering
            for numbering in self.fitting
            if order in (None, numbering.order)
            and (base in (None, numbering.base) or order == "ids")
        ]
        default = "dataset" if base is not None else "ids" if by_ids else None
        expected = self._distinct(self._expected(allowed, default))
        spelled_out = order not in (None, *ORDERS)  # always obeyed, however poor the detector
        if proven := next(filter(self._is_proven, [*expected, *allowed]), None):
            chosen = proven
        elif len(expected) == 1 and (spelled_out or not self._is_doubted(expected[0])):
            chosen = expected[0]
        else:
            raise InputError(f"{path}: {self._refusal(expected)}")
        require_known(self._names(chosen), self.split, path)
        if misfit := self._misfit(chosen):
            if not spelled_out:
                raise InputError(f"{path}: {misfit} Give {NAME_THE_CLASSES}")
            notice(f"{path}: {misfit}", "yellow")
        if not order and ([chosen] != expected or not chosen.usual):
            notice(f"{path}: read with {self._describe(chosen)}, as nothing else fits.")
        return self._reading(chosen)[self.inverse]

    def _expected(self, allowed: list[Numbering], default: str | None) -> list[Numbering]:
        """Those that the file's form points to, before its boxes are looked at."""
        groups = set(self.split.categories.values()) - set(self.split.source_classes)
        usual = [
            numbering
            for numbering in allowed
            if numbering.usual and groups.isdisjoint(self._names(numbering))
        ]
        defaults = [numbering for numbering in allowed if numbering.order == default]
        return defaults or usual or allowed

    def _is_proven(self, numbering: Numbering) -> bool:
        reading = self._reading(numbering)
        return all(
            np.array_equal(reading, rival) or self.votes.beats(reading, rival, PROOF)
            for rival in map(self._reading, self.fitting)
        )

    def _is_doubted(self, numbering: Numbering) -> bool:
        reading = self._reading(numbering)
        rivals = map(self._reading, self.fitting)
        return any(self.votes.beats(rival, reading, DOUBT) for rival in rivals)

    def _refusal(self, expected: list[Numbering]) -> str:
        if not expected:
            problem = "under the options given, some of its class numbers stand for no class"
        elif len(expected) == 1:
            problem = f"its boxes do not fit {self._describe(expected[0])}"
        else:
            problem = "its class numbers can be read in ways that score differently"
        credible = [numbering for numbering in self.fitting if not self._is_doubted(numbering)]
        offers = "".join(f"  {self._describe(offer)}\n" for offer in self._distinct(credible))
        return f"{problem}. Pass what applies:\n{offers}or give {NAME_THE_CLASSES}"

    def _misfit(self, numbering: Numbering) -> str | None:
        """Catches an order that we know nothing of, such as that of another copy of the data."""
        reading = self._reading(numbering)
        if (better := self.votes.better_than(reading)) is None:
            return None
        pairs = [
            f"{number} = {self.split.classes[found]}"
            for number, read, found in zip(self.numbers, reading, better, strict=True)
            if found not in (read, -1)
        ]
        return f"its classes seem to be in another order, as its boxes fit {first_few(pairs)}."

    def _describe(self, numbering: Numbering) -> str:
        pairs = [f"{number} = {numbering.names[number] or 'unscored'}" for number in self.numbers]
        return f"{numbering} ({first_few(pairs)})"

    def _distinct(self, numberings: list[Numbering]) -> list[Numbering]:
        """The first of those that give each reading."""
        firsts: dict[bytes, Numbering] = {}
        for numbering in numberings:
            firsts.setdefault(self._reading(numbering).tobytes(), numbering)
        return list(firsts.values())

    def _reading(self, numbering: Numbering) -> Array:
        return class_indices(self._names(numbering), self.split)

    def _names(self, numbering: Numbering) -> list[str]:
        return [numbering.names[number] for number in self.numbers]
