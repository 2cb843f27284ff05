"""For notebooks: what the commands do, with their options as keyword arguments."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from repro.data.source_guard import outside_sources
from repro.devices.cpu.tuning import limit_openmp_spin
from repro.devices.guest import as_guest
from repro.devices.names import parse_devices
from repro.errors import InputError, WorkError, unknown
from repro.progress import counted
from repro.recipes import catalog
from repro.recipes.changes import change, merge_changes, with_absolute_paths
from repro.recipes.from_python import plain, save
from repro.recipes.recipe import Conditions, Recipe
from repro.report.collect import Collector
from repro.report.imported import as_recipe
from repro.report.options import ReportOptions, require_evaluated
from repro.report.publish import Format, write_report
from repro.report.records import epoch_records, records
from repro.report.score_request import ScoreRequest
from repro.report.table import Table
from repro.report.verdicts import Analysis
from repro.results.imported import imported_tables
from repro.results.records import StepChoice
from repro.runner.execute import Worker, execute, unfinished
from repro.runner.models import PredictRequest
from repro.runner.plan import plan, register
from repro.schema import from_options, names
from repro.workspace import workspace

__all__ = ["Study", "load", "predict", "score"]

Names = str | Sequence[str]  # one, or several
AnyPath = str | Path


@dataclass(frozen=True)
class Study:
    """A recipe in a workspace."""

    name: str
    recipe: Recipe
    home: Path

    @as_guest()
    def run(
        self,
        *,
        rows: Names | None = None,
        seeds: int | Sequence[int] | None = None,
        dataset: str | None = None,
        smoke: bool = False,
        changes: Mapping[str, object] | None = None,
        device: str | int = "auto",
        threads: int | None = None,
        step: StepChoice = "auto",
        tensorboard: bool = False,
    ) -> pd.DataFrame:
        """As `repro run`, with `changes` for `--set`. Returns the table under this setting."""
        if self.name in imported_tables(self.home):
            raise InputError(f"{self.name} holds imported logs, so there is nothing to run.")
        if step not in get_args(StepChoice):
            raise InputError(unknown("step", step, get_args(StepChoice)))
        layers = [change(key, value) for key, value in plain(dict(changes or {})).items()]
        conditions = Conditions(
            smoke=smoke, changes=with_absolute_paths(merge_changes(*layers).stated(), Path())
        )
        recipes, devices = {self.name: self.recipe}, parse_devices(str(device))
        like = Worker(devices[0], threads, step, tensorboard=tensorboard)
        limit_openmp_spin()
        jobs = plan(self.home, recipes, conditions, names(rows), plain(seeds), dataset)
        folders = register(jobs)
        execute(self.home, folders, devices, like)
        if failed := unfinished(folders):
            raise WorkError(f"{counted(len(failed), 'run')} failed. See {failed[0].log_file}")
        requests = [request for job in jobs for request in job.requests]
        collector = Collector(self.home, ReportOptions(device=devices[0]))
        require_evaluated(tables := collector.tables_of(recipes, requests))
        return _frame(tables)

    @as_guest()
    def results(self, *, columns: Names | None = None, **options: Any) -> pd.DataFrame:
        """As `repro report --json`: a line for each row, under each setting that has been run."""
        asked = ReportOptions.of(columns=names(columns), **options)
        return _frame(Collector(self.home, asked).tables([self.name]))

    def histories(self) -> pd.DataFrame:
        """A line for each epoch of each run, finished or not, with its losses and accuracy."""
        options = ReportOptions(device=None, for_reading=True)
        tables = Collector(self.home, options).tables([self.name])
        return pd.DataFrame(epoch_records(tables))

    @as_guest()
    def report(
        self,
        out: AnyPath,
        *,
        format: Format = "markdown",
        columns: Names | None = None,
        scenes: bool = False,
        scene_rows: Names | None = None,
        scene_images: Names | None = None,
        **options: Any,
    ) -> dict[str, Path]:
        """As `repro report --out`. Returns the page and its figures, by their files' stems."""
        if format not in get_args(Format):
            raise InputError(unknown("format", format, get_args(Format)))
        options |= {"columns": names(columns), "for_reading": format in ("markdown", "latex")}
        collector = Collector(self.home, ReportOptions.of(**options))
        tables, picked = collector.tables([self.name]), (names(scene_rows), names(scene_images))
        analyses = list(map(Analysis, tables))
        files = write_report(collector, analyses, format, Path(out).expanduser(), scenes, *picked)
        require_evaluated(tables)
        return {file.stem: file for file in files}


def load(
    recipe: AnyPath | Mapping[str, Any], home: AnyPath | None = None, *, name: str = "recipe"
) -> Study:
    """A recipe by name, alias or path, an imported table, or a dict, whose table takes `name`."""
    folder = _workspace(home)
    if isinstance(recipe, Mapping):
        recipe = save(recipe, folder / "results" / "recipes", name)
    if (wanted := str(recipe)) in (imported := imported_tables(folder)):
        return Study(wanted, as_recipe(imported[wanted]), folder)
    (full_name, loaded), *others = catalog.find([wanted]).items()
    if others:
        raise InputError("load one recipe at a time.")
    return Study(full_name, loaded, folder)


@as_guest()
def score(
    predictions: AnyPath,
    *,
    home: AnyPath | None = None,
    plot: AnyPath | None = None,
    numbering: Names | None = None,
    **options: Any,
) -> dict[str, Any]:
    """As `repro score --json`, of a run, a checkpoint or result files."""
    if not (numbering is None or isinstance(numbering, str)):
        numbering = ",".join(numbering)
    request = from_options(ScoreRequest, numbering=numbering, **plain(options))
    folder, figure = _workspace(home), Path(plot).expanduser() if plot else None
    card = request.scorecard(folder, str(predictions))
    if figure:
        with outside_sources(folder, figure):
            card.draw(figure)
    return card.as_json()


@as_guest()
def predict(
    model: AnyPath,
    sources: AnyPath | Sequence[AnyPath],
    *,
    home: AnyPath | None = None,
    **options: Any,
) -> pd.DataFrame:
    """As `repro predict`. Returns a line for each box, with the output's folder in `attrs`."""
    listed = [sources] if isinstance(sources, str | Path) else sources
    paths = [Path(source).expanduser() for source in listed]
    found = from_options(PredictRequest, **options).predict(_workspace(home), str(model), paths)
    boxes = json.loads((found.folder / "predictions.json").read_bytes())
    keys = ["image_id", "file_name", "category_id", "category_name", "bbox", "score"]
    frame = pd.DataFrame(boxes) if boxes else pd.DataFrame(columns=keys)
    frame.attrs["folder"] = str(found.folder)
    return frame


def _workspace(home: AnyPath | None) -> Path:
    return Path(home).expanduser().resolve() if home else workspace()


def _frame(tables: list[Table]) -> pd.DataFrame:
    return pd.DataFrame(records([Analysis(table) for table in tables]))
