"""The logs of ultralytics as rows: of an imported table, or of a recipe."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from repro.data.split import is_test
from repro.recipes.recipe import Claimed, Recipe, Row
from repro.report import log_notes
from repro.report.table import Measurement, Table, TableRow, shown_checkpoint
from repro.results.imported import ImportedRun, ImportedTable, readable_tables
from repro.results.logged_arguments import Arguments
from repro.results.records import Checkpoint

_LOGGED = {"ap50", "ap", "precision", "recall"}


def imported_table(name: str, imported: ImportedTable, asked_for: Checkpoint | None) -> Table:
    runs_of = _told_apart(imported)
    on_test = any(is_test(run.arguments.split) for runs in runs_of.values() for run in runs)
    checkpoint = shown_checkpoint(asked_for, on_test)
    rows = [TableRow(row, Claimed(), {}, [], origin="logs") for row in runs_of]
    table = Table(
        name, as_recipe(imported), rows, "as logged", checkpoint, imported=True, asked_for=True
    )
    return with_logs(table, runs_of)


def as_recipe(imported: ImportedTable) -> Recipe:
    """Its rows name their runs, where a recipe's would name folders."""
    rows = {row: Row(logs=[run.name for run in runs]) for row, runs in imported.rows.items()}
    return Recipe(title="Imported ultralytics runs", rows=rows)


def with_logs(table: Table, runs_of: dict[str, list[ImportedRun]]) -> Table:
    """With these rows filled in from their logs."""
    rows, counted = {row.name: row for row in table.rows}, []
    for name, seeds in runs_of.items():
        groups = _by_figures(sorted(seeds, key=lambda run: run.seed))
        distinct = [group[0] for group in groups]
        counted += distinct
        flaws = [flaw for run in distinct for flaw in log_notes.flaws(run)]
        flaws += [
            f"{_names(group)} logged the same figures, so the seed had no effect and they count "
            "as one run"
            for group in groups
            if len(group) > 1
        ]
        arguments = _arguments(seeds)
        runs = [_measurement(run, table.checkpoint) for run in distinct]
        rows[name] = replace(
            rows[name], runs=runs, flaws=flaws, model=_model(arguments), arguments=arguments
        )
    copies = [group for group in _by_figures(counted) if len(group) > 1]
    warnings = [
        *(f"{flaw}." for row in rows.values() for flaw in row.flaws),
        *(
            f"{_names(group)} are in different rows, but logged the same figures."
            for group in copies
        ),
        *log_notes.warnings(counted, table.checkpoint),
    ]
    method = log_notes.method(counted, table.checkpoint)
    return replace(table, rows=list(rows.values()), log_warnings=warnings, log_method=method)


def imported_entries(home: Path) -> list[dict[str, Any]]:
    """Each imported run, as `repro status` gives a run."""
    return [
        {
            "id": f"{name}:{row}",
            "row": row,
            "seed": run.seed,
            "state": "imported",
            "recipe": name,
            "dataset": PureWindowsPath(run.settings.get("data") or "").name,
            "caveat": None,
            "epochs_done": run.history[-1].epoch,
            "epochs": int(run.arguments.number("epochs")) or run.history[-1].epoch,
            "last_ap50": run.history[-1].ap50,
        }
        for name, table in readable_tables(home).items()
        for row, runs in table.rows.items()
        for run in runs
    ]


def _told_apart(imported: ImportedTable) -> dict[str, list[ImportedRun]]:
    """Each row's runs by seed. One whose name and seed an earlier run has gets its row's too."""
    first: dict[tuple[str, int], ImportedRun] = {}
    rows: dict[str, list[ImportedRun]] = {row: [] for row in imported.rows}
    for row, runs in imported.rows.items():
        for run in sorted(runs, key=lambda run: run.seed):
            taken = first.setdefault((run.name, run.seed), run).history != run.history
            rows[row].append(run.model_copy(update={"name": f"{run.name}@{row}"}) if taken else run)
    return rows


def _by_figures(runs: list[ImportedRun]) -> list[list[ImportedRun]]:
    """Runs that logged the same figures at every epoch, together."""
    groups: dict[Hashable, list[ImportedRun]] = {}
    endings = Counter(run.history[-1].figures for run in runs)
    for run in runs:  # the last epoch alone tells most apart
        epochs = run.history if endings[run.history[-1].figures] > 1 else run.history[-1:]
        groups.setdefault(tuple(epoch.figures for epoch in epochs), []).append(run)
    return list(groups.values())


def _names(runs: list[ImportedRun]) -> str:
    *others, last = (run.name for run in runs)
    return f"{', '.join(others)} and {last}"


def _arguments(seeds: list[ImportedRun]) -> Arguments:
    """The seeds of a row agree, so these are of the one that has lost the least of them."""
    return min((run.arguments for run in seeds), key=lambda kept: (not kept.file, kept.resumed))


def _model(arguments: Arguments) -> str | None:
    model = arguments.values.get("model")
    if model and arguments.resumed:
        return f"resumed from {PureWindowsPath(model).name}"
    return model


def _measurement(run: ImportedRun, checkpoint: Checkpoint) -> Measurement:
    last = run.history[-1]
    epoch = run.arguments.release.rules[0].best(run.history) if checkpoint == "best" else last
    return Measurement(
        run.name,
        run.seed,
        epoch.model_dump(include=_LOGGED),
        run.history.copy,
        last_figures=last.model_dump(include=_LOGGED),
    )
