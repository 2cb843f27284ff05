"""Text files with a row of numbers on each line: labels and predictions alike."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from repro.arrays import Array
from repro.errors import InputError
from repro.files import decode
from repro.progress import counted

MAX_COORDINATE = 1e6


@dataclass(frozen=True)
class Rows:
    """The numbers of one file, with the line that each row came from."""

    origin: object  # the file, as error messages name it
    values: Array  # (rows, fields)
    lines: list[int]  # line numbers, from 1

    def require(self, valid: Array | np.bool, problem: str) -> None:
        """Refuse the file at the first row where `valid`, (rows,) or (rows, n), has a False."""
        if np.count_nonzero(valid) < valid.size:  # quicker than `all`, on a few rows
            line = self.lines[np.argwhere(~valid)[0, 0]]
            raise InputError(f"{self.origin}, line {line}: {problem}")

    def require_boxes(self, xywh: Array) -> None:
        """Refuse boxes that no image can hold."""
        self.require(xywh[:, 2:] >= 0, "the box has a negative width or height.")
        self.require(
            abs(xywh) <= MAX_COORDINATE,
            f"a box coordinate is beyond ±{MAX_COORDINATE:,.0f}.",
        )

    def int_column(self, column: int, lowest: int, highest: int, name: str) -> Array:
        """A column of ids, which must lie in a range."""
        ids = self.values[:, column]
        self.require(
            (ids == np.rint(ids)) & (ids >= lowest) & (ids <= highest),
            f"the {name} must be a whole number from {lowest} to {highest}.",
        )
        return ids.astype(np.int64)


def read_rows(
    content: bytes,
    origin: object,
    field_counts: Collection[int],
    row_format: str,
    shorten: Callable[[list[str]], list[str]] | None = None,
) -> Rows:
    """Parse rows of numbers that commas or spaces separate.

    Every row must have the same number of fields, which must be one of `field_counts`.
    `row_format` describes a row in error messages. `shorten` may bring a longer row to size.
    """
    fields: list[str] = []
    lines: list[int] = []
    num_fields = 0
    for number, line in enumerate(decode(content, origin).splitlines(), 1):
        if not (line := line.rstrip(", \t")):
            continue
        row = line.split(",") if "," in line else line.split()
        if shorten and len(row) not in field_counts:
            with suppress(ValueError):  # not numbers, so it is refused for its length
                row = shorten(row)
        if len(row) != num_fields:
            if num_fields or len(row) not in field_counts:
                problem = f"found {counted(len(row), 'field')}"
                if num_fields:
                    problem += f", where the lines above have {num_fields}"
                raise InputError(f"{origin}, line {number}: {problem}. A row is: {row_format}.")
            num_fields = len(row)
        fields += row
        lines.append(number)
    try:
        values = np.array(fields, np.float64).reshape(-1, num_fields or max(field_counts))
    except ValueError:
        position = next(position for position, field in enumerate(fields) if not _is_number(field))
        raise InputError(
            f"{origin}, line {lines[position // num_fields]}: '{fields[position].strip()}' is not "
            f"a number. A row is: {row_format}."
        ) from None
    rows = Rows(origin, values, lines)
    rows.require(np.isfinite(values), "a value is NaN or infinite.")
    return rows


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
