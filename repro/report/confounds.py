"""Rows that differ from their baseline in more than what the table is about."""

from pathlib import Path

from repro.report.table import Table, TableRow
from repro.results.logged_arguments import NOT_RECORDED


def confounds(table: Table, row: TableRow, against: TableRow | None = None) -> list[str]:
    """Such as `batch 9 against 18`. A setting that is a row's only change is what it tests."""
    against = against or table.baseline
    if row.outdated or row is against:  # an outdated row is flagged as that instead
        return []
    if table.imported:
        return _of_logs(row, against)
    design, base = row.design, against.design
    differing = [key for key in design if key in base and design[key] != base[key]]
    if any({row.name, against.name} == {one.name, other.name} for one, other in table.equal_costs):
        differing = [key for key in differing if key != "imgsz"]  # it is what makes them equal
    suspects = [key for key in differing if "." not in key] if len(differing) > 1 else []
    return [
        f"{key} {Path(_shown(design[key])).name} against {Path(_shown(base[key])).name}"
        for key in suspects
        if key not in table.recipe.varies
    ]


def _of_logs(row: TableRow, baseline: TableRow) -> list[str]:
    """Even one argument counts, since the network or loss may have been edited as well."""
    differing = [
        f"{key} {_shown(value)} against {_shown(baseline.design.get(key, NOT_RECORDED))}"
        for key, value in row.design.items()
        if key != "model"  # which has a column
    ]
    return differing + row.flaws + baseline.flaws


def _shown(value: object) -> str:
    return "none" if value is None else str(value)
