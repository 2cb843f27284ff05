"""Differences between rows, and how far seed noise lets them be trusted.

A table is a randomised block design: a figure is its row's level, plus its seed's, plus noise. The
seed's part cancels in every difference, and the noise is estimated from the whole table at once.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95
MOST_SEEDS = 1000  # that are worth suggesting


@dataclass(frozen=True)
class Difference:
    estimate: float
    seeds: int  # that the rows have in common
    margin: float | None = None  # half of the interval; one seed gives none

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.margin is None:
            return None
        return self.estimate - self.margin, self.estimate + self.margin

    @property
    def sign(self) -> int:
        """1 or -1 if the interval leaves out zero, and otherwise 0."""
        clear = self.margin is not None and abs(self.estimate) > self.margin
        return int(np.sign(self.estimate)) if clear else 0


class Fit:
    """One metric of a table. Its intervals hold together, for so many `comparisons`."""

    def __init__(self, figures: dict[Hashable, dict[int, float]], comparisons: int) -> None:
        self.figures, self.comparisons = figures, max(comparisons, 1)
        self._rows = list(figures)
        seeds = sorted({seed for by_seed in figures.values() for seed in by_seed})
        cells = [(row, seed) for row in figures for seed in figures[row]]
        design = np.zeros((len(cells), len(self._rows) + len(seeds)))
        for place, (row, seed) in enumerate(cells):
            design[place, [self._rows.index(row), len(self._rows) + seeds.index(seed)]] = 1
        observed = np.array([figures[row][seed] for row, seed in cells])
        self._solver = np.linalg.pinv(design, rcond=1e-9)
        self._levels = self._solver @ observed
        self.freedom = len(cells) - round(float(np.trace(self._solver @ design)))
        squares = np.square(observed - design @ self._levels).sum()
        self.noise = float(np.sqrt(squares / self.freedom)) if self.freedom else None

    def difference(self, rows: list[Hashable], against: list[Hashable]) -> Difference | None:
        """The mean of some rows less the mean of others, if they share a seed."""
        shared = set.intersection(*(set(self.figures.get(row, ())) for row in rows + against))
        if not shared:
            return None
        weights = np.zeros(len(self._levels))
        for side, sign in ((rows, 1), (against, -1)):
            for row in side:
                weights[self._rows.index(row)] += sign / len(side)
        estimate = round(float(weights @ self._levels), 9) + 0.0  # so that equal rows differ by 0
        if len(shared) < 2 or self.noise is None:
            return Difference(estimate, len(shared))
        error = self.noise * float(np.linalg.norm(weights @ self._solver))
        return Difference(estimate, len(shared), self._critical(self.freedom) * error)

    def seeds_for(self, difference: Difference, margin: float) -> int | None:
        """The seeds that would narrow an interval to this margin, if the noise stays as it is."""
        assert difference.margin is not None
        one_seed = difference.margin / self._critical(self.freedom) * difference.seeds**0.5
        for seeds in range(difference.seeds + 1, MOST_SEEDS + 1):
            freedom = max(len(self._rows) - 1, 1) * (seeds - 1)
            if self._critical(freedom) * one_seed / seeds**0.5 <= margin:
                return seeds
        return None

    def _critical(self, freedom: int) -> float:
        """Student's t with Šidák's correction, which holds however the comparisons are related."""
        from scipy.special import stdtrit  # slow to import, and not needed for one seed

        return float(stdtrit(freedom, (1 + CONFIDENCE ** (1 / self.comparisons)) / 2))
