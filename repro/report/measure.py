"""Filling a table's rows with figures: those that are stored, and those still to be evaluated."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from repro.data.library import dataset_val
from repro.data.split import is_test
from repro.errors import InputError, unknown
from repro.recipes.metrics import AITOD_SIZES, COCO_SIZES, GFLOPS_IMGSZ, metric_of
from repro.report.departures import evaluation_departures
from repro.report.imported import with_logs
from repro.report.options import ReportOptions
from repro.report.table import Lack, Measurement, Table, TableRow, shown_checkpoint
from repro.results.evaluations import ERRORS, TINY, Evaluated
from repro.results.imported import read_seeds
from repro.runner.evaluate import DeferredError, Evaluator
from repro.runner.latencies import Timed, latencies
from repro.runner.subjects import (
    CheckpointSubject,
    ModelSubject,
    PredictionsSubject,
    RunSubject,
    Subject,
)
from repro.schema import overlaid


class Measurer:
    def __init__(self, evaluator: Evaluator, options: ReportOptions) -> None:
        self.evaluator, self.options = evaluator, options

    def measured(self, table: Table) -> Table:
        view = overlaid(table.recipe.report, self.options.view)
        table = replace(table, view=view, with_errors=self.options.errors)
        if table.imported:
            return table
        if _has_logs_of_test(table):
            table = replace(table, checkpoint=shown_checkpoint(self.options.checkpoint, True))
        departures = table.departures + evaluation_departures(table, self._val(table))
        table = replace(table, rows=[self._row(table, row) for row in table.rows])
        table = self._with_latencies(self._with_logs(table))
        return replace(table, departures=departures) if table.has_work else table

    def _val(self, table: Table) -> str:
        return table.data.val if table.data else dataset_val(self.evaluator.home, table.dataset)

    def _row(self, table: Table, row: TableRow) -> TableRow:
        if cause := self._cannot_apply(table, row):
            return replace(row, lacks=[Lack(cause, is_fault=False)])
        row = replace(row, runs=[], lacks=[])  # fresh lists, which are filled in below
        parts = _parts(table, [*table.columns, table.view.metric])
        parts |= {ERRORS} if table.with_errors else set()
        for index in range(len(row.folders) or len(_files(table, row))):
            # What is stored is still shown, if more cannot be added to it.
            for wanted in (parts, {table.protocol}) if len(parts) > 1 else (parts,):
                with _noting_lacks(row):
                    row.runs.append(self._measurement(table, row, index, wanted))
                    break
        return self._with_costs(table, row) if row.runs and row.origin != "predictions" else row

    def _cannot_apply(self, table: Table, row: TableRow) -> str | None:
        """Predictions and logs are of one split of the recipe's first dataset, as they are."""
        if row.origin not in ("predictions", "logs"):
            return self._lacks_the_split(table, row)
        if table.dataset != table.recipe.files_dataset:
            return f"its {row.origin} are of {table.recipe.files_dataset}."
        stated = table.recipe.evaluation_of(row.name)
        val = self._val(table)
        if (row.evaluation.split or val) != (stated.split or val):
            return f"its {row.origin} are of {stated.split or val}."
        if row.evaluation.inference != stated.inference:
            return f"its {row.origin} cannot be made again at other settings."
        return None

    def _lacks_the_split(self, table: Table, row: TableRow) -> str | None:
        """One `--split` is for all tables, and a smoke table beside a real one has no test."""
        asked = self.options.evaluation.split
        if asked and asked == row.evaluation.split and (row.folders or row.origin == "weights"):
            splits = self.evaluator.splits_of(table.dataset)
            if splits and asked not in splits:
                return f"dataset {table.dataset}: {unknown('split', asked, splits)}"
        return None

    def _measurement(self, table: Table, row: TableRow, index: int, parts: set[str]) -> Measurement:
        def evaluated(subject: Subject, parts: set[str]) -> Evaluated:
            return self.evaluator.evaluation(subject, table.dataset, row.evaluation, parts)

        subject = subject_of(self.evaluator.home, table, row, index)
        shown = evaluated(subject, parts)
        figures = _figures(shown, table.protocol)
        if not isinstance(subject, RunSubject):
            return Measurement(subject.id, index, figures, evaluated=shown)
        run, last_figures = subject.run, {}
        if shown.on_val and table.checkpoint == "best":
            last = evaluated(RunSubject(run, "last"), parts & _parts(table, [table.view.metric]))
            last_figures = _figures(last, table.protocol)
        return Measurement(
            run.id, run.spec.seed, figures, lambda: run.history, run.result, shown, last_figures
        )

    def _with_costs(self, table: Table, row: TableRow) -> TableRow:
        first = row.runs[0]
        assert first.evaluated
        is_scaled_down = row.origin == "trained" and _is_scaled_down(table)
        imgsz = GFLOPS_IMGSZ if is_scaled_down else first.evaluated.imgsz
        assert imgsz
        costs: dict[str, float | None] = {}
        if result := first.result:
            costs |= {"params": result.params, "gflops_at_640": result.gflops_at_640}
            if imgsz == GFLOPS_IMGSZ:
                costs |= {"gflops": result.gflops_at_640}
                costs |= {"gflops_missed": result.gflops_missed_at_640}
            elif imgsz == row.design["imgsz"]:
                costs |= {"gflops": result.gflops, "gflops_missed": result.gflops_missed}
        if any(metric_of(key).kind == "cost" and key not in costs for key in table.columns):
            with _noting_lacks(row):
                counted = self.evaluator.cost(self._first_model(table, row), imgsz)
                costs = counted.model_dump(exclude={"format"}) | costs
        known = {key: cost for key, cost in costs.items() if cost is not None}
        return replace(row, costs=known, cost_imgsz=imgsz)

    def _with_logs(self, table: Table) -> Table:
        runs_of = {}
        for row in table.rows:
            if row.origin == "logs" and not row.lacks:
                with _noting_lacks(row):
                    runs = read_seeds(list(map(Path, table.recipe.rows[row.name].files)), row.name)
                    logged, wanted = runs[0].arguments.split, row.evaluation.split
                    if wanted and is_test(wanted) != is_test(logged):
                        row.lacks.append(Lack(f"its logs are of {logged}.", is_fault=False))
                    else:
                        runs_of[row.name] = runs
        return with_logs(table, runs_of) if runs_of else table

    def _with_latencies(self, table: Table) -> Table:
        """Of each row's first seed."""
        rows = [row for row in table.measured if row.origin in ("trained", "weights")]
        if not (rows and table.shows_speed):
            return table
        timed = [Timed(self._first_model(table, row), row.evaluations[0]) for row in rows]
        stopwatch, again = self.options.stopwatch, self.options.retime
        with _noting_lacks(rows[0]):
            measured = latencies(self.evaluator, table.dataset, timed, stopwatch, again)
            timed_rows = {}
            for row, latency in zip(rows, measured.rows, strict=True):
                alone, with_nms = latency.network.median, latency.with_nms.median
                speeds = {"latency": alone, "fps": 1000 / alone}
                speeds |= {"latency_nms": with_nms, "fps_nms": 1000 / with_nms}
                timed_rows[row.name] = replace(row, costs=row.costs | speeds, latency=latency)
            rows = [timed_rows.get(row.name, row) for row in table.rows]
            return replace(table, rows=rows, latencies=measured)
        return table

    def _first_model(self, table: Table, row: TableRow) -> ModelSubject:
        subject = first_subject(self.evaluator.home, table, row)
        assert isinstance(subject, ModelSubject)
        return subject


def subject_of(home: Path, table: Table, row: TableRow, index: int) -> Subject:
    """One of a row's seeds."""
    if row.origin == "trained":
        return RunSubject(row.folders[index], table.checkpoint)
    file, reading = Path(_files(table, row)[index]), table.recipe.rows[row.name].reading
    if row.origin == "predictions":
        return PredictionsSubject(home, file, reading)
    modules = table.recipe.design(row.name).model.modules
    return CheckpointSubject(home, file, Path(modules) if modules else None, reading.numbering)


def first_subject(home: Path, table: Table, row: TableRow) -> Subject:
    """The first of a row's seeds that has figures."""
    first, ids = row.runs[0], [folder.id for folder in row.folders]
    return subject_of(home, table, row, ids.index(first.id) if ids else first.seed)


def _has_logs_of_test(table: Table) -> bool:
    """If so, the test split chose their best epoch."""
    for name, row in table.recipe.rows.items():
        with suppress(InputError):  # the row will say so
            if row.logs and is_test(read_seeds([Path(row.logs[0])], name)[0].arguments.split):
                return True
    return False


def _files(table: Table, row: TableRow) -> list[str]:
    return table.recipe.rows[row.name].files if row.origin in ("weights", "predictions") else []


@contextmanager
def _noting_lacks(row: TableRow) -> Iterator[None]:
    """One row's fault must not hide the others' figures."""
    try:
        yield
    except InputError as error:
        lack = Lack(str(error), is_fault=not isinstance(error, DeferredError))
        if lack not in row.lacks:
            row.lacks.append(lack)


def _is_scaled_down(table: Table) -> bool:
    """Whether `--smoke` or `--set` gave all rows one size in place of 640. GFLOPs stay at 640."""
    recipe = table.recipe
    trained_at = {row.design["imgsz"] for row in table.rows if "imgsz" in row.design}
    written = {recipe.design(row).settings.imgsz for row in recipe.trained_rows}
    return (
        len(trained_at) == 1
        and trained_at != written
        and written == {GFLOPS_IMGSZ}
        and not any(row.evaluation.imgsz for row in table.rows)
    )


def _parts(table: Table, keys: list[str]) -> set[str]:
    """Of an evaluation, that these columns need."""
    needed = {"coco": COCO_SIZES, TINY: AITOD_SIZES}
    return {table.protocol, *(part for part, sizes in needed.items() if set(sizes) & set(keys))}


def _figures(evaluated: Evaluated, protocol: str) -> dict[str, float]:
    score, coco = evaluated.scores[protocol], evaluated.scores.get("coco")
    figures = score.model_dump(include={"ap50", "ap", "ap75", "precision", "recall"})
    by_size = (coco.ap_by_size if coco else {}) | (evaluated.ap_by_aitod_size or {})
    figures |= {f"ap_{size}": ap for size, ap in by_size.items()}
    for name, accuracy in score.classes.items():
        figures |= {f"{key}:{name}": figure for key, figure in accuracy}
    return {key: figure for key, figure in figures.items() if figure is not None}
