"""The sheets that follow a table's overview: classes, gains, errors and verdicts."""

from repro.report.gain_columns import gain_columns, gain_title, result_column
from repro.report.gains import Gains
from repro.report.layout import Column, Sheet, figure, mean_and_spread, signed
from repro.report.overview import measured_cell
from repro.report.table import Table
from repro.report.verdicts import Analysis
from repro.scoring.errors import ERROR_TYPES


def details(analysis: Analysis, for_paper: bool = False) -> list[Sheet]:
    """A paper's overview holds the gains, so there their verdicts go with the other claims'."""
    with_gains = [] if for_paper else _gains(analysis)
    gains_have_verdicts = bool(with_gains) and analysis.shown is analysis
    sheets = [
        Sheet.of_filled(_classes(analysis.table), "AP50 by class"),
        Sheet.of_filled(with_gains),
        Sheet.of_filled(_at_equal_cost(analysis.shown), "Gains over a larger input of equal cost"),
        Sheet.of_filled(_errors(analysis.table), "AP50 that mending each type of error would add"),
        Sheet.of_filled(_claims(analysis, gains_have_verdicts), "Verdicts on the claims"),
    ]
    return [sheet for sheet in sheets if sheet.columns]


def _classes(table: Table) -> list[Column]:
    names = [name for row in table.rows for name in row.claimed.class_ap50]
    if not names:
        return []
    names = list(dict.fromkeys(names + table.classes))
    columns = [Column("AP50 of", names, text=True)]
    for row in table.rows:
        claimed = [figure(row.claimed.class_ap50.get(name)) for name in names]
        measured = [measured_cell(row, f"ap50:{name}") for name in names]
        columns += [Column("claimed", claimed, row.label), Column("measured", measured, row.label)]
    return columns


def _gains(analysis: Analysis) -> list[Column]:
    gains = analysis.shown
    rows = [row for row, _ in gains.pairs]
    figures = gain_columns(gains, [*gains.pairs])
    if not any(figures[0].cells):
        return []
    names = Column(f"Against {gains.against}", [row.label for row in rows], text=True)
    if gains is not analysis:
        return [names, *figures, result_column(gains, gains.pairs)]
    verdicts = {
        finding.rows[0]: finding.outcome for finding in analysis.findings if finding.is_gain
    }
    return [
        names,
        Column("claimed", [signed(analysis.claimed_gain(row)) for row in rows], gain_title(gains)),
        *figures,
        result_column(gains, gains.pairs),
        Column("Verdict", [verdicts.get(row.name, "") for row in rows], text=True),
    ]


def _at_equal_cost(gains: Gains) -> list[Column]:
    """Whether a row beats the control that spends the same GFLOPs on input size."""
    pairs = [pair for pair in gains.table.equal_costs if all(row.runs for row in pair)]
    controls = [f"{control.label} ({control.design['imgsz']} px)" for _, control in pairs]
    costs = [", ".join(measured_cell(row, "gflops") for row in pair) for pair in pairs]
    return [
        Column("At equal cost", [row.label for row, _ in pairs], text=True),
        Column("Against", controls, text=True),
        Column("GFLOPs", costs),
        *gain_columns(gains, [*pairs]),
        result_column(gains, pairs),
    ]


def _errors(table: Table) -> list[Column]:
    rows = [row for row in table.rows if row.errors and table.with_errors]

    def column(kind: str) -> Column:
        gains = ([errors.gains[kind] for errors in row.errors] for row in rows)
        return Column(kind.title(), list(map(mean_and_spread, gains)))

    names = Column("AP50 lost to", [row.label for row in rows], text=True)
    return [names, *map(column, ERROR_TYPES)]


def _claims(analysis: Analysis, without_gains: bool) -> list[Column]:
    findings = [found for found in analysis.findings if not (without_gains and found.is_gain)]
    return [
        Column("Claim", [finding.claim for finding in findings], text=True),
        Column("Verdict", [finding.outcome for finding in findings], text=True),
    ]
