"""Rows that differ from their baseline in more than what the table is about."""

from pathlib import Path

from repro.report.table import Table, TableRow


def confounds(table: Table, row: TableRow) -> list[str]:
    """Such as `batch 9 against 18`. A setting that is a row's only change is what it tests."""
    if row.outdated:  # it is flagged as that instead
        return []
    design, base = row.design, table.baseline.design
    differing = [key for key in design if key in base and design[key] != base[key]]
    if table.imported:  # its network or loss may have been edited in ways that no file shows
        suspects = [key for key in differing if key != "model"]
    else:
        suspects = [key for key in differing if "." not in key] if len(differing) > 1 else []
    return [
        f"{key} {_shown(design[key])} against {_shown(base[key])}"
        for key in suspects
        if key not in table.recipe.varies
    ]


def _shown(value: object) -> object:
    return "none" if value is None else Path(str(value)).name
