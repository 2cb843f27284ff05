"""What goes under one heading of a report: a table, or one recipe's on each of its datasets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

from repro.report import captions, notes
from repro.report.details import details
from repro.report.layout import Sheet
from repro.report.method import method
from repro.report.overview import overview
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
        return [overview(self.analyses), *self._details(for_paper=False)]

    @cached_property
    def paper_sheets(self) -> list[Sheet]:
        """With captions. There are none if no row has figures."""
        if not any(analysis.table.measured for analysis in self.analyses):
            return []
        main, title = overview(self.analyses, for_paper=True), self._first.recipe.title
        sentences = [
            captions.as_sentence(title or self.name),
            *self._merged(captions.table_caption),
        ]
        if any(column.best for column in main.columns):
            sentences.append("The best of each column is in bold.")
        setting = self._merged(lambda analysis: captions.setting(analysis.table))
        return [
            replace(main, caption=" ".join(sentences)),
            *(
                replace(sheet, caption=" ".join([f"{sheet.caption}.", *setting]))
                for sheet in self._details(for_paper=True)
            ),
        ]

    def _details(self, for_paper: bool) -> list[Sheet]:
        sheets = []
        for analysis in self.analyses:
            for sheet in details(analysis, for_paper):
                first, *others = sheet.columns
                if analysis.table.shared_conditions:
                    first = first._replace(group=f"{analysis.table.dataset}:")
                sheets.append(replace(sheet, columns=[first, *others]))
        return sheets

    @property
    def has_work(self) -> bool:
        return any(analysis.table.has_work for analysis in self.analyses)

    @property
    def name(self) -> str:
        return self._first.short_name

    @property
    def method(self) -> list[str]:
        return self._merged(method)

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
