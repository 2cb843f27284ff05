"""Differences between rows, and how far seed noise lets them be trusted.

A table is a randomised block design: a figure is its row's level, plus its seed's, plus noise. The
seed's part cancels in every difference, and the noise is estimated from the whole table at once.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

CONFIDENCE = 0.95
MAX_SEEDS = 1000  # that are worth suggesting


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
        seeds = {seed for by_seed in figures.values() for seed in by_seed}
        # Least squares for figure = row + seed + noise. Centring each row's figures and its one-hot
        # seeds takes the rows' levels out, and leaves only the seeds' levels to be fitted.
        centred = []
        for by_seed in figures.values():
            runs = np.array(
                [
                    [*(seed == column for column in seeds), figure]
                    for seed, figure in by_seed.items()
                ]
            )
            centred.append(runs - runs.mean(axis=0))
        table = np.vstack(centred)  # (runs, seeds + 1)
        one_hot, observed = table[:, :-1], table[:, -1]
        levels, _, rank, _ = np.linalg.lstsq(one_hot, observed, rcond=1e-9)
        self.degrees_of_freedom = len(table) - len(figures) - int(rank)
        self.noise: float | None = None  # the residual standard deviation
        if self.degrees_of_freedom:
            squares = np.square(observed - one_hot @ levels).sum()
            self.noise = float(np.sqrt(squares / self.degrees_of_freedom))

    def difference(self, rows: list[Hashable], against: list[Hashable]) -> Difference | None:
        """The mean of some rows less the mean of others, over the seeds that they all have."""
        shared = set.intersection(*(set(self.figures.get(row, ())) for row in rows + against))
        if not shared:
            return None
        first, second = (
            fmean(self.figures[row][seed] for row in side for seed in shared)
            for side in (rows, against)
        )
        if len(shared) < 2 or self.noise is None:
            return Difference(first - second, len(shared))
        error = self.noise * math.sqrt((1 / len(rows) + 1 / len(against)) / len(shared))
        return Difference(
            first - second, len(shared), self._critical(self.degrees_of_freedom) * error
        )

    def seeds_for(self, difference: Difference, margin: float) -> int | None:
        """The seeds that would narrow an interval to this margin, if the noise stays as it is."""
        assert difference.margin is not None
        one_seed = (
            difference.margin / self._critical(self.degrees_of_freedom) * difference.seeds**0.5
        )
        for seeds in range(difference.seeds + 1, MAX_SEEDS + 1):
            degrees_of_freedom = max(len(self.figures) - 1, 1) * (seeds - 1)
            if self._critical(degrees_of_freedom) * one_seed / seeds**0.5 <= margin:
                return seeds
        return None

    def _critical(self, degrees_of_freedom: int) -> float:
        """Student's t with Šidák's correction, which holds however the comparisons are related."""
        from scipy.special import stdtrit  # slow to import, and not needed for one seed

        return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE ** (1 / self.comparisons)) / 2))
