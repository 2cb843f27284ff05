"""A recipe's rows under one setting, with what was measured for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from repro.data.dataset import DataUsed
from repro.data.staleness import stale_caveat
from repro.recipes.evaluation import Evaluation
from repro.recipes.metrics import EACH_CLASS, METRICS, View, metric_of
from repro.recipes.recipe import Claimed, Conditions, Origin, Recipe
from repro.report.floors import is_floor
from repro.results.evaluations import Evaluated
from repro.results.history import Epoch
from repro.results.latencies import Latencies, Latency
from repro.results.logged_arguments import Arguments
from repro.results.records import Checkpoint, Result
from repro.results.run_folder import RunFolder
from repro.scoring.errors import Errors


def shown_checkpoint(asked_for: Checkpoint | None, chosen_on_test: bool) -> Checkpoint:
    """By default the best epoch, unless the test split that is being reported chose it."""
    return asked_for or ("last" if chosen_on_test else "best")


@dataclass(frozen=True)
class Measurement:
    """One seed of a row: a finished run, a checkpoint, a file of predictions or a log."""

    id: str
    seed: int
    figures: dict[str, float]  # accuracies, by the keys of their columns
    history: Callable[[], Sequence[Epoch]] = list  # read only for plots
    result: Result | None = None  # of a run that was trained here
    evaluated: Evaluated | None = None  # a log has none
    # The same at the last epoch, if the best was chosen on the split that is shown.
    last_figures: dict[str, float] = field(default_factory=dict)


class Unfinished(NamedTuple):
    """A run that has trained some epochs. It is in no figure but the curves."""

    id: str
    seed: int
    history: list[Epoch]


class Earlier(NamedTuple):
    """Finished runs of an earlier version of a row."""

    cause: str  # what they were trained with, such as "an earlier source of blocks.py:Gate"
    ids: list[str]


class Lack(NamedTuple):
    """Why some of a row's figures are not there."""

    cause: str
    is_fault: bool  # and not something that cannot apply to the row


@dataclass(frozen=True)
class TableRow:
    """A row, and its runs in order of seed."""

    name: str
    claimed: Claimed
    design: dict[str, Any]  # by the keys of `--set`
    runs: list[Measurement]
    outdated: str | None = None  # what `runs` were trained with, if today's would not be
    earlier: list[Earlier] = field(default_factory=list)  # not among `runs`
    flaws: list[str] = field(default_factory=list)  # of imported logs, such as being unfinished
    model: str | None = None  # the file that a log's run was trained from
    origin: Origin = "trained"
    folders: list[RunFolder] = field(default_factory=list)  # its finished runs, evaluated or not
    evaluation: Evaluation = field(default_factory=Evaluation)
    arguments: Arguments | None = None  # of its logs
    costs: dict[str, float] = field(default_factory=dict)  # and speeds, by their columns' keys
    cost_imgsz: int | None = None
    latency: Latency | None = None
    lacks: list[Lack] = field(default_factory=list)
    unfinished: list[Unfinished] = field(default_factory=list)

    @property
    def label(self) -> str:
        """Its name, wherever its figures are shown."""
        return f"{self.name} (outdated)" if self.outdated else self.name

    @property
    def run_ids(self) -> tuple[str, ...]:
        """Of its runs that were begun here, with those of its earlier versions."""
        earlier = (run_id for version in self.earlier for run_id in version.ids)
        return (*(run.id for run in self.folders), *(run.id for run in self.unfinished), *earlier)

    @property
    def gflops_is_floor(self) -> bool:
        return is_floor(self.mean("gflops"), self.mean("gflops_missed"))

    def by_seed(self, metric: str) -> dict[int, float]:
        return {run.seed: run.figures[metric] for run in self.runs if metric in run.figures}

    def mean(self, metric: str) -> float | None:
        return (
            fmean(values.values()) if (values := self.by_seed(metric)) else self.costs.get(metric)
        )

    def spread(self, metric: str) -> float | None:
        """The standard deviation over seeds."""
        return stdev(values.values()) if len(values := self.by_seed(metric)) > 1 else None

    @property
    def evaluations(self) -> list[Evaluated]:
        return [run.evaluated for run in self.runs if run.evaluated]

    @property
    def split(self) -> str | None:
        """The one that it was scored on here."""
        return next((evaluated.split for evaluated in self.evaluations), None)

    @property
    def errors(self) -> list[Errors]:
        return [evaluated.errors for evaluated in self.evaluations if evaluated.errors]


@dataclass(frozen=True)
class Table:
    name: str  # of the recipe
    recipe: Recipe  # on one dataset
    rows: list[TableRow]
    protocol: str
    checkpoint: Checkpoint
    data: DataUsed | None = None
    departures: list[str] = field(default_factory=list)  # from the recipe, which rule out a verdict
    stale: str | None = None  # how its dataset differs today, which rules one out too
    protocol_caveat: str | None = None
    smoke: bool = False
    imported: bool = False
    log_warnings: list[str] = field(default_factory=list)  # what imported logs show to be amiss
    log_method: list[str] = field(default_factory=list)  # how their figures were picked
    asked_for: bool = False  # its own recipe was run, and not only others that share its rows
    view: View = field(default_factory=View)
    with_errors: bool = False
    latencies: Latencies | None = None
    missing_files: list[str] = field(default_factory=list)  # plug-ins and weights that it names
    recipe_problem: str | None = None  # why the rows are from the stored specs alone
    # Of a recipe with several datasets: tables under equal conditions are shown side by side.
    shared_conditions: Conditions | None = None

    def __getitem__(self, name: str) -> TableRow:
        return next(row for row in self.rows if row.name == name)

    def at_last_epoch(self) -> "Table":
        def last(run: Measurement) -> Measurement:
            return replace(run, figures=run.figures | run.last_figures)

        rows = [replace(row, runs=[last(run) for run in row.runs]) for row in self.rows]
        return replace(self, rows=rows, checkpoint="last")

    @property
    def obstacles(self) -> list[str]:
        """Why none of its claims gets a verdict."""
        return [stale_caveat(self.stale), *self.departures] if self.stale else self.departures

    @property
    def short_name(self) -> str:
        """A recipe file goes by its stem, and not by its path on this machine."""
        path = Path(self.name)
        return path.stem if path.is_absolute() else self.name

    @property
    def title(self) -> str:
        """With its dataset, if the recipe has several."""
        return f"{self.short_name} on {self.dataset}" if self.shared_conditions else self.short_name

    @property
    def baseline(self) -> TableRow:
        return self[self.recipe.baseline] if self.recipe.baseline else self.rows[0]

    @property
    def dataset(self) -> str:
        return self.data.name if self.data else self.recipe.datasets[0]

    @property
    def equal_costs(self) -> list[tuple[TableRow, TableRow]]:
        """Each row that another's input size is matched to, and that other: its control."""
        return [
            (self[row.match_gflops], self[name])
            for name, row in self.recipe.rows.items()
            if row.match_gflops
        ]

    @property
    def columns(self) -> list[str]:
        """By default AP50, mAP50-95, any other accuracy that is claimed or compared, and costs."""
        claimed = {key for row in self.rows for key in (*row.claimed.figures, *row.claimed.gain)}
        others = [key for key in METRICS if key in claimed and METRICS[key].kind == "accuracy"]
        keys = self.view.columns or ["ap50", "ap", *others, self.view.metric, "gflops", "params"]
        return list(dict.fromkeys(member for key in keys for member in self._for_each_class(key)))

    @property
    def shows_speed(self) -> bool:
        return any(metric_of(key).kind == "speed" for key in self.columns)

    def _for_each_class(self, key: str) -> list[str]:
        base, _, name = key.partition(":")
        return [f"{base}:{known}" for known in self.classes] if name == EACH_CLASS else [key]

    @property
    def classes(self) -> list[str]:
        """Those that have been scored."""
        keys = dict.fromkeys(key for run in self.runs for key in run.figures)
        return [key.removeprefix("ap50:") for key in keys if key.startswith("ap50:")]

    def reference(self, row: TableRow, view: View) -> TableRow | None:
        """The row that this one's gain is measured from."""
        if view.against == "baseline":
            return None if row is self.baseline else self.baseline
        before = takewhile(lambda other: other is not row, self.rows)
        present = [other for other in before if other.name in self.recipe.rows]  # not `--earlier`
        return present[-1] if present else None

    @property
    def chose_epoch_here(self) -> bool:
        """Whether it shows best epochs that were chosen on the split that it shows."""
        return self.checkpoint == "best" and any(run.last_figures for run in self.runs)

    @property
    def has_work(self) -> bool:
        """Whether anything was run for it, even if that is not shown."""
        return any(self.run_ids) or bool(self.measured)

    @property
    def measured(self) -> list[TableRow]:
        return [row for row in self.rows if row.runs]

    @property
    def runs(self) -> list[Measurement]:
        return [run for row in self.rows for run in row.runs]

    @property
    def run_ids(self) -> tuple[tuple[str, ...], ...]:
        return tuple(row.run_ids for row in self.rows)
