"""The main sheet of a table: a line for each row, and a group of columns for each dataset."""

from repro.recipes.metrics import metric_of
from repro.report.gain_columns import paper_gains
from repro.report.layout import TICK, Column, Sheet, figure, mean_and_spread, signed
from repro.report.table import Table, TableRow
from repro.report.verdicts import Analysis


def overview(analyses: list[Analysis], for_paper: bool = False) -> Sheet:
    """For a paper it has the gains too, and no row that lacks figures."""
    tables = [analysis.table for analysis in analyses]
    # An outdated or earlier version of a row may be on one dataset alone.
    rows = {row.label: row for table in tables for row in table.rows}
    if for_paper:
        measured = {row.label for table in tables for row in table.measured}
        rows = {label: row for label, row in rows.items() if label in measured}
    columns = _names(tables[0], list(rows.values()), for_paper)
    for analysis, table in zip(analyses, tables, strict=True):
        index_of = {row.label: index for index, row in enumerate(table.rows)}
        indices = [index_of.get(label) for label in rows]
        gains = paper_gains(analysis.shown) if for_paper else []
        for column in _figures(table, for_paper) + gains:
            column = column._replace(
                cells=["" if index is None else column.cells[index] for index in indices],
                best=[line for line, index in enumerate(indices) if index in column.best],
            )
            if table.shared_conditions:
                is_minor = column.minor or "GFLOPs" in column.full_title
                column = column._replace(
                    title=column.full_title, group=table.dataset, minor=is_minor
                )
            columns.append(column)
    return Sheet.of_filled(columns)


def measured_cell(row: TableRow, key: str) -> str:
    metric, mean = metric_of(key), row.mean(key)
    if metric.kind == "accuracy" or mean is None:
        return mean_and_spread(list(row.by_seed(key).values()))
    cell = figure(mean / metric.unit, metric.digits)
    if key.startswith("latency") and row.latency:
        quartiles = row.latency.network if key == "latency" else row.latency.with_nms
        return f"{cell} ± {figure(quartiles.spread, metric.digits)}"
    return f"≥{cell}" if key.startswith("gflops") and row.gflops_is_floor else cell


def _names(table: Table, rows: list[TableRow], for_paper: bool) -> list[Column]:
    def ticked(tick: str, row: TableRow) -> str:
        stated = table.recipe.rows.get(row.name)  # an earlier version of a row has no entry
        return TICK if stated and tick in stated.ticked else ""

    def source(row: TableRow) -> str:
        return "" if table.imported or row.origin == "trained" else row.origin

    return [
        Column("Method" if for_paper else "Row", [row.label for row in rows], text=True),
        Column("From", ["" if for_paper else source(row) for row in rows], text=True),
        Column("Model", ["" if for_paper else row.model or "" for row in rows], text=True),
        *(
            Column(tick, [ticked(tick, row) for row in rows], minor=True)
            for tick in table.recipe.ticks
        ),
    ]


def _figures(table: Table, for_paper: bool) -> list[Column]:
    columns = [column for key in table.columns for column in _compared(table, key, for_paper)]
    seeds = [str(len(row.runs) or "") for row in table.rows]
    are_alike = len(set(filter(None, seeds))) == 1
    return columns if for_paper and are_alike else [*columns, Column("Seeds", seeds, minor=True)]


def _compared(table: Table, key: str, for_paper: bool) -> list[Column]:
    """What was measured, beside any claims."""
    metric = metric_of(key)
    cells = [measured_cell(row, key) for row in table.rows]
    if key == table.columns[0] and not for_paper:
        cells = [cell or _state(row) for cell, row in zip(cells, table.rows, strict=True)]
    is_minor = key == "params" and not table.view.columns
    measured = Column(metric.title, cells, minor=is_minor, best=_best(table, key))
    claims = [row.claimed.figures.get(key) for row in table.rows]
    if all(claim is None for claim in claims) or (for_paper and table.view.columns):
        return [measured]
    claimed = [figure(claim, metric.digits) for claim in claims]
    columns = [
        Column("claimed", claimed, metric.title, minor=is_minor),
        measured._replace(title="measured", group=metric.title),
    ]
    # A figure from another setting, or from unknown data, is no distance from a paper's.
    is_alike = metric.kind == "cost" or not (table.obstacles or table.recipe.not_comparable)
    if is_alike and metric.kind != "speed" and not (table.smoke or for_paper):
        gaps = [
            None if claim is None or (mean := row.mean(key)) is None else mean / metric.unit - claim
            for row, claim in zip(table.rows, claims, strict=True)
        ]
        cells = [signed(gap, metric.digits) for gap in gaps]
        columns.append(Column("diff.", cells, metric.title, minor=True))
    return columns


def _state(row: TableRow) -> str:
    if row.runs:
        return ""
    if row.lacks:
        return "not evaluated"
    if row.unfinished:
        return "unfinished"
    return "outdated" if row.earlier else "not run"


def _best(table: Table, key: str) -> list[int]:
    """As they are printed, so that figures which look equal are treated alike."""
    metric = metric_of(key)
    printed = {
        index: round(mean / metric.unit, metric.digits)
        for index, row in enumerate(table.rows)
        if (mean := row.mean(key)) is not None
    }
    if len(set(printed.values())) < 2:
        return []
    best = (min if metric.lower_is_better else max)(printed.values())
    return [index for index, value in printed.items() if value == best]
