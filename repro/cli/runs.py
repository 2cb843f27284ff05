"""`repro run`, `repro status` and `repro remove`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from repro.cli.options import Json, Step, names, print_json
from repro.errors import InputError, WorkError
from repro.progress import notice
from repro.recipes import catalog
from repro.recipes.design import parse_assignments
from repro.recipes.recipe import Conditions
from repro.report.layout import Column, Sheet
from repro.report.terminal import say, show, show_report
from repro.results.records import StepChoice
from repro.results.store import RunFolder, Store
from repro.runner.execute import execute, parse_devices, workers_for
from repro.runner.plan import Job, plan, register
from repro.workspace import workspace


def _slurm(help_text: str, **more: Any) -> Any:
    return Option(help=help_text, rich_help_panel="With --executor slurm", **more)


def run(
    recipes: Annotated[list[str], Argument(help="Names, aliases, recipe files, or all.")],
    smoke: Annotated[
        bool, Option("--smoke", help="A tiny schedule on generated scenes, with no download.")
    ] = False,
    dataset: Annotated[str | None, Option(help="In place of the recipe's own.")] = None,
    rows: Annotated[str | None, Option(help="Only these rows, as in a,b.")] = None,
    seeds: Annotated[int | None, Option(min=1, help="How many: 3, or 1 with --smoke.")] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
    ] = None,
    device: Annotated[
        str,
        Option(help="auto, cpu or a GPU's number. A list, 0,1 or 0,0, starts a worker for each."),
    ] = "auto",
    threads: Annotated[int | None, Option(min=1, max=1024, help="For each worker.")] = None,
    step: Step = "auto",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan, and estimate its time, disk and GPU memory.")
    ] = False,
    as_json: Json = False,
    executor: Annotated[Literal["local", "slurm"], Option(help="Where runs go.")] = "local",
    partition: Annotated[str | None, _slurm("The partition.")] = None,
    time: Annotated[int, _slurm("Minutes a job may take before it is requeued.", min=1)] = 1440,
    gpus: Annotated[int, _slurm("For each job: 1, or 0 for CPUs alone.", min=0, max=1)] = 1,
    cpus: Annotated[int, _slurm("For each job.", min=1)] = 4,
    memory: Annotated[int | None, _slurm("Gigabytes for each job.", min=1)] = None,
    sbatch: Annotated[
        list[str] | None, _slurm("Any other option, as in account=lab.", metavar="KEY=VALUE")
    ] = None,
) -> None:
    """Train and score what is missing, and print the table. Repeating it resumes.

    Example: repro run table6 --rows baseline,bifpn --set epochs=100
    """
    home, found, devices = workspace(), catalog.find(recipes), parse_devices(device)
    conditions = Conditions(smoke=smoke, changes=parse_assignments(changes or []))
    if executor == "local" and (partition or memory or sbatch):
        raise InputError("--partition, --memory and --sbatch go with --executor slurm.")
    jobs = plan(home, found, conditions, names(rows), seeds, dataset, data_may_be_missing=dry_run)
    if dry_run:
        _show_plan(home, jobs, devices, threads, step, as_json)
        return

    folders = register(Store(home), jobs)
    if waiting := sum(not folder.done for folder in folders):
        notice(f"Runs to train: {waiting} of {len(folders)}.")
    try:
        if executor == "slurm":
            from repro.runner.slurm import Resources, sbatch_options, submit

            options = sbatch_options(sbatch or [])
            cards = 0 if devices == ["cpu"] else gpus
            submit(
                home,
                folders,
                Resources(partition, time, cards, cpus, memory, options),
                threads,
                step,
            )
        else:
            execute(home, folders, devices, threads, step)
    except KeyboardInterrupt:
        notice("Stopped. Every finished epoch is kept: repeat the command to go on.", "yellow")
        raise typer.Exit(130) from None

    if as_json:
        print_json([_entry(Store(home), job) for job in jobs])
    else:
        from repro.report.collect import tables_of
        from repro.report.verdicts import Analysis

        requests = [request for job in jobs for request in job.requests]
        show_report([Analysis(table) for table in tables_of(home, found, requests)], in_full=False)
    if unfinished := [folder for folder in folders if not folder.done]:
        causes = "".join(f"\n  {folder.id} {folder.row}: {_cause(folder)}" for folder in unfinished)
        raise WorkError(f"not every run finished. Repeat the command to try these again:{causes}")


def status(as_json: Json = False) -> None:
    """List the runs in this workspace.

    Example: repro status
    """
    store = Store(workspace())
    folders = sorted(
        store, key=lambda one: (one.run.requests[-1].recipe, one.row, one.run.spec.seed)
    )
    entries = [_entry(store, Job(one.run.spec, one.run.requests[::-1]), one) for one in folders]
    if as_json:
        print_json(entries)
    elif entries:
        _show_runs(entries)
        for folder, entry in zip(folders, entries, strict=True):
            if entry["state"] == "failed":
                say(f"{folder.id}: {_cause(folder)} See {folder.log_file}", "red")
    else:
        say(f"There are no runs in {store.home}. Try: repro run table6 --smoke")


def remove(
    runs: Annotated[
        list[str], Argument(help="Ids, starts of ids, or the name of a row with one run.")
    ],
    weights: Annotated[
        bool, Option("--weights", help="Only the weights. Scores and predictions stay.")
    ] = False,
) -> None:
    """Delete runs, or just their weights.

    Example: repro remove 3f2a9c 77b01d --weights
    """
    store = Store(workspace())
    folders = list(dict.fromkeys(store.find(name) for name in runs))
    for folder in folders:
        if folder.state() == "running":
            raise InputError(f"run {folder.id} is running. Stop it first.")
        if weights and not folder.done:
            raise InputError(f"run {folder.id} is unfinished, and its weights are all that it has.")
    freed = sum(folder.remove(weights) for folder in folders)
    what = "the weights of " * weights + ", ".join(folder.id for folder in folders)
    say(f"Removed {what}, which frees {freed / 1e6:,.0f} MB.")


def _entry(store: Store, job: Job, folder: RunFolder | None = None) -> dict[str, Any]:
    folder, request = folder or store[job.spec.id], job.requests[0]
    state = folder.state()
    return {
        "id": folder.id,
        "row": request.row,
        "seed": job.spec.seed,
        "state": state,
        "recipe": request.recipe,
        "dataset": request.data.name,
        "caveat": request.data.caveat,
        "epochs_done": folder.epochs_done(),
        "epochs": job.spec.settings.epochs,
    }


def _cause(folder: RunFolder) -> str:
    return (
        folder.failure_file.read_text("utf-8") if folder.failure_file.exists() else folder.state()
    )


def _show_runs(entries: list[dict[str, Any]]) -> None:
    def column(title: str, template: str, **style: bool) -> Column:
        return Column(title, [template.format(**entry) for entry in entries], **style)  # type: ignore[arg-type]

    show(
        Sheet(
            [
                column("Id", "{id}", text=True),
                column("Recipe", "{recipe}", text=True, minor=True),
                column("Row", "{row}", text=True),
                column("Seed", "{seed}"),
                column("Data", "{dataset}", text=True),
                column("Epochs", "{epochs_done}/{epochs}"),
                column("State", "{state}", text=True),
            ]
        )
    )
    states = Counter(entry["state"] for entry in entries)
    say(", ".join(f"{count} {state}" for state, count in states.items()) + ".")
    for name, caveat in dict.fromkeys((entry["dataset"], entry["caveat"]) for entry in entries):
        if caveat:
            say(f"{name}: {caveat}.", "yellow")


def _show_plan(
    home: Path,
    jobs: list[Job],
    devices: list[str],
    threads: int | None,
    step: StepChoice,
    as_json: bool,
) -> None:
    store = Store(home)
    entries = [_entry(store, job) for job in jobs]
    if as_json:
        print_json(entries)
        return
    _show_runs(entries)
    if waiting := [job for job in jobs if not store[job.spec.id].done]:
        from repro.runner.estimate import estimate

        for line in estimate(home, waiting, workers_for(devices, threads, step)[0]).describe():
            say(line)
