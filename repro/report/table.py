"""A recipe's rows under one setting, with what was measured for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from repro.data.dataset import DataUsed
from repro.data.staleness import stale_caveat
from repro.recipes.recipe import Claimed, Conditions, Recipe
from repro.report.floors import is_floor
from repro.results.history import Epoch
from repro.results.records import Checkpoint, Result

ACCURACIES = {"ap50", "ap", "precision", "recall"}


def shown_checkpoint(asked_for: Checkpoint | None, chosen_on_test: bool) -> Checkpoint:
    """By default the best epoch, unless the test split that is being reported chose it."""
    return asked_for or ("last" if chosen_on_test else "best")


@dataclass(frozen=True)
class Measurement:
    """One finished run."""

    id: str
    seed: int
    figures: dict[str, float]  # ap50 and ap and, where known, precision, recall, params and gflops
    history: Callable[[], Sequence[Epoch]]  # read only for plots
    class_ap50: dict[str, float] = field(default_factory=dict)
    result: Result | None = None  # an imported run has none
    last_figures: dict[str, float] = field(default_factory=dict)  # accuracies at the last epoch


class Earlier(NamedTuple):
    """Finished runs of an earlier version of a row."""

    cause: str  # what they were trained with, such as "an earlier source of blocks.py:Gate"
    ids: list[str]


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
    model: str | None = None  # the file that an imported row was trained from

    @property
    def label(self) -> str:
        """Its name, wherever its figures are shown."""
        return f"{self.name} (outdated)" if self.outdated else self.name

    @property
    def gflops_is_floor(self) -> bool:
        return is_floor(self.mean("gflops"), self.mean("gflops_missed"))

    def by_seed(self, metric: str) -> dict[int, float]:
        return {run.seed: run.figures[metric] for run in self.runs if metric in run.figures}

    def mean(self, metric: str) -> float | None:
        return fmean(values.values()) if (values := self.by_seed(metric)) else None

    def spread(self, metric: str) -> float | None:
        """The standard deviation over seeds."""
        return stdev(values.values()) if len(values := self.by_seed(metric)) > 1 else None

    def of_class(self, name: str) -> list[float]:
        return [run.class_ap50[name] for run in self.runs if name in run.class_ap50]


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
    gflops_size: int | None = 640  # None when each row is counted at its own input size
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
    def metrics(self) -> list[str]:
        """The accuracies to show: AP50 and mAP50-95, and any other that the paper speaks of."""
        claims = [row.claimed for row in self.rows]
        others = [
            metric
            for metric in ("precision", "recall")
            if any(getattr(claim, metric) is not None or metric in claim.gain for claim in claims)
        ]
        return ["ap50", "ap", *others]

    @property
    def measured(self) -> list[TableRow]:
        return [row for row in self.rows if row.runs]

    @property
    def runs(self) -> list[Measurement]:
        return [run for row in self.rows for run in row.runs]

    @property
    def run_ids(self) -> tuple[tuple[str, ...], ...]:
        """Of each row, with those of its earlier versions."""
        return tuple(
            (*(run.id for run in row.runs), *(run for old in row.earlier for run in old.ids))
            for row in self.rows
        )
