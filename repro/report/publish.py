"""A report as text, or as a folder with its plots."""

import csv
import io
import json
import re
from collections import Counter
from pathlib import Path
from typing import Literal

from repro.files import write_text
from repro.outputs import all_or_none, has_seal, write_output
from repro.report import markdown, records
from repro.report.markdown import Figures
from repro.report.sections import sections
from repro.report.verdicts import Analysis

Format = Literal["markdown", "latex", "csv", "json"]

_FILES = {"markdown": "index.md", "latex": "report.tex", "csv": "report.csv", "json": "report.json"}
_PLOTS = {"markdown": ".png", "latex": ".pdf"}
_FIRST_LINES = {
    "index.md": "# Measured beside claimed",
    "report.tex": "% Written by `repro report`.",
}
_PICTURE = re.compile(r"^(?:!\[.*\]\(|\\includegraphics\[.*\]\{)(.+)[)}]$", re.MULTILINE)
_LEADING_KEYS = ["recipe", "row", "seeds"]


def render(analyses: list[Analysis], form: Format, figures: list[Figures] | None = None) -> str:
    """`figures` are those of each section."""
    parts = sections(analyses)
    figures = figures or [{} for _ in parts]
    if form == "latex":
        from repro.report import latex

        return latex.document(parts, figures)
    if form == "markdown":
        return markdown.page(parts, figures)
    return records.as_csv(analyses) if form == "csv" else records.as_json(analyses)


def publish(analyses: list[Analysis], form: Format, out: Path, scenes_from: Path | None) -> Path:
    """Write a report, and return its main file. `scenes_from` is a workspace with the images."""
    page = out / _FILES[form]
    if form in _PLOTS:
        with all_or_none(out, ours=_unsealed_reports(out)) as draft:
            figures = _draw(analyses, draft, _PLOTS[form], scenes_from)
            write_output(draft / page.name, render(analyses, form, figures).encode())
    else:
        with all_or_none(out, ours=[page.name] if _holds_records(page, analyses) else []) as draft:
            write_text(draft / page.name, render(analyses, form))
    return page


def _draw(
    analyses: list[Analysis], folder: Path, suffix: str, scenes_from: Path | None
) -> list[Figures]:
    from repro.report.plots import draw_plots

    seen: Counter[str] = Counter()

    def draw(analysis: Analysis) -> Figures:
        name = re.sub(r"[^A-Za-z0-9]+", "-", analysis.table.title).strip("-") or "table"
        seen[name.lower()] += 1
        stem = folder / (name if seen[name.lower()] == 1 else f"{name}--{seen[name.lower()]}")
        figures = draw_plots(analysis, stem, suffix)
        if scenes_from:
            from repro.report.scenes import draw_scenes

            figures |= draw_scenes(scenes_from, analysis.table, stem)
        return figures

    return [
        {file: caption for analysis in section.analyses for file, caption in draw(analysis).items()}
        for section in sections(analyses)
    ]


def _unsealed_reports(out: Path) -> list[str]:
    """The files of release 0.1.0: a page is known by its first line, and names its pictures."""
    names = []
    for name, first_line in _FIRST_LINES.items():
        text = (out / name).read_text("utf-8-sig", "replace") if (out / name).is_file() else ""
        if text.startswith(first_line + "\n") and not has_seal(text.encode()):
            names += [name, *_PICTURE.findall(text)]
    return names


def _holds_records(path: Path, analyses: list[Analysis]) -> bool:
    """Whether a file holds our records, with no row or column added. It has no room for a seal."""
    our_keys = {key for record in records.records(analyses[:1]) for key in record}
    try:
        text = path.read_text("utf-8-sig")
        rows = json.loads(text) if path.suffix == ".json" else [*csv.DictReader(io.StringIO(text))]
        return bool(rows) and all(
            [*row][: len(_LEADING_KEYS)] == _LEADING_KEYS
            and row["baseline"]
            and {str(key).partition(".")[0] for key in row} <= our_keys
            for row in rows
        )
    except (OSError, ValueError, KeyError, TypeError, csv.Error):
        return False
