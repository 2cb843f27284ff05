"""A table laid out as sheets."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean, stdev

from repro.recipes.recipe import METRIC_TITLES
from repro.report.layout import Column, Sheet
from repro.report.statistics import Difference
from repro.report.table import Table, TableRow
from repro.report.verdicts import Analysis

TICK = "✓"


def sheets(analysis: Analysis) -> list[Sheet]:
    """The paper's own table, and then its details."""
    table = analysis.table
    return [Sheet.of_filled(_names(table, table.rows) + _figures(table)), *_details(analysis)]


def sheets_by_dataset(analyses: list[Analysis]) -> list[Sheet]:
    """One table with a group of columns for each dataset, and then each dataset's details."""
    tables = [analysis.table for analysis in analyses]
    # An outdated or earlier version of a row may be on one dataset alone.
    rows = {row.label: row for table in tables for row in table.rows}
    columns, details = _names(tables[0], list(rows.values())), []
    for analysis, table in zip(analyses, tables, strict=True):
        for column in _figures(table):
            cells = dict(zip((row.label for row in table.rows), column.cells, strict=True))
            is_minor = column.minor or column.full_title.startswith(METRIC_TITLES["gflops"])
            in_order = [cells.get(label, "") for label in rows]
            columns.append(Column(column.full_title, in_order, table.dataset, minor=is_minor))
        for first, *others in (sheet.columns for sheet in _details(analysis)):
            details.append(Sheet([first._replace(group=f"{table.dataset}:"), *others]))
    return [Sheet.of_filled(columns), *details]


def _details(analysis: Analysis) -> list[Sheet]:
    laid_out = [
        _classes(analysis.table),
        _gains(analysis),
        _at_equal_cost(analysis),
        _other_claims(analysis),
    ]
    return [sheet for sheet in map(Sheet.of_filled, laid_out) if sheet.columns]


def _names(table: Table, rows: list[TableRow]) -> list[Column]:
    def ticked(tick: str, row: TableRow) -> str:
        stated = table.recipe.rows.get(row.name)  # an earlier version of a row has no entry
        return TICK if stated and tick in stated.ticked else ""

    return [
        Column("Row", [row.label for row in rows], text=True),
        Column("Model", [row.model or "" for row in rows], text=True),
        *(
            Column(tick, [ticked(tick, row) for row in rows], minor=True)
            for tick in table.recipe.ticks
        ),
    ]


def _figures(table: Table) -> list[Column]:
    def each(cell: Callable[[TableRow], str]) -> list[str]:
        return [cell(row) for row in table.rows]

    def compared(metric: str) -> list[Column]:
        title = METRIC_TITLES[metric]
        measured = each(partial(_measured, metric))
        if not any(claimed := each(lambda row: _figure(getattr(row.claimed, metric)))):
            return [Column(title, measured)]
        return [
            Column("claimed", claimed, title),
            Column("measured", measured, title),
            Column("diff.", each(partial(_difference, metric)), title, minor=True),
        ]

    return [
        *(column for metric in table.metrics for column in compared(metric)),
        *compared("gflops"),
        Column("Params (M)", each(_millions), minor=True),
        Column("Seeds", each(lambda row: str(len(row.runs) or "")), minor=True),
    ]


def _measured(metric: str, row: TableRow) -> str:
    if not row.runs:
        state = "outdated" if row.earlier else "not run"
        return state if metric == "ap50" else ""
    if metric == "gflops":
        return ("≥" if row.gflops_is_floor else "") + _figure(row.mean(metric))
    return _mean_and_spread(list(row.by_seed(metric).values()))


def _difference(metric: str, row: TableRow) -> str:
    claimed, measured = getattr(row.claimed, metric), row.mean(metric)
    return "" if claimed is None or measured is None else _signed(measured - claimed)


def _millions(row: TableRow) -> str:
    return f"{params / 1e6:.2f}" if (params := row.mean("params")) else ""


def _classes(table: Table) -> list[Column]:
    names = [name for row in table.rows for name in row.claimed.class_ap50]
    if not names:
        return []
    names = list(dict.fromkeys(names + [name for run in table.runs for name in run.class_ap50]))
    columns = [Column("AP50 of", names, text=True)]
    for row in table.rows:
        claimed = [_figure(row.claimed.class_ap50.get(name)) for name in names]
        measured = [_mean_and_spread(row.of_class(name)) for name in names]
        columns += [Column("claimed", claimed, row.label), Column("measured", measured, row.label)]
    return columns


def _gains(analysis: Analysis) -> list[Column]:
    table, rows = analysis.table, analysis.others
    gains = [analysis.gain(row) for row in rows]
    if not any(gains):
        return []
    verdicts = {
        finding.rows[0]: finding.outcome for finding in analysis.findings if finding.is_gain
    }
    group = "AP50 gain"
    return [
        Column(f"Against {table.baseline.label}", [row.label for row in rows], text=True),
        Column("claimed", [_signed(analysis.claimed_gain(row)) for row in rows], group),
        Column("measured", [_signed(gain.estimate) if gain else "" for gain in gains], group),
        Column("95% interval", [_interval(gain) for gain in gains], group),
        Column("Result", [_result(analysis, row) for row in rows], text=True),
        Column("Verdict", [verdicts.get(row.name, "") for row in rows], text=True),
    ]


def _at_equal_cost(analysis: Analysis) -> list[Column]:
    """Whether a row beats the control that spends the same GFLOPs on input size."""
    pairs = [pair for pair in analysis.table.equal_costs if all(row.runs for row in pair)]
    gains = [analysis.gain(row, against=control) for row, control in pairs]
    controls = [f"{control.label} ({control.design['imgsz']} px)" for _, control in pairs]
    group = "AP50 gain"
    return [
        Column("At equal cost", [row.label for row, _ in pairs], text=True),
        Column("Against", controls, text=True),
        Column("GFLOPs", [", ".join(_measured("gflops", row) for row in pair) for pair in pairs]),
        Column("measured", [_signed(gain.estimate) if gain else "" for gain in gains], group),
        Column("95% interval", [_interval(gain) for gain in gains], group),
        Column("Result", [_result(analysis, *pair) for pair in pairs], text=True),
    ]


def _result(analysis: Analysis, row: TableRow, against: TableRow | None = None) -> str:
    result, gain = analysis.result(row, against), analysis.gain(row, against=against)
    if result == "unclear" and gain and gain.sign:
        at_last = analysis.at_last_epoch.gain(row, against=against)
        return f"unclear (last epoch: {_interval(at_last)})"
    return result or ""


def _interval(gain: Difference | None) -> str:
    return " to ".join(map(_signed, gain.interval)) if gain and gain.interval else ""


def _other_claims(analysis: Analysis) -> list[Column]:
    findings = [finding for finding in analysis.findings if not finding.is_gain]
    return [
        Column("Claim", [finding.claim for finding in findings], text=True),
        Column("Verdict", [finding.outcome for finding in findings], text=True),
    ]


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def _signed(value: float | None) -> str:
    return "" if value is None else f"{value:+z.1f}"


def _mean_and_spread(values: Sequence[float]) -> str:
    if len(values) < 2:
        return _figure(values[0] if values else None)
    return f"{fmean(values):.1f} ± {stdev(values):.1f}"
