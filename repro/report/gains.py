"""How a table's rows differ from each other, whatever is claimed about them."""

from collections.abc import Hashable
from functools import cached_property
from typing import Literal, Self

from repro.recipes.recipe import Ordering
from repro.report.confounds import confounds
from repro.report.statistics import Difference, Fit
from repro.report.table import Table, TableRow

Standing = Literal["better", "worse", "unclear", "confounded", "outdated", "stale"]
Contrast = tuple[list[TableRow], list[TableRow]]


class Gains:
    """All of a table's intervals hold together at 95%."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.others = [row for row in table.rows if row is not table.baseline]
        self._fits: dict[str, Fit] = {}
        wanted = [("ap50", ([row], [table.baseline])) for row in self.others]
        wanted += [("ap50", ([row], [control])) for row, control in table.equal_costs]
        wanted += [
            (metric, ([row], [table.baseline]))
            for row in self.others
            for metric in row.claimed.gain
        ]
        wanted += [
            ("ap50", contrast)
            for claim in table.recipe.orderings
            for contrast in self._contrasts(claim)
        ]
        self.comparisons = len(
            {
                (metric, frozenset(frozenset(map(self._identity, side)) for side in contrast))
                for metric, contrast in wanted
                if all(row.runs for side in contrast for row in side)
            }
        )

    @cached_property
    def at_last_epoch(self) -> Self:
        """The best epoch was chosen on the reported split, so it alone decides nothing."""
        return self if self.table.checkpoint == "last" else type(self)(self.table.at_last_epoch())

    def result(self, row: TableRow, against: TableRow | None = None) -> Standing | None:
        """How a row compares with another, or the baseline, here and whatever is claimed."""
        against = against or self.table.baseline
        if (gain := self.gain(row, against=against)) is None:
            return None
        if self.table.stale:
            return "stale"
        if row.outdated or against.outdated:
            return "outdated"
        if confounds(self.table, row, against):
            return "confounded"
        if not gain.interval:
            return None
        last = self.at_last_epoch.gain(row, against=against)
        if not (gain.sign and last and last.sign == gain.sign):
            return "unclear"
        return "better" if gain.sign > 0 else "worse"

    def fit(self, metric: str = "ap50") -> Fit:
        if metric not in self._fits:
            rows = [row for row in self.table.rows if row.by_seed(metric)]
            figures = {self._identity(row): row.by_seed(metric) for row in rows}
            self._fits[metric] = Fit(figures, self.comparisons)
        return self._fits[metric]

    def gain(
        self, row: TableRow, metric: str = "ap50", against: TableRow | None = None
    ) -> Difference | None:
        """Over another row or the baseline, paired by seed."""
        return self._difference(([row], [against or self.table.baseline]), metric)

    def claimed_gain(self, row: TableRow) -> float | None:
        claimed, base = row.claimed.ap50, self.table.baseline.claimed.ap50
        return None if claimed is None or base is None else round(claimed - base, 6)

    def _identity(self, row: TableRow) -> Hashable:
        """Two rows that are the same runs count once. A copied log is the same under any name."""
        if self.table.imported:
            return tuple((run.seed, *run.figures.values()) for run in row.runs)
        return tuple((run.id, run.seed) for run in row.runs)

    def _difference(self, contrast: Contrast, metric: str) -> Difference | None:
        if not all(row.by_seed(metric) for side in contrast for row in side):
            return None
        first, second = ([self._identity(row) for row in side] for side in contrast)
        return self.fit(metric).difference(first, second)

    def _contrasts(self, claim: Ordering) -> list[Contrast]:
        better, worse = (
            [self.table[name] for name in side] for side in (claim.better, claim.worse)
        )
        if claim.on_average:
            return [(better, worse)]
        return [([row], [rival]) for row in better for rival in worse]
