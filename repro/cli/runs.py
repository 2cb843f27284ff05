"""`repro run`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from repro.cli.options import Json, Step, print_json
from repro.devices.names import parse_devices
from repro.errors import InputError, WorkError
from repro.progress import duration, notice
from repro.recipes import catalog
from repro.recipes.changes import parse_assignments
from repro.recipes.recipe import Conditions
from repro.report.layout import Column, Sheet
from repro.report.run_list import show_runs
from repro.report.terminal import say, show, show_tables
from repro.runner.execute import Worker, execute, unfinished, workers_for
from repro.runner.plan import Job, fetched_only, plan, register
from repro.runner.slurm import Resources, sbatch_options, submit
from repro.runner.status import job_entry
from repro.schema import names
from repro.workspace import workspace


def _slurm(help_text: str, **more: Any) -> Any:
    return Option(help=help_text, rich_help_panel="With --executor slurm", **more)


def run(
    recipes: Annotated[list[str], Argument(help="Recipes: built-in names, YAML files, or all.")],
    smoke: Annotated[
        bool, Option("--smoke", help="Train briefly on generated scenes, with no download.")
    ] = False,
    dataset: Annotated[
        str | None, Option(help="Train on this dataset, in place of the recipe's.")
    ] = None,
    rows: Annotated[str | None, Option(help="Train only these rows, as in a,b.")] = None,
    seeds: Annotated[
        str | None,
        Option(
            metavar="N|A,B",
            help="How many seeds each row gets, or a list of them, as in 3,4. A list of one ends "
            "in a comma. Default: 3, or 1 with --smoke.",
        ),
    ] = None,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe. Repeatable."),
    ] = None,
    device: Annotated[
        str,
        Option(help="The device: auto, cpu or a GPU's number. A list, 0,1, puts a worker on each."),
    ] = "auto",
    threads: Annotated[
        int | None, Option(min=1, max=1024, help="CPU threads for each worker.")
    ] = None,
    step: Step = "auto",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan, and estimate its time, disk and GPU memory.")
    ] = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also log each epoch for TensorBoard, in results/runs.")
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
        list[str] | None,
        _slurm(
            "Any other option of sbatch, as in account=lab, gres=gpu:a100:1 or exclusive. "
            "Repeatable.",
            metavar="KEY=VALUE",
        ),
    ] = None,
) -> None:
    """Train and score what is missing, and print the table. Repeating it resumes.

    Example: repro run table6 --rows baseline,bifpn --set epochs=100
    """
    home, loaded, devices = workspace(), catalog.find(recipes), parse_devices(device)
    conditions = Conditions(smoke=smoke, changes=parse_assignments(changes or []))
    if executor == "local" and (partition or memory or sbatch):
        raise InputError("--partition, --memory and --sbatch go with --executor slurm.")
    if executor == "local" and not gpus and devices != ["cpu"]:
        raise InputError("--gpus goes with --executor slurm. Here, pass --device cpu.")
    flags = sbatch_options(sbatch or [])
    if "all" in recipes and not (smoke or dataset):
        loaded = fetched_only(home, loaded, catalog.find([one for one in recipes if one != "all"]))
    seed_choice = None if seeds is None else _parse_seeds(seeds)
    jobs = plan(home, loaded, conditions, names(rows), seed_choice, dataset, dry_run)
    like = Worker(devices[0], threads, step, tensorboard=tensorboard)
    if dry_run and as_json:
        print_json(list(map(job_entry, jobs)))
        return
    if dry_run:
        _show_plan(home, jobs, devices, like)
        return

    folders = register(jobs)
    if waiting := sum(not folder.done for folder in folders):
        notice(f"Runs to train: {waiting} of {len(folders)}.")
    try:
        if executor == "slurm":
            job_gpus = 0 if devices == ["cpu"] else gpus
            submit(home, folders, Resources(partition, time, job_gpus, cpus, memory, flags), like)
        else:
            execute(home, folders, devices, like)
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
        print_json([job_entry(job) for job in jobs if not job.folder.removed])
    else:
        show_tables([Analysis(table) for table in tables])
    if failed:
        causes = "".join(f"\n  {folder.id} {folder.row}: {folder.cause()}" for folder in failed)
        raise WorkError(f"not every run finished. Repeat the command to try these again:{causes}")
    require_evaluated(tables)


def _parse_seeds(text: str) -> int | list[int]:
    if not re.fullmatch(r" *[0-9]{1,20} *(, *[0-9]{1,20} *)*,? *", text):
        raise InputError(f"--seeds {text}: give their number, as in 3, or a list, as in 3,4,7.")
    return list(map(int, names(text) or [])) if "," in text else int(text)


def _show_plan(home: Path, jobs: list[Job], devices: list[str], like: Worker) -> None:
    if jobs:
        show_runs(list(map(job_entry, jobs)))
    else:
        say("There is nothing to train.")
    if not (waiting := [job for job in jobs if not job.folder.done]):
        return
    from repro.runner.estimate import estimate

    cost = estimate(home, waiting, workers_for(devices, like)[0])
    datasets = [row.dataset for row in cost.rows]
    gigabytes = [f"{row.memory.total / 1e9:.1f}" if row.memory else "" for row in cost.rows]
    columns = [
        Column("Row", [row.row for row in cost.rows], text=True),
        Column("Data", datasets if len(set(datasets)) > 1 else [], text=True),
        Column("Params (M)", [f"{row.parameters / 1e6:.2f}" for row in cost.rows]),
        Column("Runs left", [str(row.runs) for row in cost.rows]),
        Column("Each", [duration(row.seconds / row.runs) for row in cost.rows]),
        Column("In all", [duration(row.seconds) for row in cost.rows]),
        Column("GPU memory (GB)", gigabytes),
    ]
    say()
    show(Sheet.of_filled(columns))
    for line in cost.describe():
        say(line)
