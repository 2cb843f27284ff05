"""A table laid out as sheets."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean, stdev

from repro.recipes.recipe import METRIC_TITLES
from repro.report.confounds import confounds
from repro.report.layout import Column, Sheet
from repro.report.table import Table, TableRow
from repro.report.verdicts import Analysis, Finding

TICK = "✓"


def sheets(analysis: Analysis) -> list[Sheet]:
    """The paper's own table; its classes, if it has them; the gains; and any other claims."""
    table = analysis.table
    laid_out = [_main(table), _classes(table), _gains(analysis), _other_claims(analysis)]
    return [sheet for sheet in map(Sheet.of_filled, laid_out) if sheet.columns]


def _main(table: Table) -> list[Column]:
    def each(cell: Callable[[TableRow], str]) -> list[str]:
        return [cell(line) for line in table.rows]

    def ticked(tick: str, line: TableRow) -> str:
        return TICK * (tick in table.recipe.rows[line.name].ticked)

    def compared(metric: str) -> list[Column]:
        title = METRIC_TITLES[metric]
        measured = each(partial(_measured, metric))
        if not any(claimed := each(lambda line: _figure(getattr(line.claimed, metric)))):
            return [Column(title, measured)]
        return [
            Column("claimed", claimed, title),
            Column("measured", measured, title),
            Column("diff.", each(partial(_difference, metric)), title, minor=True),
        ]

    return [
        Column("Row", each(lambda line: line.name), text=True),
        *(Column(tick, each(partial(ticked, tick)), minor=True) for tick in table.recipe.ticks),
        *(column for metric in table.metrics for column in compared(metric)),
        *compared("gflops"),
        Column("Params (M)", each(_millions), minor=True),
        Column("Seeds", each(lambda line: str(len(line.runs) or "")), minor=True),
    ]


def _measured(metric: str, line: TableRow) -> str:
    if not line.runs:
        return "not run" * (metric == "ap50")
    if metric == "gflops":
        return _figure(line.mean(metric))
    return _mean_and_spread(list(line.by_seed(metric).values()))


def _difference(metric: str, line: TableRow) -> str:
    claimed, measured = getattr(line.claimed, metric), line.mean(metric)
    return "" if claimed is None or measured is None else _signed(measured - claimed)


def _millions(line: TableRow) -> str:
    return f"{params / 1e6:.2f}" if (params := line.mean("params")) else ""


def _classes(table: Table) -> list[Column]:
    names = [name for line in table.rows for name in line.claimed.class_ap50]
    if not names:
        return []
    names = list(dict.fromkeys(names + [name for run in table.runs for name in run.class_ap50]))
    columns = [Column("AP50 of", names, text=True)]
    for line in table.rows:
        claimed = [_figure(line.claimed.class_ap50.get(name)) for name in names]
        measured = [_mean_and_spread(line.of_class(name)) for name in names]
        columns += [Column("claimed", claimed, line.name), Column("measured", measured, line.name)]
    return columns


def _gains(analysis: Analysis) -> list[Column]:
    table, lines = analysis.table, analysis.others
    gains = [analysis.gain(line) for line in lines]
    if not any(gains):
        return []
    findings = {one.rows[0]: one for one in analysis.findings if one.is_gain}
    intervals, readings = [], []
    for line, gain in zip(lines, gains, strict=True):
        interval = gain and gain.interval
        intervals.append(" to ".join(map(_signed, interval)) if interval else "")
        reading = ("unclear", "better", "worse")[gain.sign] if gain and interval else ""
        readings.append("confounded" if gain and confounds(table, line) else reading)
    group = "AP50 gain"
    return [
        Column(f"Against {table.baseline.name}", [line.name for line in lines], text=True),
        Column("claimed", [_signed(analysis.claimed_gain(line)) for line in lines], group),
        Column("measured", [_signed(gain.estimate) if gain else "" for gain in gains], group),
        Column("95% interval", intervals, group),
        Column("Here", readings, text=True),
        Column("Verdict", [_verdict(findings.get(line.name)) for line in lines], text=True),
    ]


def _other_claims(analysis: Analysis) -> list[Column]:
    findings = [finding for finding in analysis.findings if not finding.is_gain]
    return [
        Column("Claim", [finding.claim for finding in findings], text=True),
        Column("Verdict", list(map(_verdict, findings)), text=True),
    ]


def _verdict(finding: Finding | None) -> str:
    if finding is None:
        return ""
    if finding.verdict and finding.reason:
        return f"{finding.verdict} ({finding.reason})"
    return finding.verdict or finding.reason


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def _signed(value: float | None) -> str:
    return "" if value is None else f"{value:+z.1f}"


def _mean_and_spread(values: Sequence[float]) -> str:
    if len(values) < 2:
        return _figure(values[0] if values else None)
    return f"{fmean(values):.1f} ± {stdev(values):.1f}"
