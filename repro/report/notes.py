"""The words around a table: what it is, and what a reader must know to use it."""

from functools import cache

from repro.data.library import SMOKE
from repro.progress import counted
from repro.recipes.catalog import built_in
from repro.recipes.consistency import Disagreement, disagreements
from repro.report.confounds import confounds
from repro.report.floors import floor_note
from repro.report.table import Table
from repro.report.verdicts import Analysis


def heading(table: Table) -> str:
    return f"{table.short_name}: {table.recipe.title}" if table.recipe.title else table.short_name


def warnings(table: Table) -> list[str]:
    """What must be seen before any figure is."""
    notes = []
    about = "the paper" if table.recipe.paper else "real accuracy"
    if table.imported:
        notes.append("Imported: these figures were logged by ultralytics, and not measured here.")
    elif not any(table.run_ids):
        notes.append("Not run.")
    elif table.smoke:
        notes.append(
            f"Smoke run: it shows that the pipeline works, and is no evidence about {about}."
        )
    if table.stale:
        notes.append(f"Stale data: {table.stale}. Repeat `repro run` for today's figures.")
    if table.protocol_caveat:
        notes.append(f"Note that {table.protocol_caveat}.")
    if table.departures and not (table.smoke and table.data and table.data.name == SMOKE):
        notes.append(f"Not the recipe's setting ({'; '.join(table.departures)}).")
    notes += table.log_warnings + _outdated(table)
    for row in table.measured:
        if causes := confounds(table, row):
            subject = f"{row.name} is not comparable with {table.baseline.name}"
            notes.append(f"{subject}: {', '.join(causes)}.")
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


def method(analysis: Analysis) -> list[str]:
    """How the figures were made."""
    table = analysis.table
    if not table.measured:
        return []
    epoch = {
        "best": "Figures are of the best epoch, which is chosen on the same split.",
        "last": "Figures are of the last epoch.",
    }[table.checkpoint]
    seeds = ", ".join(map(str, sorted({run.seed for run in table.runs})))
    notes = [*_scoring(table), f"{epoch} Seeds: {seeds}."]
    if any(row.spread("ap50") is not None for row in table.rows):
        notes[-1] += " ± is the standard deviation over seeds."
    if any((gain := analysis.gain(row)) and gain.interval for row in analysis.others):
        intervals = (
            f"Their 95% intervals hold together for all {analysis.comparisons} comparisons"
            + (" on a dataset" if table.shared_conditions else "")
            if analysis.comparisons > 1
            else "The interval is at 95%"
        )
        notes.append(f"Gains are paired by seed. {intervals}.")
        if table.checkpoint == "best":
            notes[-1] += " A result or verdict counts only if the last epoch gives it too."
    return notes + _machines(table) + _uncounted(table) + _overflows(table) + _starts(table)


def context(table: Table) -> list[tuple[str, list[str]]]:
    """What the recipe says of its paper, under headings."""
    recipe = table.recipe
    clashes = [str(clash) for clash in _built_in_disagreements() if table.name in clash.figures]
    sections = {
        "Claims are from": [f"{recipe.paper}."] if recipe.paper else [],
        "Assumptions": recipe.assumptions,
        "Inconsistencies in the paper": clashes + recipe.inconsistencies,
    }
    return [(title, items) for title, items in sections.items() if items]


@cache
def _built_in_disagreements() -> list[Disagreement]:
    return disagreements(built_in())


def _scoring(table: Table) -> list[str]:
    if (data := table.data) is None:
        return table.log_method
    scores = [
        run.result.scores[table.checkpoint][table.protocol] for run in table.runs if run.result
    ]
    capped = max(score.images_at_cap for score in scores)
    reaching = f"Up to {counted(capped, 'image')}" if capped else "No image"
    caveat = f" ({data.caveat})" if data.caveat else ""
    notes = [
        f"Trained on {data.train_images:,} images of {data.name}{caveat}. Scored on {data.val} "
        f"({data.val_images:,} images) under {table.protocol}, in percent. "
        f"{reaching} reached the limit of {scores[0].cap} detections."
    ]
    if data.leaks:
        notes.append(f"{data.leaks}.")
    thresholds = [score.threshold for score in scores if score.threshold is not None]
    if thresholds and "precision" in table.metrics:
        notes.append(
            "Precision and recall are at each run's confidence threshold of best F1: "
            f"{min(thresholds):.2f} to {max(thresholds):.2f}."
        )
    if table.recipe.not_comparable:
        notes.append(table.recipe.not_comparable)
    return notes


def _machines(table: Table) -> list[str]:
    used = {
        f"{environment.hardware} ({environment.precision}, torch {environment.libraries['torch']})"
        for run in table.runs
        if run.result
        for environment in run.result.environments
    }
    size = f"{table.gflops_size} pixels" if table.gflops_size else "each row's input size"
    return [f"Trained on {', '.join(sorted(used))}. GFLOPs are unfused, at {size}."] if used else []


def _uncounted(table: Table) -> list[str]:
    notes = floor_note(
        (row.name, row.mean("gflops"), row.mean("gflops_missed")) for row in table.rows
    )
    if failed := [
        row.name for row in table.measured if row.runs[0].result and not row.mean("gflops")
    ]:
        notes.append(f"No GFLOPs, since the network fails at that size: {', '.join(failed)}.")
    return notes


def _overflows(table: Table) -> list[str]:
    epochs = sum(
        recovery.cause == "overflow"
        for run in table.runs
        if run.result
        for recovery in run.result.recoveries
    )
    return [f"Redone in float32 after an overflow: {counted(epochs, 'epoch')}."] if epochs else []


def _starts(table: Table) -> list[str]:
    loaded = {
        row.name: result.weights_loaded for row in table.measured if (result := row.runs[0].result)
    }
    if not any(loaded.values()):
        return []
    shares = (
        f"{name} {f'{share:.0%}' if share else 'from scratch'}" for name, share in loaded.items()
    )
    unequal = "The rows do not start equally. " if len(set(loaded.values())) > 1 else ""
    return [f"{unequal}Share of weights that were pretrained: {', '.join(shares)}."]
