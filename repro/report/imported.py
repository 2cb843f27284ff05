"""Imported ultralytics logs as a table."""

from repro.recipes.recipe import Claimed, Recipe
from repro.report.table import ACCURACIES, Measurement, Table, TableRow, shown_checkpoint
from repro.results.history import best_of
from repro.results.imported import ImportedTable
from repro.results.records import Checkpoint


def imported_table(name: str, imported: ImportedTable, asked_for: Checkpoint | None) -> Table:
    checkpoint = shown_checkpoint(asked_for, "val")
    rows = []
    for row, runs in imported.rows.items():
        measurements = []
        for run in sorted(runs, key=lambda run: run.seed):
            epoch = best_of(run.history) if checkpoint == "best" else run.history[-1]
            measurements.append(
                Measurement(
                    run.name,
                    run.seed,
                    epoch.model_dump(include=ACCURACIES),
                    run.history.copy,
                    last_figures=run.history[-1].model_dump(include=ACCURACIES),
                )
            )
        rows.append(TableRow(row, Claimed(), runs[0].settings, measurements))
    recipe = Recipe(title="Imported ultralytics runs")
    method = ["The scorer is that of whichever ultralytics release made each run."]
    return Table(name, recipe, rows, "as logged", checkpoint, imported=True, log_method=method)
