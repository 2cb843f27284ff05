"""Tables as Markdown."""

import re

from repro.report import notes
from repro.report.layout import Sheet
from repro.report.sheets import sheets
from repro.report.verdicts import Analysis

Figures = dict[str, str]  # captions by file name


def escape(text: str) -> str:
    """Keep a user's text from being read as markup."""
    return re.sub(r"([\\`*_\[\]<>|#~$&])", r"\\\1", " ".join(text.split()))


def grid(sheet: Sheet) -> str:
    titles = [escape(column.full_title) for column in sheet.columns]
    rule = [":--" if column.text else "--:" for column in sheet.columns]
    rows = [titles, rule, *([escape(cell) for cell in row] for row in sheet.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def bullets(items: list[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def page(analyses: list[Analysis], figures: list[Figures]) -> str:
    """One page for all tables, with an index if there are several."""
    blocks = ["# Measured beside claimed"]
    if len(analyses) > 1:
        blocks.append("\n".join(_index_entry(*pair) for pair in enumerate(analyses, 1)))
    for number, (analysis, captions) in enumerate(zip(analyses, figures, strict=True), 1):
        table = analysis.table
        blocks += [f'<a id="table-{number}"></a>', f"## {escape(notes.heading(table))}"]
        blocks += [f"**{escape(warning)}**" for warning in notes.warnings(table)]
        blocks += map(grid, sheets(analysis))
        blocks.append(bullets(notes.method(analysis)))
        blocks += [f"![{escape(caption)}]({file})" for file, caption in captions.items()]
        blocks += [f"{title}:\n\n{bullets(items)}" for title, items in notes.context(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _index_entry(number: int, analysis: Analysis) -> str:
    table = analysis.table
    status = [f"{len(table.measured)} of {len(table.rows)} rows run", *table.obstacles]
    verdicts = [finding.verdict or "without a verdict" for finding in analysis.findings]
    if verdicts and table.measured:
        counts = (f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
        status.append(f"claims: {', '.join(counts)}")
    return (
        f"{number}. [{escape(notes.heading(table))}](#table-{number}): {escape('; '.join(status))}"
    )
