"""A report as text, or as a folder with its plots."""

import re
from collections import Counter
from pathlib import Path
from typing import Literal

from repro.errors import InputError
from repro.files import write_text
from repro.report import markdown, records
from repro.report.markdown import Figures
from repro.report.verdicts import Analysis

Format = Literal["markdown", "latex", "csv", "json"]

_FILES = {"markdown": "index.md", "latex": "report.tex", "csv": "report.csv", "json": "report.json"}
_PLOTS = {"markdown": ".png", "latex": ".pdf"}


def render(analyses: list[Analysis], form: Format, figures: list[Figures] | None = None) -> str:
    figures = figures or [{} for _ in analyses]
    if form == "latex":
        from repro.report import latex

        return latex.document(analyses, figures)
    if form == "markdown":
        return markdown.page(analyses, figures)
    return records.as_csv(analyses) if form == "csv" else records.as_json(analyses)


def publish(analyses: list[Analysis], form: Format, out: Path, scenes_from: Path | None) -> Path:
    """Write a report, and return its main file. `scenes_from` is a workspace with the images."""
    page = out / _FILES[form]
    # Its first line tells an earlier report, which may be replaced, from a file of the user's.
    if form in _PLOTS and page.exists():
        ours = render([], form).splitlines()[0].encode()
        if not page.read_bytes().startswith(ours):
            raise InputError(f"{page} exists, and is not a report of ours. Name another folder.")
    figures: list[Figures] = []
    seen: Counter[str] = Counter()
    for analysis in analyses if form in _PLOTS else ():
        from repro.report.plots import draw_plots

        name = re.sub(r"[^A-Za-z0-9]+", "-", analysis.table.short_name).strip("-") or "table"
        seen[name.lower()] += 1
        stem = out / (name if seen[name.lower()] == 1 else f"{name}--{seen[name.lower()]}")
        figures.append(draw_plots(analysis, stem, _PLOTS[form]))
        if scenes_from:
            from repro.report.scenes import draw_scenes

            figures[-1] |= draw_scenes(scenes_from, analysis.table, stem)
    write_text(page, render(analyses, form, figures))
    return page
