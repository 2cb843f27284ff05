"""The words around a table: what it is, and what a reader must know to use it."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from repro.data.library import SMOKE
from repro.progress import counted
from repro.recipes.catalog import built_in
from repro.recipes.consistency import Inconsistency, inconsistencies
from repro.report.confounds import confounds
from repro.report.table import Table


def heading(table: Table) -> str:
    return f"{table.short_name}: {table.recipe.title}" if table.recipe.title else table.short_name


def warnings(table: Table) -> list[str]:
    """What must be seen before any figure is."""
    notes = []
    if table.imported:
        notes.append("Imported: these figures were logged by ultralytics, and not measured here.")
    elif not table.has_work:
        notes.append("Not run.")
    elif table.smoke:
        notes.append(smoke(table))
    if table.stale:
        notes.append(f"Stale data: {table.stale}. Repeat `repro run` for today's figures.")
    if table.protocol_caveat:
        notes.append(f"Note that {table.protocol_caveat}.")
    if table.departures and not (table.smoke and table.data and table.data.name == SMOKE):
        notes.append(f"Not the recipe's setting ({'; '.join(table.departures)}).")
    notes += table.log_warnings + _outdated(table) + _lacks(table) + _unfinished(table)
    for row in table.measured:
        reference = table.reference(row, table.view)
        if reference and (causes := confounds(table, row, reference)):
            notes.append(
                f"{row.name} is not comparable with {reference.name}: {', '.join(causes)}."
            )
    return notes


def smoke(table: Table) -> str:
    about = "the paper" if table.recipe.paper else "real accuracy"
    return f"Smoke run: it shows that the pipeline works, and is no evidence about {about}."


def _unfinished(table: Table) -> list[str]:
    runs = [
        f"{row.name}, seed {run.seed}, at epoch {len(run.history)} of {row.design['epochs']}"
        for row in table.rows
        for run in row.unfinished
    ]
    return [f"Unfinished, and so only in the curves: {'; '.join(runs)}."] if runs else []


def _lacks(table: Table) -> list[str]:
    """A row's first cause stands for its seeds' others."""
    rows_by_cause = defaultdict(list)
    for row in table.rows:
        if row.lacks:
            extent = "Not wholly evaluated" if row.runs else "Not evaluated"
            rows_by_cause[extent, row.lacks[0].cause].append(row.name)
    notes = [
        f"{extent}: {', '.join(rows)}: {cause}" for (extent, cause), rows in rows_by_cause.items()
    ]
    gone = [
        Path(file).name
        for row in table.measured
        if row.origin in ("weights", "predictions")
        for file in table.recipe.rows[row.name].files
        if not Path(file).exists()
    ]
    if gone:
        notes.append(f"Not found: {', '.join(gone)}. Figures are of the last file of that name.")
    return notes


def _outdated(table: Table) -> list[str]:
    """How the stored runs differ from what the recipe and its files say today."""
    notes = []
    if table.recipe_problem:
        notes.append(
            f"The recipe cannot be read, so each row is as it was last run, with no claims: "
            f"{table.recipe_problem}"
        )
    if table.missing_files:
        notes.append(
            f"Not found: {', '.join(table.missing_files)}. Rows are matched by the copy or digest "
            "that their runs stored."
        )
    shown = {run.id for run in table.runs}
    for row in table.rows:
        if row.outdated:
            notes.append(f"{row.name} is outdated: it was trained with {row.outdated}.")
        for cause, ids in row.earlier:
            if not shown.issuperset(ids):
                notes.append(
                    f"Not shown: {counted(len(ids), 'finished run')} of {row.name}, trained with "
                    f"{cause}. See `repro report --earlier`."
                )
    return notes


def context(table: Table) -> list[tuple[str, list[str]]]:
    """What the recipe says of its paper, under headings."""
    recipe = table.recipe
    found = _of_built_in() if table.name in built_in() else inconsistencies({table.name: recipe})
    clashes = [one.says for one in found if table.name in one.recipes]
    sections = {
        "Claims are from": [f"{recipe.paper}."] if recipe.paper else [],
        "Assumptions": recipe.assumptions,
        "Inconsistencies in the paper": clashes + recipe.inconsistencies,
    }
    return [(title, items) for title, items in sections.items() if items]


@cache
def _of_built_in() -> list[Inconsistency]:
    return inconsistencies(built_in())
