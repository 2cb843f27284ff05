"""What goes under one heading of a report: a table, or one recipe's on each of its datasets."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

from repro.report import notes
from repro.report.layout import Sheet
from repro.report.sheets import sheets, sheets_by_dataset
from repro.report.table import Table
from repro.report.verdicts import Analysis


@dataclass(frozen=True)
class Section:
    analyses: list[Analysis]

    @property
    def heading(self) -> str:
        return notes.heading(self._first)

    @property
    def warnings(self) -> list[str]:
        return self._merged(lambda analysis: notes.warnings(analysis.table))

    @property
    def sheets(self) -> list[Sheet]:
        if self._first.shared_conditions:
            return sheets_by_dataset(self.analyses)
        return sheets(self.analyses[0])

    @property
    def method(self) -> list[str]:
        return self._merged(notes.method)

    @property
    def context(self) -> list[tuple[str, list[str]]]:
        return notes.context(self._first)

    def takes(self, table: Table) -> bool:
        """Whether a table belongs beside these."""
        first = self._first
        return (
            table.shared_conditions is not None
            and (table.name, table.shared_conditions) == (first.name, first.shared_conditions)
            and all(analysis.table.dataset != table.dataset for analysis in self.analyses)
        )

    @property
    def _first(self) -> Table:
        return self.analyses[0].table

    def _merged(self, notes_of: Callable[[Analysis], list[str]]) -> list[str]:
        """A note that holds for every dataset is given once. Any other names its dataset."""
        by_dataset = {analysis.table.dataset: notes_of(analysis) for analysis in self.analyses}
        merged = [
            note if all(note in others for others in by_dataset.values()) else f"{dataset}: {note}"
            for alike in zip_longest(*by_dataset.values())
            for dataset, note in zip(by_dataset, alike, strict=True)
            if note
        ]
        return list(dict.fromkeys(merged))


def sections(analyses: list[Analysis]) -> list[Section]:
    found: list[Section] = []
    for analysis in analyses:
        if section := next((section for section in found if section.takes(analysis.table)), None):
            section.analyses.append(analysis)
        else:
            found.append(Section([analysis]))
    return found
