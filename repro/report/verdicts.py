"""What the measurements say about each of a table's claims."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from repro.recipes.metrics import METRICS, View
from repro.recipes.recipe import Ordering
from repro.report.confounds import confounds
from repro.report.gains import Contrast, Gains
from repro.report.statistics import MAX_SEEDS, Difference
from repro.report.table import Table, TableRow

Verdict = Literal["supported", "not reproduced", "inconclusive", "not comparable", "not run"]
Outcome = tuple[Verdict | None, str]  # and the reason

EQUIVALENT = 0.5  # points within which a claim of no difference is supported
POWER = 0.8  # the chance that the suggested seeds decide an ordering, if it is as measured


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


class Analysis(Gains):
    """A table's gains, and its verdicts."""

    @cached_property
    def shown(self) -> Gains:
        """The gains that the report was asked for."""
        view = View(metric=self.table.view.metric, against=self.table.view.against)
        return self if view == self.view else Gains(self.table, view)

    @cached_property
    def findings(self) -> list[Finding]:
        return [
            _agreed(shown, last)
            for shown, last in zip(self._as_shown, self.at_last_epoch._as_shown, strict=True)
        ]

    @cached_property
    def _as_shown(self) -> list[Finding]:
        findings = [finding for row, _ in self.pairs for finding in self._of_row(row)]
        return findings + [self._of_ordering(claim) for claim in self.table.recipe.orderings]

    def _of_row(self, row: TableRow) -> list[Finding]:
        base, findings = self.table.baseline, []
        contrast = [row], [base]
        if (claimed := self.claimed_gain(row)) is not None:
            claim = f"{row.name} differs from {base.name} by {claimed:+.1f} AP50"
            outcome = self._obstacle([contrast], "ap50") or self._judge(row, "ap50", claimed)
            findings.append(Finding(claim, [row.name], *outcome, is_gain=True))
        for metric, percent in row.claimed.gain.items():
            claim = f"{row.name} gains {percent:g}% {METRICS[metric].title} over {base.name}"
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
        if unevaluated := [row.name for row in rows if row.lacks and not row.runs]:
            return "not comparable", f"{unevaluated[0]} is not evaluated"
        if not all(row.runs or row.earlier for row in rows):
            return "not run", ""
        if outdated := [row.name for row in rows if row.outdated or not row.runs]:
            return "not comparable", f"the runs of {outdated[0]} are outdated"
        if self.table.obstacles:
            return "not comparable", self.table.obstacles[0]
        if mixed := [cause for row in rows for cause in confounds(self.table, row)]:
            return "not comparable", mixed[0]
        if not all(row.by_seed(metric) for row in rows):
            return "not comparable", f"{self.table.protocol} defines no {METRICS[metric].title}"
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
            return self._undecided(row, gain, metric, EQUIVALENT / 2)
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
        return self._undecided(row, gain, metric, abs(claimed) / 2)

    def _judge_percent_gain(self, row: TableRow, metric: str, percent: float) -> Outcome:
        """A gain in "%" may be points or relative. The milder reading, relative, decides."""
        level = self.table.baseline.mean(metric) or 0
        verdict, reason = self._judge(row, metric, percent * level / 100)
        if verdict == "supported" and self._judge(row, metric, percent)[0] != "supported":
            reason = "as a relative gain, and not as points"
        return verdict, reason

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
        # Every open comparison has to come out clear, so they share the chance of failure.
        unclear = [lead for lead, _ in leads if lead and not lead.sign]
        power = POWER ** (1 / len(unclear))
        fit = self.fit("ap50", self.table[claim.better[0]].origin)
        seeds = [fit.seeds_for(lead, abs(lead.estimate), power) for lead in unclear]
        most = None if None in seeds else max(filter(None, seeds))
        return "inconclusive", f"{figure}; {_needs(most)}"

    def _undecided(self, row: TableRow, gain: Difference, metric: str, margin: float) -> Outcome:
        return "inconclusive", _needs(self.fit(metric, row.origin).seeds_for(gain, margin))


def _needs(seeds: int | None) -> str:
    return f"needs about {seeds} seeds" if seeds else f"needs over {MAX_SEEDS} seeds"


def _agreed(shown: Finding, last: Finding) -> Finding:
    if shown.verdict in ("supported", "not reproduced") and last.verdict != shown.verdict:
        reason = f"{shown.verdict} at the best epoch, but not at the last"
        return replace(
            shown, verdict="inconclusive", reason="; ".join(filter(None, (reason, last.reason)))
        )
    return shown


def unsupported(analyses: list[Analysis]) -> list[str]:
    """What `--check` objects to. Other tables of a recipe that was run as written do not count."""

    def subject(table: Table) -> tuple[str, ...]:
        return table.name, *table.recipe.datasets

    as_written = {subject(analysis.table) for analysis in analyses if not analysis.table.obstacles}
    checked = [
        analysis
        for analysis in analyses
        if not (analysis.table.obstacles and subject(analysis.table) in as_written)
    ]
    objections = []
    for analysis in checked:
        name = analysis.table.title
        if analysis.table.stale:
            objections.append(f"{name}: {analysis.table.obstacles[0]}")
            continue
        objections += [
            f"{name}: {finding.claim.removesuffix('.')}: {finding.outcome}"
            for finding in analysis.findings
            if finding.verdict != "supported"
        ]
    if not objections and not any(analysis.findings for analysis in checked):
        return ["there are no claims to check"]
    return objections
