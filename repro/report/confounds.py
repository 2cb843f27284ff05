"""Rows that differ from their baseline in more than what the table is about."""

from pathlib import Path

from repro.report.table import Table, TableRow
from repro.results.logged_arguments import NOT_RECORDED, differences


def confounds(table: Table, row: TableRow, against: TableRow | None = None) -> list[str]:
    """Such as `batch 9 against 18`. A setting that is a row's only change is what it tests."""
    against = against or table.baseline
    if row.outdated or row is against:  # an outdated row is flagged as that instead
        return []
    if row.arguments or against.arguments:
        return _of_logs(row, against) + row.flaws + against.flaws
    if row.split and against.split and row.split != against.split:
        return [f"split {row.split} against {against.split}"]
    design, base = row.design, against.design
    differing = [key for key in design if key in base and design[key] != base[key]]
    if any({row.name, against.name} == {one.name, other.name} for one, other in table.equal_costs):
        differing = [key for key in differing if key != "imgsz"]  # it is what makes them equal
    # What was trained elsewhere differs in more than its design shows.
    are_alike = row.origin == against.origin == "trained" or _sources(row) == _sources(against)
    is_only_change = are_alike and len(differing) == 1
    return [
        f"{key} {_shown(key, design[key])} against {_shown(key, base[key])}"
        for key in differing
        if not (is_only_change or key.startswith(("model.", "loss.")) or key in table.recipe.varies)
    ]


def _sources(row: TableRow) -> list[str]:
    return [evaluated.source for evaluated in row.evaluations]


def _of_logs(row: TableRow, against: TableRow) -> list[str]:
    """Even one argument counts, since the network or loss may have been edited as well."""
    if not (row.arguments and against.arguments):
        logged, scored = (row, against) if row.arguments else (against, row)
        scorers = f"{logged.name} was scored by ultralytics, and {scored.name} here"
        return [scorers] if scored.runs else []
    base = against.arguments.in_effect()
    return [
        f"{key} {value or 'none'} against {base.get(key, NOT_RECORDED) or 'none'}"
        for key, value in differences(row.arguments, against.arguments).items()
        if key != "model"  # which has a column
    ]


def _shown(key: str, value: object) -> str:
    if value is None:
        return "its own" if key.startswith("evaluation.") else "none"
    return Path(str(value)).name
