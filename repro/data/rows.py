"""Text files with a row of numbers on each line: labels and predictions alike."""

from collections.abc import Collection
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

    origin: object
    values: Array
    lines: list[int]

    def require(self, holds: Array | np.bool, problem: str) -> None:
        """Refuse the file at the first row of which something does not hold."""
        if not holds.all():
            raise InputError(f"{self.origin}, line {self.lines[holds.argmin()]}: {problem}")

    def require_boxes(self, boxes: Array) -> None:
        """Refuse (x, y, w, h) boxes that no image can hold."""
        self.require((boxes[:, 2:] >= 0).all(axis=1), "the box has a negative width or height.")
        self.require((abs(boxes) <= MAX_COORDINATE).all(axis=1), "the box is absurdly large.")

    def whole_numbers(self, column: int, lowest: int, highest: int, what: str) -> Array:
        """A column of ids, which must lie in a range."""
        ids = self.values[:, column]
        self.require(
            (ids == ids.round()) & (ids >= lowest) & (ids <= highest),
            f"the {what} must be a whole number from {lowest} to {highest}.",
        )
        return ids.astype(np.int64)


def read_rows(content: bytes, origin: object, counts: Collection[int], form: str) -> Rows:
    """Parse rows of `form`, split by commas or spaces. All have the same one of `counts` fields."""
    fields: list[str] = []
    lines: list[int] = []
    width = 0
    for number, line in enumerate(decode(content, origin).splitlines(), 1):
        if not (line := line.rstrip(", \t")):
            continue
        row = line.split(",") if "," in line else line.split()
        if len(row) != width:
            if width or len(row) not in counts:
                above = f", where the lines above have {width}" if width else ""
                found = counted(len(row), "field")
                raise InputError(
                    f"{origin}, line {number}: found {found}{above}. A row is: {form}."
                )
            width = len(row)
        fields += row
        lines.append(number)
    try:
        values = np.array(fields, np.float64).reshape(-1, width or max(counts))
    except ValueError:
        place = next(place for place, field in enumerate(fields) if not _is_number(field))
        raise InputError(
            f"{origin}, line {lines[place // width]}: '{fields[place].strip()}' is not a number. "
            f"A row is: {form}."
        ) from None
    rows = Rows(origin, values, lines)
    rows.require(np.isfinite(values).all(axis=1), "a value is NaN or infinite.")
    return rows


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
