"""The epochs in a `results.csv` of ultralytics or YOLOv5."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import groupby, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from repro.errors import InputError
from repro.files import decode
from repro.results.history import Epoch, csv_delimiter

MAX_CSV_BYTES = 50_000_000

_METRICS = {
    "ap50": "metrics/map50(b)",
    "ap": "metrics/map50-95(b)",
    "precision": "metrics/precision(b)",
    "recall": "metrics/recall(b)",
}
_YOLOV5_COLUMNS = {
    "metrics/map_0.5": _METRICS["ap50"],
    "metrics/map_0.5:0.95": _METRICS["ap"],
    "metrics/precision": _METRICS["precision"],
    "metrics/recall": _METRICS["recall"],
}
_LOSS = re.compile(r"train/(\w+)_loss")
_FINITE = re.compile(r"\d{1,9}(\.\d*)?(e-\d+)?")
_NUMBER = re.compile(r"[-+]?([\d.]+(e[-+]?\d+)?|nan|inf)")


class LoggedEpoch(Epoch):
    precision: float = Field(ge=0, le=100)
    recall: float = Field(ge=0, le=100)
    ap50: float = Field(ge=0, le=100)
    ap: float = Field(ge=0, le=100)

    @property
    def figures(self) -> tuple[float, ...]:
        return self.ap50, self.ap, self.precision, self.recall


class Log(NamedTuple):
    history: list[LoggedEpoch]  # of the last run in the file, counted from 1
    superseded: list[LoggedEpoch]  # of that run, but logged again after a resume
    earlier: list[LoggedEpoch]  # of the runs that it was appended to
    seconds: float | None  # of training since the start or the last resume


class _Line(NamedTuple):
    number: int
    header: list[str]
    cells: list[str]

    @property
    def extra_cells(self) -> int:
        """How much wider than its header it is, not counting notes pasted beside it."""
        spare = takewhile(_NUMBER.fullmatch, self.cells[len(self.header) :])
        return min(len(self.cells) - len(self.header), len(list(spare)))

    def cell(self, column: str, shift: int = 0) -> str:
        index = self.header.index(column) + shift
        return self.cells[index] if 0 <= index < len(self.cells) else ""

    def epoch(self, shift: int) -> LoggedEpoch | None:
        """What it logs, if its metrics are so many columns to the right of their headings."""
        try:
            figures = {
                metric: round(100 * float(self.cell(column, shift)), 8)
                for metric, column in _METRICS.items()
            }
            return LoggedEpoch(epoch=self.cell("epoch"), losses=self.losses(), **figures)
        except ValueError:
            return None

    def losses(self) -> dict[str, float]:
        """Those of training, under our names, if the line fits its header."""
        cells = {} if self.extra_cells else dict(zip(self.header, self.cells, strict=False))
        return {
            "class" if term[1] == "cls" else term[1]: float(cell)
            for column, cell in cells.items()
            if (term := _LOSS.fullmatch(column)) and _FINITE.fullmatch(cell)
        }


def read_log(path: Path) -> Log:
    lines = list(_lines(path))
    if not lines:
        raise InputError(f"{path} has no epochs.")
    stretches = groupby(lines, key=lambda line: (line.header, line.extra_cells))
    epochs = [epoch for _, stretch in stretches for epoch in _epochs(path, list(stretch))]
    if len({epoch.epoch for epoch in epochs}) == len(epochs):  # a spreadsheet may have sorted them
        epochs.sort(key=lambda epoch: epoch.epoch)
    start = _start_of_last_run(epochs)
    _refuse_interleaved(path, lines[start:], epochs[start:])
    history: list[LoggedEpoch] = []
    superseded = []
    for epoch in epochs[start:]:
        while history and history[-1].epoch >= epoch.epoch:
            superseded.append(history.pop())
        history.append(epoch)
    if history[0].epoch == 0:  # as in YOLOv5 and early releases
        history = [epoch.model_copy(update={"epoch": epoch.epoch + 1}) for epoch in history]
    time = lines[-1].cell("time") if "time" in lines[-1].header else ""
    seconds = float(time) if re.fullmatch(r"\d+(\.\d*)?", time) else None
    return Log(history, superseded, epochs[:start], seconds)


def _lines(path: Path) -> Iterator[_Line]:
    """Those that log an epoch, each under the last header above it."""
    if path.stat().st_size > MAX_CSV_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CSV_BYTES:,} bytes.")
    text = decode(path.read_bytes(), path).lower()
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=csv_delimiter(text))
    header: list[str] = []
    try:
        for row in reader:
            cells = [cell.strip().replace(",", ".") for cell in row]
            if "epoch" in cells[: len(header)] or (any(cells) and not header):
                header = _header(cells, f"{path}, line {reader.line_num}")
            elif header:
                line = _Line(reader.line_num, header, cells)
                if any(map(line.cell, ("epoch", *_METRICS.values()))):
                    yield line
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None


def _header(cells: list[str], location: str) -> list[str]:
    header = [_YOLOV5_COLUMNS.get(cell, cell) for cell in cells]
    if missing := [column for column in ("epoch", *_METRICS.values()) if column not in header]:
        raise InputError(
            f"{location}: there is no column {missing[0]}. The file must start with the header "
            "that ultralytics wrote for a detector."
        )
    while not header[-1]:
        header.pop()
    return header


def _epochs(path: Path, lines: list[_Line]) -> list[LoggedEpoch]:
    """Of lines that have one header and one width."""
    shift = _shift(path, lines) if lines[0].extra_cells else 0
    epochs = []
    for line in lines:
        if (epoch := line.epoch(shift)) is None:
            raise InputError(
                f"{path}, line {line.number}: expected an epoch's number, and its four metrics as "
                "numbers from 0 to 1."
            )
        epochs.append(epoch)
    return epochs


def _shift(path: Path, lines: list[_Line]) -> int:
    """How far the metrics moved, when another release went on writing under the old header."""
    header, extra = lines[0].header, lines[0].extra_cells
    last_metric = max(map(header.index, _METRICS.values()))
    possible = [
        shift
        for shift in range(min(extra, 0), max(extra, 0) + 1)
        if all((epoch := line.epoch(shift)) and epoch.ap <= epoch.ap50 for line in lines)
        and (extra > 0 or last_metric + shift < len(header) + extra - 1)  # not cut in a metric
    ]
    # 8.3 put `time` before the metrics, and MuSGD logs five more learning rates after them.
    known = {-5: 0, 5: 0} if "time" in header else {1: 1, 5: 0, 6: 1}
    if "lr/pg0" in header and known.get(extra) in possible:
        return known[extra]
    if extra < 0 and len(lines) == 1 and 0 in possible:  # one line, cut after its metrics
        return 0
    if len(possible) == 1:
        return possible[0]
    raise InputError(
        f"{path}, line {lines[0].number}: the header has {len(header)} columns and this line "
        f"{len(header) + extra}, so its metrics cannot be told. Put a header that fits above it "
        "or, if it is no whole epoch, delete it."
    )


def _start_of_last_run(epochs: list[LoggedEpoch]) -> int:
    """Most releases append a new run in an old folder to the log that is there."""
    start = 0
    for index, (previous, epoch) in enumerate(pairwise(epochs), 1):
        first = min(epochs[start].epoch, 1)
        if epoch.epoch <= first or epoch.epoch == 1 < previous.epoch:
            start = index
    return start


def _refuse_interleaved(path: Path, lines: list[_Line], epochs: list[LoggedEpoch]) -> None:
    """A resume steps back once. Two runs that write at once keep doing so."""
    steps_back = [
        index
        for index, (previous, epoch) in enumerate(pairwise(epochs), 1)
        if epoch.epoch <= previous.epoch
    ]
    for first, third in zip(steps_back, steps_back[2:], strict=False):
        if third - first <= 6:
            raise InputError(
                f"{path}, line {lines[first].number}: from here the epochs keep going back, as "
                "when two runs write at once. Keep the lines of the run that you want."
            )
