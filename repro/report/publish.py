"""A report as text, or as a folder with its plots."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from repro.data.source_guard import outside_sources
from repro.errors import InputError
from repro.files import write_text
from repro.outputs import all_or_none, has_seal, write_output
from repro.report import markdown, records
from repro.report.collect import Collector
from repro.report.markdown import Figures
from repro.report.sections import Section, sections
from repro.report.verdicts import Analysis

if TYPE_CHECKING:
    from repro.report.scenes import Scenes

Format = Literal["markdown", "latex", "csv", "json"]

SCENES_NEED_A_PAGE = "--scenes draws pictures, and needs --out with Markdown or LaTeX."
_FILES = {"markdown": "index.md", "latex": "report.tex", "csv": "report.csv", "json": "report.json"}
_PLOTS = {"markdown": ".png", "latex": ".pdf"}
_FIRST_LINES = {
    "index.md": "# Measured beside claimed",
    "report.tex": "% Written by `repro report`.",
}
_PICTURE = re.compile(r"(?:^!\[.*\]\(|\\includegraphics(?:\[.*\])?\{)([^)}]+)[)}]+$", re.MULTILINE)
_LEADING_KEYS = ["recipe", "row", "seeds"]


def render(analyses: list[Analysis], form: Format, figures: list[Figures] | None = None) -> str:
    """`figures` are those of each section."""
    parts = sections(analyses)
    figures = figures or [{} for _ in parts]
    if form == "latex":
        from repro.report import latex

        return latex.document(parts, figures, _stems(part.name for part in parts))
    if form == "markdown":
        return markdown.page(parts, figures)
    return records.as_csv(analyses) if form == "csv" else records.as_json(analyses)


def write_report(
    collector: Collector,
    analyses: list[Analysis],
    form: Format,
    out: Path,
    with_scenes: bool,
    scene_rows: list[str] | None,
    scene_images: list[str] | None,
) -> list[Path]:
    """Returns the page, and then the figures that it shows."""
    scenes = None
    if with_scenes or scene_rows or scene_images:
        from repro.report.scenes import Scenes

        if form not in _PLOTS:
            raise InputError(SCENES_NEED_A_PAGE)
        scenes = Scenes(collector.evaluator, scene_rows, scene_images)
        scenes.check([analysis.table for analysis in analyses])
    with outside_sources(collector.home, out):
        page = publish(analyses, form, out, scenes)
    return [page, *(out / name for name in _PICTURE.findall(page.read_text("utf-8")))]


def publish(
    analyses: list[Analysis], form: Format, out: Path, scenes: "Scenes | None" = None
) -> Path:
    """Write a report, and return its main file."""
    page = out / _FILES[form]
    if form in _PLOTS:
        with all_or_none(out, ours=_unsealed_reports(out)) as draft:
            figures = _draw(sections(analyses), draft, _PLOTS[form], scenes)
            write_output(draft / page.name, render(analyses, form, figures).encode())
            if form == "latex":
                _write_snippets(sections(analyses), figures, draft)
    else:
        with all_or_none(out, ours=[page.name] if _holds_records(page, analyses) else []) as draft:
            write_text(draft / page.name, render(analyses, form))
    return page


def _draw(
    parts: list[Section], folder: Path, suffix: str, scenes: "Scenes | None"
) -> list[Figures]:
    from repro.report.plots import draw_plots

    stems = iter(_stems(analysis.table.title for part in parts for analysis in part.analyses))

    def draw(analysis: Analysis) -> Figures:
        stem = folder / next(stems)
        plots = draw_plots(analysis, stem, suffix)
        return plots | scenes.draw(analysis.table, stem) if scenes else plots

    return [
        {file: caption for analysis in part.analyses for file, caption in draw(analysis).items()}
        for part in parts
    ]


def _write_snippets(parts: list[Section], figures: list[Figures], folder: Path) -> None:
    from repro.report import latex

    stems = _stems(part.name for part in parts)
    for part, captions, stem in zip(parts, figures, stems, strict=True):
        if part.paper_sheets:
            write_output(folder / f"{stem}-table.tex", latex.table_snippet(part, stem).encode())
        if captions:
            write_output(folder / f"{stem}-figures.tex", latex.figure_snippet(captions).encode())


def _stems(titles: Iterable[str]) -> list[str]:
    """For files and labels: plain, and distinct even where case is ignored."""
    seen: Counter[str] = Counter()
    stems = []
    for title in titles:
        name = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-") or "table"
        seen[name.lower()] += 1
        stems.append(name if seen[name.lower()] == 1 else f"{name}--{seen[name.lower()]}")
    return stems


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
