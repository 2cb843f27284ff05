"""What the measurements say about each of a table's claims."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from repro.recipes.recipe import METRIC_TITLES, Ordering
from repro.report.confounds import confounds
from repro.report.statistics import MAX_SEEDS, Difference, Fit
from repro.report.table import Table, TableRow

Verdict = Literal["supported", "not reproduced", "inconclusive", "not comparable", "not run"]
Outcome = tuple[Verdict | None, str]  # and the reason
Contrast = tuple[list[TableRow], list[TableRow]]

EQUIVALENT = 0.5  # points within which a claim of no difference is supported


@dataclass(frozen=True)
class Finding:
    """A claim, and its verdict. One seed gives no verdict."""

    claim: str
    rows: list[str]
    verdict: Verdict | None
    reason: str
    is_gain: bool = False  # it is the row's AP50 against the baseline's

    @property
    def outcome(self) -> str:
        """The verdict, with its reason."""
        if self.verdict and self.reason:
            return f"{self.verdict} ({self.reason})"
        return self.verdict or self.reason


class Analysis:
    """A table's gains and verdicts. All its intervals hold together at 95%."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.others = [row for row in table.rows if row is not table.baseline]
        self._fits: dict[str, Fit] = {}
        wanted = [("ap50", ([row], [table.baseline])) for row in self.others]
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
                (metric, frozenset(frozenset(map(_identity, side)) for side in contrast))
                for metric, contrast in wanted
                if all(row.runs for side in contrast for row in side)
            }
        )
        self.findings = [finding for row in self.others for finding in self._of_row(row)]
        self.findings += map(self._of_ordering, table.recipe.orderings)

    def fit(self, metric: str = "ap50") -> Fit:
        if metric not in self._fits:
            rows = [row for row in self.table.rows if row.by_seed(metric)]
            figures = {_identity(row): row.by_seed(metric) for row in rows}
            self._fits[metric] = Fit(figures, self.comparisons)
        return self._fits[metric]

    def gain(self, row: TableRow, metric: str = "ap50") -> Difference | None:
        """Over the baseline, paired by seed."""
        return self._difference(([row], [self.table.baseline]), metric)

    def claimed_gain(self, row: TableRow) -> float | None:
        claimed, base = row.claimed.ap50, self.table.baseline.claimed.ap50
        return None if claimed is None or base is None else round(claimed - base, 6)

    def _difference(self, contrast: Contrast, metric: str) -> Difference | None:
        if not all(row.by_seed(metric) for side in contrast for row in side):
            return None
        first, second = ([_identity(row) for row in side] for side in contrast)
        return self.fit(metric).difference(first, second)

    def _of_row(self, row: TableRow) -> list[Finding]:
        base, findings = self.table.baseline, []
        contrast = [row], [base]
        if (claimed := self.claimed_gain(row)) is not None:
            claim = f"{row.name} differs from {base.name} by {claimed:+.1f} AP50"
            outcome = self._obstacle([contrast], "ap50") or self._judge(row, "ap50", claimed)
            findings.append(Finding(claim, [row.name], *outcome, is_gain=True))
        for metric, percent in row.claimed.gain.items():
            claim = f"{row.name} gains {percent:g}% {METRIC_TITLES[metric]} over {base.name}"
            verdict, reason = self._obstacle([contrast], metric) or self._judge_percent_gain(
                row, metric, percent
            )
            if (gain := self.gain(row, metric)) and (level := base.mean(metric)):
                both = f"measured {gain.estimate:+.1f} points, or {gain.estimate / level:+.1%}"
                reason = f"{reason}; {both}" if reason else both
            findings.append(Finding(claim, [row.name], verdict, reason))
        return findings

    def _obstacle(self, contrasts: list[Contrast], metric: str) -> Outcome | None:
        """Why the figures cannot speak to a claim, if they cannot."""
        rows = [row for contrast in contrasts for side in contrast for row in side]
        if not all(row.runs or row.earlier for row in rows):
            return "not run", ""
        if outdated := [row.name for row in rows if row.outdated or not row.runs]:
            return "not comparable", f"the runs of {outdated[0]} are outdated"
        if self.table.departures:
            return "not comparable", self.table.departures[0]
        if mixed := [cause for row in rows for cause in confounds(self.table, row)]:
            return "not comparable", mixed[0]
        if not all(row.by_seed(metric) for row in rows):
            return "not comparable", f"{self.table.protocol} defines no {METRIC_TITLES[metric]}"
        differences = [self._difference(contrast, metric) for contrast in contrasts]
        if not all(difference and difference.interval for difference in differences):
            return None, "one seed gives no verdict"
        return None

    def _judge(self, row: TableRow, metric: str, claimed: float) -> Outcome:
        gain = self.gain(row, metric)
        assert gain is not None
        assert gain.interval is not None
        low, high = gain.interval
        if not claimed:
            if max(-low, high) <= EQUIVALENT:
                return "supported", f"equal within {EQUIVALENT}"
            if gain.sign:
                return "not reproduced", "they differ"
            return self._undecided(gain, metric, EQUIVALENT / 2)
        agreement = gain.sign * claimed
        if agreement < 0:
            return "not reproduced", "it goes the other way"
        if self.table.recipe.not_comparable:  # on unknown data, only the direction carries over
            if agreement > 0:
                return "supported", "in direction"
        elif (claimed > 0 and high < claimed) or (claimed < 0 and low > claimed):
            return "not reproduced", "any difference is smaller than claimed"
        elif agreement > 0:
            return "supported", ""
        # An interval of half the claim cannot hold both the claim and zero.
        return self._undecided(gain, metric, abs(claimed) / 2)

    def _judge_percent_gain(self, row: TableRow, metric: str, percent: float) -> Outcome:
        """A gain in "%" may be points or relative. The milder reading, relative, decides."""
        level = self.table.baseline.mean(metric) or 0
        verdict, reason = self._judge(row, metric, percent * level / 100)
        if verdict == "supported" and self._judge(row, metric, percent)[0] != "supported":
            reason = "as a relative gain, and not as points"
        return verdict, reason

    def _contrasts(self, claim: Ordering) -> list[Contrast]:
        better, worse = (
            [self.table[name] for name in side] for side in (claim.better, claim.worse)
        )
        if claim.on_average:
            return [(better, worse)]
        return [([row], [rival]) for row in better for rival in worse]

    def _of_ordering(self, claim: Ordering) -> Finding:
        contrasts = self._contrasts(claim)
        outcome = self._obstacle(contrasts, "ap50") or self._judge_order(claim, contrasts)
        return Finding(claim.says, claim.better, *outcome)

    def _judge_order(self, claim: Ordering, contrasts: list[Contrast]) -> Outcome:
        """An ordering is judged by its least certain comparison."""
        leads = [
            (self._difference((better, worse), "ap50"), worse[0].name)
            for better, worse in contrasts
        ]
        lead, rival = min(
            ((lead, rival) for lead, rival in leads if lead),
            key=lambda pair: (pair[0].sign, abs(pair[0].estimate)),
        )
        versus = "on average" if claim.on_average else f"against {rival}"
        figure = f"{lead.estimate:+.1f} ± {lead.margin:.1f} AP50 {versus}"
        if lead.sign:
            return "supported" if lead.sign > 0 else "not reproduced", figure
        return "inconclusive", f"{figure}; {self._undecided(lead, 'ap50', abs(lead.estimate))[1]}"

    def _undecided(self, difference: Difference, metric: str, margin: float) -> Outcome:
        seeds = self.fit(metric).seeds_for(difference, margin)
        needed = f"about {seeds}" if seeds else f"over {MAX_SEEDS}"
        return "inconclusive", f"needs {needed} seeds"


def _identity(row: TableRow) -> Hashable:
    """Two rows that are the same runs count once."""
    return tuple((run.id, run.seed) for run in row.runs)


def unsupported(analyses: list[Analysis]) -> list[str]:
    """What `--check` objects to. Side runs do not count if the recipe was run as written."""
    as_written = {analysis.table.name for analysis in analyses if not analysis.table.departures}
    findings = [
        (analysis.table.short_name, finding)
        for analysis in analyses
        if not (analysis.table.departures and analysis.table.name in as_written)
        for finding in analysis.findings
    ]
    if not findings:
        return ["there are no claims to check"]
    return [
        f"{name}: {finding.claim.removesuffix('.')}: {finding.outcome}"
        for name, finding in findings
        if finding.verdict != "supported"
    ]
