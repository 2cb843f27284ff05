"""`repro status` and `repro remove`."""

import time
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from repro.cli.options import Json, print_json
from repro.data.staleness import PresentData
from repro.errors import InputError, refuse
from repro.recipes import catalog
from repro.report.imported import imported_entries
from repro.report.run_list import show_runs
from repro.report.terminal import clear, say
from repro.results.imported import find_imported, remove_imported
from repro.results.store import Store
from repro.runner.status import Entry, stored_entries
from repro.workspace import workspace

_SECONDS_BETWEEN_LOOKS = 3


class _Status(NamedTuple):
    entries: list[Entry]
    remarks: list[tuple[str, str]]  # with their styles

    @property
    def is_settled(self) -> bool:
        """A Slurm job that was pre-empted is interrupted for a while, and then goes on."""
        return all(entry["state"] in ("done", "failed") for entry in self.entries)


def status(
    wanted: Annotated[
        str | None,
        Argument(metavar="recipe", help="Show only the runs of this recipe or imported table."),
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Keep the list fresh, until every run has ended or Ctrl-C.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the runs, each with its latest and best AP50 and the time that it has left.

    Example: repro status table6 --watch
    """
    home = workspace()
    if as_json:
        refuse("without --json.", watch=watch)
    imported = [entry for entry in imported_entries(home) if wanted in (None, entry["recipe"])]
    recipes: set[Path] | None = None
    if wanted:
        recipes = set() if imported else {home / name for name in catalog.find([wanted])}
    present = PresentData(home)
    shown = _look(present, recipes)
    if as_json:  # a script that waits for every run to be done must not wait for an import
        print_json(shown.entries + imported if wanted else shown.entries)
    elif shown.entries or imported:
        _show(shown, imported)
        while watch and not shown.is_settled:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if (latest := _look(present, recipes)) != shown:
                clear()
                _show(shown := latest, imported)
    elif wanted:
        say(f"There are no runs of {wanted} in {home}.")
    else:
        say(f"There are no runs in {home}. Try: repro run table6 --smoke")


def _look(present: PresentData, recipes: set[Path] | None) -> _Status:
    groups = {group[0].id: group for group in Store(present.home).grouped(skip_unreadable=True)}
    entries = stored_entries([group[0] for group in groups.values()], present, recipes)
    remarks = []
    for entry in entries:
        folder, *copies = groups[entry["id"]]
        if entry["state"] == "failed":
            remarks.append((f"{folder.id}: {folder.cause()} See {folder.log_file}", "red"))
        if folder.foreign:
            remark = f"{folder.id} has keys from another version of repro, and is in no table."
            remarks.append((remark, "yellow"))
        for copy in copies:
            remark = f"{copy.id} is the same run as {folder.id}, and is not counted."
            remarks.append((remark, "yellow"))
    return _Status(entries, remarks)


def _show(shown: _Status, imported: list[Entry]) -> None:
    show_runs(shown.entries + imported)
    for remark, style in shown.remarks:
        say(remark, style)


def remove(
    runs: Annotated[
        list[str],
        Argument(
            help="Run ids, their first digits, the name of a row with one run, an imported table, "
            "or one of its rows as TABLE:ROW."
        ),
    ],
    weights: Annotated[
        bool, Option("--weights", help="Delete only the weights. Scores and predictions stay.")
    ] = False,
) -> None:
    """Delete runs or just their weights, or imported tables.

    Example: repro remove 3f2a9c 77b01d --weights
    """
    store = Store(workspace())
    imported = {name: found for name in runs if (found := find_imported(store.home, name))}
    if imported:
        refuse("with runs. An imported table has no weights.", weights=weights)
    folders = list(dict.fromkeys(store.find(name) for name in runs if name not in imported))
    for folder in folders:
        if folder.state() == "running":
            raise InputError(f"run {folder.id} is running. Stop it first.")
        if weights and not folder.done:
            raise InputError(f"run {folder.id} is unfinished, and its weights are all that it has.")
    freed = sum(folder.remove(weights) for folder in folders)
    for table, row in imported.values():
        remove_imported(store.home, table, row)
    ids = ", ".join([*(folder.id for folder in folders), *imported])
    what = f"the weights of {ids}" if weights else ids
    say(f"Removed {what}, which frees {freed / 1e6:,.0f} MB.")
