"""Differences between rows, and how far seed noise lets them be trusted.

A table is a randomised block design: a figure is its row's level, plus its seed's, plus noise. The
seed's part cancels in every difference. Rows need not be equally noisy, so a difference is given
the noise of the noisiest row in it, drawn a little towards that of the whole table.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

import numpy as np

CONFIDENCE = 0.95
MAX_SEEDS = 1000  # that are worth suggesting

# This and `_degrees_of_freedom` are set by simulation, so that about 5% of tables with no effect
# show a difference, whether the rows are equally noisy or not. See the tests.
POOLED_WEIGHT = 0.15


@dataclass(frozen=True)
class Difference:
    estimate: float
    seeds: int  # that the rows have in common
    margin: float | None = None  # half of the interval; one seed gives none
    standard_error: float | None = None
    p_value: float | None = None  # adjusted as the interval is, so under 0.05 if that leaves out 0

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
        self.figures, self.comparisons = figures, comparisons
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
        inverse = np.linalg.pinv(one_hot, rcond=1e-9)
        residuals = observed - one_hot @ (inverse @ observed)
        leverages = (one_hot * inverse.T).sum(axis=1)  # the hat matrix's diagonal

        # Each row's share of the residual sum of squares, and of its degrees of freedom.
        counts = np.array([len(runs) for runs in centred])
        row_of_run = np.repeat(np.arange(len(figures)), counts)
        squares = np.bincount(row_of_run, residuals**2)
        degrees = counts - 1 - np.bincount(row_of_run, leverages)
        self._pooled_degrees = round(degrees.sum())
        self._pooled_variance = float(squares.sum() / max(self._pooled_degrees, 1))
        self._variances = dict(zip(figures, (squares / degrees.clip(1e-9)).tolist(), strict=True))

    def difference(self, rows: list[Hashable], against: list[Hashable]) -> Difference | None:
        """The mean of some rows less the mean of others, over the seeds that they all have."""
        shared = set.intersection(*(set(self.figures.get(row, ())) for row in rows + against))
        if not shared:
            return None
        first, second = (
            fmean(self.figures[row][seed] for row in side for seed in shared)
            for side in (rows, against)
        )
        if len(shared) < 2 or not self._pooled_degrees:
            return Difference(first - second, len(shared))
        noisiest = max(self._variances[row] for row in rows + against)
        noise = POOLED_WEIGHT * self._pooled_variance + (1 - POOLED_WEIGHT) * noisiest
        error = math.sqrt(noise * (1 / len(rows) + 1 / len(against)) / len(shared))
        degrees = _degrees_of_freedom(len(shared), self._pooled_degrees)
        return _t_test(first - second, len(shared), error, degrees, self.comparisons)

    def seeds_for(self, difference: Difference, size: float, power: float = 0.5) -> int | None:
        """The seeds with which a true difference of this size would show, with this probability.

        At a power of one half, that is when the margin equals the size.
        """
        assert difference.standard_error is not None
        one_seed = difference.standard_error * math.sqrt(difference.seeds)
        for seeds in range(difference.seeds + 1, MAX_SEEDS + 1):
            degrees = _degrees_of_freedom(seeds, max(len(self.figures) - 1, 1) * (seeds - 1))
            errors = _critical_t(degrees, self.comparisons) + _t_quantile(degrees, power)
            if errors * one_seed / math.sqrt(seeds) <= size:
                return seeds
        return None


def unpaired_difference(
    rows: Sequence[Sequence[float]], against: Sequence[Sequence[float]], comparisons: int
) -> Difference:
    """Welch's test, for rows whose seeds have nothing in common. Each row is its seeds' figures."""
    estimate = fmean(map(fmean, rows)) - fmean(map(fmean, against))
    seeds = min(map(len, (*rows, *against)))
    if seeds < 2:
        return Difference(estimate, seeds)
    shares = [  # of the estimate's variance, with their degrees of freedom
        (variance(row) / len(row) / len(side) ** 2, len(row) - 1)
        for side in (rows, against)
        for row in side
    ]
    total = sum(share for share, _ in shares)
    degrees = total**2 / sum(share**2 / n for share, n in shares) if total else seeds - 1
    return _t_test(estimate, seeds, math.sqrt(total), degrees, comparisons)


def _t_test(
    estimate: float, seeds: int, error: float, degrees: float, comparisons: int
) -> Difference:
    from scipy.special import stdtr

    alone = 2 * float(stdtr(degrees, -abs(estimate) / error)) if error else float(not estimate)
    adjusted = 1 - (1 - alone) ** comparisons
    return Difference(estimate, seeds, _critical_t(degrees, comparisons) * error, error, adjusted)


def _critical_t(degrees: float, comparisons: int) -> float:
    """Two-sided, with Šidák's correction, which holds however the comparisons are related."""
    return _t_quantile(degrees, (1 + CONFIDENCE ** (1 / comparisons)) / 2)


def _degrees_of_freedom(seeds: int, pooled_degrees: int) -> int:
    """One row's variance has `seeds - 1`. The larger of two is far less often too small."""
    return min(4 * seeds - 5, pooled_degrees)


def _t_quantile(degrees_of_freedom: float, probability: float) -> float:
    from scipy.special import stdtrit  # slow to import, and not needed for one seed

    return float(stdtrit(degrees_of_freedom, probability))
