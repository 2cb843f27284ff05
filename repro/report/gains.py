"""How a table's rows differ from each other, whatever is claimed about them."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Literal, Self

from repro.recipes.metrics import View
from repro.recipes.recipe import Ordering, Origin
from repro.report.confounds import confounds
from repro.report.statistics import Difference, Fit, unpaired_difference
from repro.report.table import Table, TableRow

Flaw = Literal["confounded", "outdated", "stale"]
Standing = Literal["better", "worse", "unclear", Flaw]
Pair = tuple[TableRow, TableRow]  # a row, and the one that its gain is measured from
Contrast = tuple[list[TableRow], list[TableRow]]


def is_paired(rows: Iterable[TableRow]) -> bool:
    """A seed means the same only to one trainer, and a checkpoint's is not known."""
    return {row.origin for row in rows} in ({"trained"}, {"logs"})


class Gains:
    """All of a table's intervals hold together at 95%.

    By default they are of AP50 against the baseline, and of all that its claims compare. Another
    `view` is a family of comparisons of its own, so that choosing it moves no verdict.
    """

    def __init__(self, table: Table, view: View | None = None) -> None:
        self.table, self.view = table, view or View()
        self.metric = self.view.metric
        references = ((row, table.reference(row, self.view)) for row in table.rows)
        self.pairs = [(row, reference) for row, reference in references if reference]
        self._fits: dict[tuple[str, Origin], Fit] = {}
        wanted = [(self.metric, ([row], [other])) for row, other in self.pairs + table.equal_costs]
        if self.view == View():
            wanted += self._claimed_contrasts()
        distinct = {
            (metric, frozenset(frozenset(map(self._identity, side)) for side in contrast))
            for metric, contrast in wanted
            if all(row.runs for side in contrast for row in side)
        }
        self.comparisons = max(len(distinct), 1)

    def _claimed_contrasts(self) -> list[tuple[str, Contrast]]:
        gains: list[tuple[str, Contrast]] = [
            (metric, ([row], [baseline]))
            for row, baseline in self.pairs
            for metric in row.claimed.gain
        ]
        orderings = self.table.recipe.orderings
        return gains + [("ap50", pair) for claim in orderings for pair in self._contrasts(claim)]

    @property
    def against(self) -> str:
        return self.table.baseline.label if self.view.against == "baseline" else "the row before"

    @cached_property
    def at_last_epoch(self) -> Self:
        """The best epoch was chosen on the reported split, so it alone decides nothing."""
        if self.table.checkpoint == "last":
            return self
        return type(self)(self.table.at_last_epoch(), self.view)

    def result(self, row: TableRow, against: TableRow | None = None) -> Standing | None:
        """How a row compares with another, or the baseline, here and whatever is claimed."""
        against = against or self.table.baseline
        if (gain := self.gain(row, against=against)) is None:
            return None
        if flaw := self.flaw(row, against):
            return flaw
        if not gain.interval:
            return None
        if not gain.sign or self.fails_at_last_epoch(row, against):
            return "unclear"
        return "better" if gain.sign > 0 else "worse"

    def flaw(self, row: TableRow, against: TableRow) -> Flaw | None:
        """Why a gain that was measured says nothing of the rows."""
        if self.gain(row, against=against) is None:
            return None
        if self.table.stale:
            return "stale"
        if row.outdated or against.outdated:
            return "outdated"
        return "confounded" if confounds(self.table, row, against) else None

    def fails_at_last_epoch(self, row: TableRow, against: TableRow) -> bool:
        """Whether a gain that is otherwise sound and clear is not so there."""
        gain = self.gain(row, against=against)
        if not (gain and gain.sign) or self.flaw(row, against):
            return False
        last = self.last_gain(row, against)
        return not last or last.sign != gain.sign

    def fit(self, metric: str, origin: Origin) -> Fit:
        """Of the rows of one origin. Only their seeds can have anything in common."""
        if (metric, origin) not in self._fits:
            rows = [row for row in self.table.rows if row.origin == origin and row.by_seed(metric)]
            figures = {self._identity(row): row.by_seed(metric) for row in rows}
            self._fits[metric, origin] = Fit(figures, self.comparisons)
        return self._fits[metric, origin]

    def gain(
        self, row: TableRow, metric: str | None = None, against: TableRow | None = None
    ) -> Difference | None:
        """Over another row or the baseline."""
        return self._difference(([row], [against or self.table.baseline]), metric or self.metric)

    def measured(self) -> list[tuple[Pair, Difference]]:
        """The pairs whose rows both have figures, with their gains."""
        gains = ((pair, self.gain(pair[0], against=pair[1])) for pair in self.pairs)
        return [(pair, gain) for pair, gain in gains if gain]

    def last_gain(self, row: TableRow, against: TableRow) -> Difference | None:
        last = self.at_last_epoch
        return last.gain(last.table[row.name], against=last.table[against.name])

    def claimed_gain(self, row: TableRow) -> float | None:
        """Papers' tables are read as gains in AP50 over the baseline."""
        if self.view != View():
            return None
        claimed, base = row.claimed.ap50, self.table.baseline.claimed.ap50
        return None if claimed is None or base is None else round(claimed - base, 6)

    def _identity(self, row: TableRow) -> Hashable:
        """Two rows that are the same runs count once. A copied log is the same under any name."""
        if row.origin != "trained":
            return tuple((run.seed, *run.figures.values()) for run in row.runs)
        return row.evaluation, *((run.id, run.seed) for run in row.runs)

    def _difference(self, contrast: Contrast, metric: str) -> Difference | None:
        rows = [row for side in contrast for row in side]
        if not all(row.by_seed(metric) for row in rows):
            return None
        if not is_paired(rows):
            better, worse = ([[*row.by_seed(metric).values()] for row in side] for side in contrast)
            return unpaired_difference(better, worse, self.comparisons)
        first, second = ([self._identity(row) for row in side] for side in contrast)
        return self.fit(metric, rows[0].origin).difference(first, second)

    def _contrasts(self, claim: Ordering) -> list[Contrast]:
        better, worse = (
            [self.table[name] for name in side] for side in (claim.better, claim.worse)
        )
        if claim.on_average:
            return [(better, worse)]
        return [([row], [rival]) for row in better for rival in worse]
