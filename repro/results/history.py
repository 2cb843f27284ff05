"""What happened in each epoch of a run."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from repro.files import write_text
from repro.schema import Record

_LOSS = "_loss"


class Epoch(Record):
    """AP50 and mAP50-95 are those of the EMA on val, under `ultralytics-8.0`, in percent."""

    epoch: int  # from 1
    lr: float | None = None
    losses: dict[str, float] = Field(default_factory=dict)  # means over the epoch's batches
    ap50: float
    ap: float

    @property
    def fitness(self) -> float:
        """As in ultralytics 8.0."""
        return 0.1 * self.ap50 + 0.9 * self.ap


def best_of(history: Sequence[Epoch]) -> Epoch:
    """The last epoch with the greatest fitness."""
    return max(reversed(history), key=lambda epoch: epoch.fitness)


def write_history(path: Path, history: list[Epoch]) -> None:
    rows = [
        epoch.model_dump(exclude={"losses"})
        | {name + _LOSS: value for name, value in epoch.losses.items()}
        for epoch in history
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def read_history(path: Path) -> list[Epoch]:
    """The epochs so far, which are none if the file is not there."""
    try:
        lines = path.read_text(encoding="utf-8").splitlines()
    except FileNotFoundError:
        return []
    history = []
    for row in csv.DictReader(lines):
        losses = {key.removesuffix(_LOSS): row.pop(key) for key in list(row) if key.endswith(_LOSS)}
        history.append(Epoch.model_validate(row | {"losses": losses}))
    return history
