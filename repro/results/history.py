"""What happened in each epoch of a run."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import Field

from repro.errors import InputError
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

    def flat(self) -> dict[str, float | None]:
        losses = {name + _LOSS: value for name, value in self.losses.items()}
        return self.model_dump(exclude={"losses"}) | losses


AnyEpoch = TypeVar("AnyEpoch", bound=Epoch)


class Fitness(NamedTuple):
    """What the best epoch has the most of."""

    name: str
    ap50_weight: float

    def of(self, epoch: Epoch) -> float:
        return self.ap50_weight * epoch.ap50 + (1 - self.ap50_weight) * epoch.ap

    def best(self, history: Sequence[AnyEpoch]) -> AnyEpoch:
        """Of equals the last, as in every release of ultralytics."""
        return max(reversed(history), key=self.of)


WEIGHTED = Fitness("0.1 AP50 + 0.9 mAP50-95", 0.1)  # that of ultralytics 8.0
best_of = WEIGHTED.best  # for our own runs


def write_history(path: Path, history: list[Epoch]) -> None:
    rows = [epoch.flat() for epoch in history]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def read_history(path: Path, epochs: int | None = None) -> list[Epoch]:
    """The epochs so far, which are none if the file is not there. `epochs` is how many are due."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return []
    with suppress(csv.Error, ValueError):
        history = sorted(_parse(content.decode("utf-8-sig")), key=lambda epoch: epoch.epoch)
        numbers = [epoch.epoch for epoch in history]
        if history and numbers == list(range(1, (epochs or len(history)) + 1)):
            return history
    raise InputError(
        f"{path} is damaged, or not UTF-8. Restore it, or delete it and lose its curve."
    )


def csv_delimiter(text: str) -> str:
    """A spreadsheet may have saved a log again with semicolons or tabs, and decimal commas."""
    return max(",;\t", key=text.lstrip().partition("\n")[0].count)


def _parse(text: str) -> Iterator[Epoch]:
    lines, delimiter = text.splitlines(), csv_delimiter(text)
    table = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter))
    header, *rows = filter(any, table)
    for row in rows:
        cells = {key: cell.replace(",", ".") for key, cell in zip(header, row, strict=True) if cell}
        losses = {
            key.removesuffix(_LOSS): cells.pop(key) for key in [*cells] if key.endswith(_LOSS)
        }
        yield Epoch.model_validate(cells | {"losses": losses})
