"""Cells of plain text in columns, ready for any format."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple, Self

TICK = "✓"


class Column(NamedTuple):
    title: str
    cells: list[str]
    group: str = ""  # a heading shared with its neighbours
    text: bool = False  # and so aligned left
    minor: bool = False  # and so left out of a narrow terminal
    best: Sequence[int] = ()  # the cells that a paper sets in bold

    @property
    def full_title(self) -> str:
        return f"{self.group} {self.title}".strip()


@dataclass(frozen=True)
class Sheet:
    columns: list[Column]
    caption: str = ""  # for a paper

    @classmethod
    def of_filled(cls, columns: list[Column], caption: str = "") -> Self:
        """Without the columns that are empty."""
        return cls([column for column in columns if any(column.cells)], caption)

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


def figure(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def signed(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:+z.{digits}f}"


def mean_and_spread(values: Sequence[float]) -> str:
    if len(values) < 2:
        return figure(values[0] if values else None)
    return f"{fmean(values):.1f} ± {stdev(values):.1f}"
