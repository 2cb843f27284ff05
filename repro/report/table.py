"""A recipe's rows under one setting, with what was measured for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from repro.data.dataset import DataUsed
from repro.recipes.recipe import Claimed, Recipe
from repro.results.history import Epoch
from repro.results.records import Checkpoint, Result


@dataclass(frozen=True)
class Measurement:
    """One finished run."""

    id: str
    seed: int
    figures: dict[str, float]  # ap50 and ap and, where known, precision, recall, params and gflops
    history: Callable[[], Sequence[Epoch]]  # read only for plots
    class_ap50: dict[str, float] = field(default_factory=dict)
    result: Result | None = None  # an imported run has none


@dataclass(frozen=True)
class TableRow:
    """A row, and its runs in order of seed."""

    name: str
    claimed: Claimed
    design: dict[str, Any]  # by the keys of `--set`
    runs: list[Measurement]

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
    recipe: Recipe
    rows: list[TableRow]
    protocol: str
    checkpoint: Checkpoint
    data: DataUsed | None = None
    departures: list[str] = field(default_factory=list)  # from the recipe, which rule out a verdict
    smoke: bool = False
    imported: bool = False
    gflops_size: int | None = 640  # None when each row is counted at its own input size

    def __getitem__(self, row: str) -> TableRow:
        return next(line for line in self.rows if line.name == row)

    @property
    def short_name(self) -> str:
        """A recipe file goes by its stem, and not by its path on this machine."""
        path = Path(self.name)
        return path.stem if path.is_absolute() else self.name

    @property
    def baseline(self) -> TableRow:
        return self[self.recipe.baseline] if self.recipe.baseline else self.rows[0]

    @property
    def metrics(self) -> list[str]:
        """The accuracies to show: AP50 and AP, and any other that the paper speaks of."""
        claims = [line.claimed for line in self.rows]
        others = [
            metric
            for metric in ("precision", "recall")
            if any(getattr(claim, metric) is not None or metric in claim.gain for claim in claims)
        ]
        return ["ap50", "ap", *others]

    @property
    def measured(self) -> list[TableRow]:
        return [line for line in self.rows if line.runs]

    @property
    def runs(self) -> list[Measurement]:
        return [run for line in self.rows for run in line.runs]
