"""Tables as Markdown."""

import re

from repro.report.layout import Sheet
from repro.report.sections import Section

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


def page(sections: list[Section], figures: list[Figures]) -> str:
    """One page for all tables, with an index if there are several."""
    blocks = ["# Measured beside claimed"]
    if len(sections) > 1:
        blocks.append("\n".join(_index_entry(*pair) for pair in enumerate(sections, 1)))
    for number, (section, captions) in enumerate(zip(sections, figures, strict=True), 1):
        blocks += [f'<a id="table-{number}"></a>', f"## {escape(section.heading)}"]
        blocks += [f"**{escape(warning)}**" for warning in section.warnings]
        blocks += map(grid, section.sheets)
        blocks.append(bullets(section.method))
        for file, caption in captions.items():
            blocks += [f"![{escape(caption.partition('. ')[0])}]({file})", f"*{escape(caption)}*"]
        blocks += [f"{title}:\n\n{bullets(items)}" for title, items in section.context]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _index_entry(number: int, section: Section) -> str:
    tables = [analysis.table for analysis in section.analyses]
    rows = [row for table in tables for row in table.rows]
    measured = sum(bool(row.runs) for row in rows)
    status = [f"{measured} of {len(rows)} rows run"]
    status += dict.fromkeys(obstacle for table in tables for obstacle in table.obstacles)
    findings = [finding for analysis in section.analyses for finding in analysis.findings]
    verdicts = [finding.verdict or "without a verdict" for finding in findings]
    if verdicts and measured:
        counts = (f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
        status.append(f"claims: {', '.join(counts)}")
    return f"{number}. [{escape(section.heading)}](#table-{number}): {escape('; '.join(status))}"
