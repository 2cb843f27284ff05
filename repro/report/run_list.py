"""Runs as a list for a terminal, with what is left to do."""

from collections import Counter
from pathlib import Path

from repro.progress import counted, duration
from repro.report.layout import Column, Sheet, figure
from repro.report.terminal import say, show
from repro.runner.status import Entry


def show_runs(entries: list[Entry]) -> None:
    def column(title: str, template: str, text: bool = False, minor: bool = False) -> Column:
        cells = [template.format(**entry) for entry in entries]
        return Column(title, cells, text=text, minor=minor)

    def left(entry: Entry) -> str:
        return duration(entry["seconds_left"]) if entry.get("seconds_left") else ""

    columns = [
        column("Id", "{id}", text=True),
        Column("Recipe", list(map(_recipe_name, entries)), text=True, minor=True),
        column("Row", "{row}", text=True),
        column("Seed", "{seed}"),
        column("Data", "{dataset}", text=True, minor=True),
        column("Epochs", "{epochs_done}/{epochs}"),
        Column("AP50", [figure(entry.get("last_ap50")) for entry in entries]),
        Column("Best", [figure(entry.get("best_ap50")) for entry in entries]),
        Column("Left", list(map(left, entries))),
        column("State", "{state}", text=True),
    ]
    show(Sheet.of_filled(columns))
    states = Counter(entry["state"] for entry in entries)
    say(", ".join(f"{count} {state}" for state, count in states.items()) + "." + _left(entries))
    for name, caveat in dict.fromkeys((entry["dataset"], entry["caveat"]) for entry in entries):
        on_data = [entry for entry in entries if entry["dataset"] == name]
        ids = [entry["id"] for entry in on_data if entry["caveat"] == caveat]
        if caveat:
            subject = name if len(ids) == len(on_data) else f"{name}, for {', '.join(ids)}"
            say(f"{subject}: {caveat}.", "yellow")


def _recipe_name(entry: Entry) -> str:
    path = Path(entry["recipe"])
    return path.name if path.suffix else entry["recipe"]


def _left(entries: list[Entry]) -> str:
    unfinished = [entry for entry in entries if entry["state"] not in ("done", "imported")]
    if not (timed := [entry["seconds_left"] for entry in unfinished if entry.get("seconds_left")]):
        return ""
    workers = max(sum(entry["state"] == "running" for entry in entries), 1)
    seconds = max(sum(timed) / workers, *timed)
    untimed = sum(entry.get("seconds_left") is None for entry in unfinished)
    more = f", and {counted(untimed, 'run')} not yet timed" if untimed else ""
    on_workers = f"on {counted(workers, 'worker')}"
    return f" About {duration(seconds)} left {on_workers} if no run stops early{more}."
