"""Cells of plain text in columns, ready for any format."""

from dataclasses import dataclass
from typing import NamedTuple, Self


class Column(NamedTuple):
    title: str
    cells: list[str]
    group: str = ""  # a heading shared with its neighbours
    text: bool = False  # and so aligned left
    minor: bool = False  # and so left out of a narrow terminal

    @property
    def full_title(self) -> str:
        return f"{self.group} {self.title}".strip()


@dataclass(frozen=True)
class Sheet:
    columns: list[Column]

    @classmethod
    def of_filled(cls, columns: list[Column]) -> Self:
        """Without the columns that are empty."""
        return cls([column for column in columns if any(column.cells)])

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))
