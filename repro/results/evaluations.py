"""Evaluations of finished models, and counts of their cost. Each is made once, and kept."""

from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from repro.errors import InputError
from repro.files import digest
from repro.progress import notice_once
from repro.recipes.evaluation import Inference
from repro.schema import Record, read_stored
from repro.scoring.errors import Errors
from repro.scoring.metrics import Score

# With the names of the protocols, these are the parts that an evaluation may have or lack.
TINY, ERRORS = "tiny", "errors"

Stored = TypeVar("Stored", bound=Record)


class Evaluated(Record):
    """One model's predictions on one split, scored."""

    format: int = 1
    made: datetime
    source: str  # a digest of the weights, or of the file of predictions
    file: str | None = None  # where that was, if it is not a run's
    dataset: str
    split: str
    labels: str  # the fingerprint of the split or, for the evaluation that ends a run, of its data
    images: int
    on_val: bool  # the split is the one that training validates on
    inference: Inference
    imgsz: int | None  # that it was predicted at. None for a file of predictions
    caveats: list[str] = Field(default_factory=list)
    scores: dict[str, Score] = Field(default_factory=dict)  # by protocol
    curves: dict[str, list[float]] = Field(default_factory=dict)  # as in a `Result`
    ap_by_aitod_size: dict[str, float | None] | None = None
    errors: Errors | None = None

    @property
    def parts(self) -> set[str]:
        extras = {TINY: self.ap_by_aitod_size, ERRORS: self.errors}
        return {*self.scores, *(part for part, value in extras.items() if value)}


class Cost(Record):
    """A network at one input size. One that was saved fused has no unfused count."""

    format: int = 1
    params: int | None
    gflops: float | None
    params_fused: int
    gflops_fused: float
    gflops_missed: float  # by thop, beside the unfused count if there is one
    gflops_missed_fused: float


def evaluation_file(folder: Path, source: str, labels: str, inference: Inference) -> Path:
    return folder / f"evaluation-{digest([source, labels, inference.variant])}.json"


def evaluations_in(folder: Path, pattern: str = "") -> list[Evaluated]:
    """The latest first."""
    files = folder.glob(f"{pattern}evaluation-*.json")
    found = filter(None, (read_if_sound(file, Evaluated) for file in files))
    return sorted(found, key=lambda evaluated: evaluated.made, reverse=True)


def read_if_sound(path: Path, kind: type[Stored]) -> Stored | None:
    """For a record that can be made again."""
    try:
        return read_stored(path, kind, "It is made again if it is needed.")
    except FileNotFoundError:
        return None
    except InputError as error:
        notice_once(str(error))
        return None
