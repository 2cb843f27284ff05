"""For notebooks: load a recipe, run it, and get its results as a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pandas as pd

from repro.devices.cpu.tuning import limit_openmp_spin
from repro.errors import InputError, WorkError, unknown
from repro.progress import counted
from repro.recipes import catalog
from repro.recipes.changes import change, merge_changes, with_absolute_paths
from repro.recipes.evaluation import Evaluation
from repro.recipes.metrics import View
from repro.recipes.recipe import Conditions, Recipe
from repro.report.collect import Collector
from repro.report.imported import as_recipe
from repro.report.options import ReportOptions, require_evaluated
from repro.report.records import records
from repro.report.table import Table
from repro.report.verdicts import Analysis
from repro.results.imported import imported_tables
from repro.results.records import Checkpoint, StepChoice
from repro.runner.execute import execute, parse_devices, unfinished
from repro.runner.plan import plan, register
from repro.schema import from_options
from repro.scoring.protocols import known_protocol
from repro.workspace import workspace


@dataclass(frozen=True)
class Study:
    """A recipe in a workspace."""

    name: str
    recipe: Recipe
    home: Path

    def run(
        self,
        *,
        rows: Sequence[str] | None = None,
        seeds: int | None = None,
        dataset: str | None = None,
        smoke: bool = False,
        changes: Mapping[str, object] | None = None,
        device: str = "auto",
        step: StepChoice = "auto",
    ) -> pd.DataFrame:
        """As `repro run`, with `changes` for `--set`. Returns the table under this setting."""
        if self.name in imported_tables(self.home):
            raise InputError(f"{self.name} holds imported logs, so there is nothing to run.")
        if step not in get_args(StepChoice):
            raise InputError(unknown("step", step, get_args(StepChoice)))
        layers = [change(key, value) for key, value in (changes or {}).items()]
        conditions = Conditions(
            smoke=smoke, changes=with_absolute_paths(merge_changes(*layers).stated(), Path())
        )
        recipes = {self.name: self.recipe}
        limit_openmp_spin()
        jobs = plan(self.home, recipes, conditions, list(rows) if rows else None, seeds, dataset)
        folders = register(jobs)
        execute(
            self.home, folders, parse_devices(device), threads=None, step=step, own_process=False
        )
        if failed := unfinished(folders):
            raise WorkError(f"{counted(len(failed), 'run')} failed. See {failed[0].log_file}")
        requests = [request for job in jobs for request in job.requests]
        collector = Collector(self.home, ReportOptions(device=parse_devices(device)[0]))
        require_evaluated(tables := collector.tables_of(recipes, requests))
        return _frame(tables)

    def results(
        self,
        *,
        protocol: str | None = None,
        checkpoint: Checkpoint | None = None,
        earlier: bool = False,
        columns: Sequence[str] | None = None,
        metric: str | None = None,
        against: str | None = None,
        split: str | None = None,
        imgsz: int | None = None,
        nms_iou: float | None = None,
        slice: bool | None = None,
        errors: bool = False,
        device: str = "auto",
    ) -> pd.DataFrame:
        """As `repro report --json`: a line for each row, under each setting that has been run."""
        options = ReportOptions(
            known_protocol(protocol),
            checkpoint,
            earlier,
            errors,
            from_options(Evaluation, split=split, imgsz=imgsz, nms_iou=nms_iou, slice=slice),
            from_options(View, columns=columns, metric=metric, against=against),
            device=parse_devices(device)[0],
        )
        return _frame(Collector(self.home, options).tables([self.name]))


def load(recipe: str | Path, home: str | Path | None = None) -> Study:
    """A recipe by name, alias or path, or an imported table. `home` is the workspace."""
    folder = Path(home).expanduser().resolve() if home else workspace()
    if (name := str(recipe)) in (imported := imported_tables(folder)):
        return Study(name, as_recipe(imported[name]), folder)
    (name, loaded), *others = catalog.find([name]).items()
    if others:
        raise InputError("load one recipe at a time.")
    return Study(name, loaded, folder)


def _frame(tables: list[Table]) -> pd.DataFrame:
    return pd.DataFrame(records([Analysis(table) for table in tables]))
