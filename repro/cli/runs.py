"""`repro run`, `repro status` and `repro remove`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from repro.cli.options import Json, Step, names, print_json, refuse
from repro.data.staleness import DataState, PresentData
from repro.errors import InputError, WorkError
from repro.progress import notice
from repro.recipes import catalog
from repro.recipes.changes import parse_assignments
from repro.recipes.recipe import Conditions
from repro.report.imported import imported_entries
from repro.report.layout import Column, Sheet
from repro.report.terminal import say, show, show_tables
from repro.results.imported import find_imported, remove_imported
from repro.results.records import StepChoice
from repro.results.run_folder import RunFolder
from repro.results.store import Store
from repro.runner.execute import execute, parse_devices, unfinished, workers_for
from repro.runner.plan import Job, fetched_only, plan, register
from repro.workspace import workspace


def _slurm(help_text: str, **more: Any) -> Any:
    return Option(help=help_text, rich_help_panel="With --executor slurm", **more)


def run(
    recipes: Annotated[list[str], Argument(help="Recipes: built-in names, YAML files, or all.")],
    smoke: Annotated[
        bool, Option("--smoke", help="A tiny schedule on generated scenes, with no download.")
    ] = False,
    dataset: Annotated[
        str | None, Option(help="Train on this dataset, and not the recipe's.")
    ] = None,
    rows: Annotated[str | None, Option(help="Train only these rows, as in a,b.")] = None,
    seeds: Annotated[
        int | None, Option(min=1, help="Seeds for each row. Default: 3, or 1 with --smoke.")
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
    ] = None,
    device: Annotated[
        str,
        Option(help="auto, cpu or a GPU's number. A list, 0,1 or 0,0, starts a worker for each."),
    ] = "auto",
    threads: Annotated[
        int | None, Option(min=1, max=1024, help="CPU threads for each worker.")
    ] = None,
    step: Step = "auto",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan, and estimate its time, disk and GPU memory.")
    ] = False,
    as_json: Json = False,
    executor: Annotated[
        Literal["local", "slurm"], Option(help="Train on this machine, or as Slurm jobs.")
    ] = "local",
    partition: Annotated[str | None, _slurm("The Slurm partition.")] = None,
    time: Annotated[int, _slurm("Minutes a job may take before it is requeued.", min=1)] = 1440,
    gpus: Annotated[int, _slurm("GPUs for each job: 1, or 0 to train on CPUs.", min=0, max=1)] = 1,
    cpus: Annotated[int, _slurm("CPUs for each job.", min=1)] = 4,
    memory: Annotated[int | None, _slurm("Memory for each job, in GB.", min=1)] = None,
    sbatch: Annotated[
        list[str] | None, _slurm("Any other sbatch option, as in account=lab.", metavar="KEY=VALUE")
    ] = None,
) -> None:
    """Train and score what is missing, and print the table. Repeating it resumes.

    Example: repro run table6 --rows baseline,bifpn --set epochs=100
    """
    home, loaded, devices = workspace(), catalog.find(recipes), parse_devices(device)
    conditions = Conditions(smoke=smoke, changes=parse_assignments(changes or []))
    if executor == "local" and (partition or memory or sbatch):
        raise InputError("--partition, --memory and --sbatch go with --executor slurm.")
    if "all" in recipes and not (smoke or dataset):
        loaded = fetched_only(home, loaded, catalog.find([one for one in recipes if one != "all"]))
    jobs = plan(home, loaded, conditions, names(rows), seeds, dataset, data_may_be_missing=dry_run)
    if dry_run:
        _show_plan(home, jobs, devices, threads, step, as_json)
        return

    folders = register(jobs)
    if waiting := sum(not folder.done for folder in folders):
        notice(f"Runs to train: {waiting} of {len(folders)}.")
    try:
        if executor == "slurm":
            from repro.runner.slurm import Resources, sbatch_options, submit

            options = sbatch_options(sbatch or [])
            job_gpus = 0 if devices == ["cpu"] else gpus
            submit(
                home,
                folders,
                Resources(partition, time, job_gpus, cpus, memory, options),
                threads,
                step,
            )
        else:
            execute(home, folders, devices, threads, step)
    except KeyboardInterrupt:
        notice("Stopped. Every finished epoch is kept: repeat the command to go on.", "yellow")
        raise typer.Exit(130) from None

    failed = unfinished(folders)
    from repro.report.collect import Collector
    from repro.report.options import ReportOptions, require_evaluated
    from repro.report.verdicts import Analysis

    # A cluster's login node is no place to predict.
    collector = Collector(home, ReportOptions(device=devices[0] if executor == "local" else None))
    tables = collector.tables_of(loaded, [request for job in jobs for request in job.requests])
    if as_json:
        print_json([_entry(job) for job in jobs if not job.folder.removed])
    else:
        show_tables([Analysis(table) for table in tables])
    if failed:
        causes = "".join(f"\n  {folder.id} {folder.row}: {_cause(folder)}" for folder in failed)
        raise WorkError(f"not every run finished. Repeat the command to try these again:{causes}")
    require_evaluated(tables)


def status(
    wanted: Annotated[
        str | None,
        Argument(metavar="recipe", help="Show only the runs of this recipe or imported table."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the runs in this workspace, and those that were imported.

    Example: repro status
    """
    store = Store(workspace())
    copies = {folder: others for folder, *others in store.grouped(skip_unreadable=True)}
    folders = sorted(
        copies, key=lambda folder: (folder.run.requests[-1].recipe, folder.row, folder.spec.seed)
    )
    imported = imported_entries(store.home)
    if wanted:
        imported = [entry for entry in imported if entry["recipe"] == wanted]
        paths = set() if imported else {store.home / name for name in catalog.find([wanted])}
        folders = [
            folder
            for folder in folders
            if any(store.home / request.recipe in paths for request in folder.run.requests)
        ]
    present = PresentData(store.home)
    entries = [
        _entry(Job(folder.spec, folder.run.requests[::-1], folder), present) for folder in folders
    ]
    if as_json:  # a script that waits for every run to be done must not wait for an import
        print_json(entries + imported if wanted else entries)
    elif entries or imported:
        _show_runs(entries + imported)
        for folder, entry in zip(folders, entries, strict=True):
            if entry["state"] == "failed":
                say(f"{folder.id}: {_cause(folder)} See {folder.log_file}", "red")
            if folder.foreign:
                say(
                    f"{folder.id} has keys from another version of repro, and is in no table.",
                    "yellow",
                )
            for copy in copies[folder]:
                say(f"{copy.id} is the same run as {folder.id}, and is not counted.", "yellow")
    elif wanted:
        say(f"There are no runs of {wanted} in {store.home}.")
    else:
        say(f"There are no runs in {store.home}. Try: repro run table6 --smoke")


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


def _entry(job: Job, present: PresentData | None = None) -> dict[str, Any]:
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


def _cause(folder: RunFolder) -> str:
    if not folder.failure_file.exists():
        return folder.state()
    return folder.failure_file.read_text("utf-8-sig", "replace").strip() or "failed."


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
        on_data = [entry for entry in entries if entry["dataset"] == name]
        ids = [entry["id"] for entry in on_data if entry["caveat"] == caveat]
        if caveat:
            subject = name if len(ids) == len(on_data) else f"{name}, for {', '.join(ids)}"
            say(f"{subject}: {caveat}.", "yellow")


def _show_plan(
    home: Path,
    jobs: list[Job],
    devices: list[str],
    threads: int | None,
    step: StepChoice,
    as_json: bool,
) -> None:
    entries = [_entry(job) for job in jobs]
    if as_json:
        print_json(entries)
        return
    if entries:
        _show_runs(entries)
    else:
        say("There is nothing to train.")
    if waiting := [job for job in jobs if not job.folder.done]:
        from repro.runner.estimate import estimate

        for line in estimate(home, waiting, workers_for(devices, threads, step)[0]).describe():
            say(line)
