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


class Analysis:
    """A table's gains and verdicts. All its intervals hold together at 95%."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.others = [line for line in table.rows if line is not table.baseline]
        self._fits: dict[str, Fit] = {}
        wanted = [("ap50", ([line], [table.baseline])) for line in self.others]
        wanted += [
            (key, ([one], [table.baseline])) for one in self.others for key in one.claimed.gain
        ]
        wanted += [
            ("ap50", one) for claim in table.recipe.orderings for one in self._contrasts(claim)
        ]
        self.comparisons = len(
            {
                (metric, frozenset(frozenset(map(_identity, side)) for side in contrast))
                for metric, contrast in wanted
                if all(line.runs for side in contrast for line in side)
            }
        )
        self.findings = [finding for line in self.others for finding in self._of_row(line)]
        self.findings += map(self._of_ordering, table.recipe.orderings)

    def fit(self, metric: str = "ap50") -> Fit:
        if metric not in self._fits:
            lines = [line for line in self.table.rows if line.by_seed(metric)]
            figures = {_identity(line): line.by_seed(metric) for line in lines}
            self._fits[metric] = Fit(figures, self.comparisons)
        return self._fits[metric]

    def gain(self, line: TableRow, metric: str = "ap50") -> Difference | None:
        """Over the baseline, paired by seed."""
        return self._difference(([line], [self.table.baseline]), metric)

    def claimed_gain(self, line: TableRow) -> float | None:
        own, base = line.claimed.ap50, self.table.baseline.claimed.ap50
        return None if own is None or base is None else round(own - base, 6)

    def _difference(self, contrast: Contrast, metric: str) -> Difference | None:
        if not all(line.by_seed(metric) for side in contrast for line in side):
            return None
        rows, against = ([_identity(line) for line in side] for side in contrast)
        return self.fit(metric).difference(rows, against)

    def _of_row(self, line: TableRow) -> list[Finding]:
        base, findings = self.table.baseline, []
        contrast = [line], [base]
        if (claimed := self.claimed_gain(line)) is not None:
            claim = f"{line.name} differs from {base.name} by {claimed:+.1f} AP50"
            outcome = self._obstacle([contrast], "ap50") or self._judge(line, "ap50", claimed)
            findings.append(Finding(claim, [line.name], *outcome, is_gain=True))
        for metric, percent in line.claimed.gain.items():
            claim = f"{line.name} gains {percent:g}% {METRIC_TITLES[metric]} over {base.name}"
            verdict, reason = self._obstacle([contrast], metric) or self._either(
                line, metric, percent
            )
            if (gain := self.gain(line, metric)) and (level := base.mean(metric)):
                both = f"measured {gain.estimate:+.1f} points, or {gain.estimate / level:+.1%}"
                reason = f"{reason}; {both}" if reason else both
            findings.append(Finding(claim, [line.name], verdict, reason))
        return findings

    def _obstacle(self, contrasts: list[Contrast], metric: str) -> Outcome | None:
        """Why the figures cannot speak to a claim, if they cannot."""
        lines = [line for contrast in contrasts for side in contrast for line in side]
        if not all(line.runs for line in lines):
            return "not run", ""
        if self.table.departures:
            return "not comparable", self.table.departures[0]
        if mixed := [cause for line in lines for cause in confounds(self.table, line)]:
            return "not comparable", mixed[0]
        if not all(line.by_seed(metric) for line in lines):
            return "not comparable", f"{self.table.protocol} defines no {METRIC_TITLES[metric]}"
        differences = [self._difference(contrast, metric) for contrast in contrasts]
        if not all(difference and difference.interval for difference in differences):
            return None, "one seed gives no verdict"
        return None

    def _judge(self, line: TableRow, metric: str, claimed: float) -> Outcome:
        gain = self.gain(line, metric)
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
        elif high < claimed if claimed > 0 else low > claimed:
            return "not reproduced", "any difference is smaller than claimed"
        elif agreement > 0:
            return "supported", ""
        # An interval of half the claim cannot hold both the claim and zero.
        return self._undecided(gain, metric, abs(claimed) / 2)

    def _either(self, line: TableRow, metric: str, percent: float) -> Outcome:
        """A gain in "%" may be points or relative. The milder reading, relative, decides."""
        level = self.table.baseline.mean(metric) or 0
        verdict, reason = self._judge(line, metric, percent * level / 100)
        if verdict == "supported" and self._judge(line, metric, percent)[0] != "supported":
            reason = "as a relative gain, and not as points"
        return verdict, reason

    def _contrasts(self, claim: Ordering) -> list[Contrast]:
        better, worse = ([self.table[row] for row in side] for side in (claim.better, claim.worse))
        if claim.on_average:
            return [(better, worse)]
        return [([one], [other]) for one in better for other in worse]

    def _of_ordering(self, claim: Ordering) -> Finding:
        contrasts = self._contrasts(claim)
        outcome = self._obstacle(contrasts, "ap50") or self._judge_order(claim, contrasts)
        return Finding(claim.says, claim.better, *outcome)

    def _judge_order(self, claim: Ordering, contrasts: list[Contrast]) -> Outcome:
        """An order holds no better than its weakest link."""
        leads = [(self._difference(one, "ap50"), one[1][0].name) for one in contrasts]
        lead, rival = min(
            ((lead, rival) for lead, rival in leads if lead),
            key=lambda pair: (pair[0].sign, abs(pair[0].estimate)),
        )
        place = "on average" if claim.on_average else f"against {rival}"
        figure = f"{lead.estimate:+.1f} ± {lead.margin:.1f} AP50 {place}"
        if lead.sign:
            return "supported" if lead.sign > 0 else "not reproduced", figure
        return "inconclusive", f"{figure}; {self._undecided(lead, 'ap50', abs(lead.estimate))[1]}"

    def _undecided(self, difference: Difference, metric: str, margin: float) -> Outcome:
        seeds = self.fit(metric).seeds_for(difference, margin)
        return "inconclusive", f"needs {f'about {seeds}' if seeds else f'over {MAX_SEEDS}'} seeds"


def _identity(line: TableRow) -> Hashable:
    """Two rows that are the same runs count once."""
    return tuple((run.id, run.seed) for run in line.runs)


def unsupported(analyses: list[Analysis]) -> list[str]:
    """What `--check` objects to. Side runs do not count if the recipe was run as written."""
    as_written = {one.table.name for one in analyses if not one.table.departures}
    findings = [
        (one.table.short_name, finding)
        for one in analyses
        if not (one.table.departures and one.table.name in as_written)
        for finding in one.findings
    ]
    if not findings:
        return ["there are no claims to check"]
    return [
        f"{name}: {finding.claim.removesuffix('.')}: {finding.verdict or finding.reason}"
        for name, finding in findings
        if finding.verdict != "supported"
    ]
