"""How far runs have come, how well they score, and how long they may still take."""

from pathlib import Path
from typing import Any

from repro.data.staleness import DataState, PresentData
from repro.results.history import best_of
from repro.results.records import Request
from repro.results.run_folder import RunFolder
from repro.runner.plan import Job
from repro.scoring.protocols import DEFAULT_PROTOCOL

Entry = dict[str, Any]  # a run, as `--json` gives it


def job_entry(job: Job, present: PresentData | None = None) -> Entry:
    """A run that was planned just now needs no comparing with the `present` data."""
    folder, request = job.folder, job.requests[0]
    data = present.compare(request.data) if present else DataState(request.data)
    return {
        "id": folder.id,
        "row": request.row,
        "seed": job.spec.seed,
        "state": folder.state(),
        "recipe": request.recipe,
        "dataset": request.data.name,
        "caveat": data.caveat,
        "epochs_done": folder.epochs_done(),
        "epochs": job.spec.settings.epochs,
    }


def stored_entries(
    folders: list[RunFolder], present: PresentData, recipes: set[Path] | None = None
) -> list[Entry]:
    """Of all these runs, or of those that some recipes asked for.

    A run that has not been timed is taken to go at the pace of another seed of it.
    """
    designs = {folder: folder.spec.replace(seed=0).id for folder in folders}
    paces = {folder: folder.epoch_seconds() for folder in folders}
    design_paces = {designs[folder]: pace for folder, pace in paces.items() if pace}

    def is_wanted(request: Request) -> bool:
        return recipes is None or present.home / request.recipe in recipes

    entries = []
    for folder in folders:
        if requests := list(filter(is_wanted, reversed(folder.run.requests))):
            entry = job_entry(Job(folder.spec, requests, folder), present) | _scores(folder)
            pace = paces[folder] or design_paces.get(designs[folder])
            seconds_left = pace and pace * (entry["epochs"] - entry["epochs_done"])
            entries.append(entry | {"seconds_left": 0 if folder.done else seconds_left})
    return sorted(entries, key=lambda entry: (entry["recipe"], entry["row"], entry["seed"]))


def _scores(folder: RunFolder) -> Entry:
    last_ap50 = best_ap50 = best_epoch = None
    if folder.done:
        scores, best_epoch = folder.result.scores, folder.result.best_epoch
        last_ap50, best_ap50 = (scores[name][DEFAULT_PROTOCOL].ap50 for name in ("last", "best"))
    elif history := folder.history_so_far():
        best = best_of(history)
        last_ap50, best_ap50, best_epoch = history[-1].ap50, best.ap50, best.epoch
    return {"last_ap50": last_ap50, "best_ap50": best_ap50, "best_epoch": best_epoch}
