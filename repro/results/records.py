"""What is written down about a run."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from repro.data.dataset import DataUsed
from repro.recipes.recipe import Conditions
from repro.recipes.run_spec import RunSpec
from repro.schema import Record
from repro.scoring.metrics import Score

Checkpoint = Literal["best", "last"]
State = Literal["pending", "running", "interrupted", "failed", "done"]
StepKind = Literal["compiled", "graph", "eager"]
StepChoice = Literal["auto", StepKind]

_STEP_TITLES = {"compiled": "compiled CUDA graph", "graph": "CUDA graph", "eager": "eager step"}


class Request(Record):
    """A row that asked for a run. Tables share runs, so there can be several."""

    recipe: str
    row: str
    conditions: Conditions
    data: DataUsed
    cost_match: str | None = None  # `RunSpec.cost_match_key`, if that chose the run's input size


class Run(Record):
    """`run.json`, written when the run is planned."""

    format: int = 1
    spec: RunSpec
    requests: list[Request] = Field(min_length=1)


class Pace(Record):
    """`pace.json`, while a run is unfinished."""

    format: int = 1
    epoch_seconds: float


class Environment(Record):
    """Where a run was trained. It is recorded, and is no part of the run's identity."""

    code: str  # repro's version, and a digest of its source
    libraries: dict[str, str]
    hardware: str
    device: str
    threads: int
    precision: str
    step: str | None = None  # a `StepKind`. The first release did not record it

    @property
    def method(self) -> str:
        """As in "mixed precision, CUDA graph"."""
        precision = "mixed precision" if self.precision == "mixed" else self.precision
        return f"{precision}, {_STEP_TITLES.get(self.step, self.step)}" if self.step else precision


class Recovery(Record):
    """A fault that a run survived, and what it did."""

    epoch: int
    cause: str  # overflow, divergence, memory or graph
    action: str


class PredictSettings(Record):
    """The settings that made the stored predictions."""

    min_score: float
    most: int  # max_det, under its stored name
    method: str


class Result(Record):
    """`result.json`. It is written last, so a run that has one is done."""

    format: int = 1
    finished: datetime
    environments: list[Environment]  # more than one if any of it changed during the run
    recoveries: list[Recovery] = Field(default_factory=list)
    peak_gpu_gb: float | None = None  # what torch reserved, in the process that finished the run
    seconds: dict[str, float]
    epochs: int
    best_epoch: int
    params: int
    gflops: float | None  # thop's, unfused, at the run's input size. None if counting failed
    gflops_at_640: float | None
    gflops_missed: float | None = None  # what thop does not see. Older runs did not count it
    gflops_missed_at_640: float | None = None
    weights_loaded: float = 0  # the share that was pretrained
    weights: dict[str, str | None] = Field(default_factory=dict)  # digests, by checkpoint
    detecting: PredictSettings
    scores: dict[str, dict[str, Score]]  # on val, by checkpoint and protocol
    curves: dict[str, dict[str, list[float]]]  # mean precision at recalls of 0, 2, ... 100%
