"""Tables for a terminal."""

import os
from itertools import groupby

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable

from repro.report.layout import Column, Sheet
from repro.report.sections import sections
from repro.report.verdicts import Analysis

_PIPED_WIDTH = 140
_LONGEST_NAME = 32  # a longer one, such as a path, folds before it pushes the figures out of sight
_NARROWEST_PROSE = 16
_GAP = 2  # between columns


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not _has_a_width(console):
        console.width = _PIPED_WIDTH
    return console


def _has_a_width(console: Console) -> bool:
    return console.is_terminal or "COLUMNS" in os.environ


def say(text: str = "", style: str | None = None) -> None:
    """Print a paragraph to standard output."""
    console = _console()
    console.print(text, style=style, soft_wrap=not _has_a_width(console))


def clear() -> None:
    """Start a terminal's screen afresh. In a log, this only leaves a line."""
    _console().clear()
    say()


def show(sheet: Sheet) -> None:
    """Print a sheet. One that is too wide loses its minor columns, and then goes in parts."""
    if not sheet.columns:
        return
    console, columns = _console(), sheet.columns
    if _narrowest(columns) > console.width:
        columns = [column for column in columns if not column.minor]
    for part in _in_parts(columns, console.width):
        console.print(_laid_out(part, console.width))
        console.print()


def show_report(analyses: list[Analysis], named: bool) -> None:
    """Tables that were `named` are given in full. Otherwise those that were not run are listed."""
    if named or not any(analysis.table.has_work for analysis in analyses):
        show_tables(analyses, in_full=named)
        return
    unrun = [section for section in sections(analyses) if not section.has_work]
    left_out = [analysis for section in unrun for analysis in section.analyses]
    show_tables([analysis for analysis in analyses if analysis not in left_out])
    if unrun:
        names = ", ".join(section.name for section in unrun)
        say(f"\nNot run: {names}. `repro report NAME` shows a table's claims.", "dim")


def show_tables(analyses: list[Analysis], in_full: bool = False) -> None:
    """Print tables with their method and, `in_full`, their assumptions."""
    for section in sections(analyses):
        say()
        say(section.heading, "bold")
        for warning in section.warnings:
            say(warning, "yellow")
        say()
        for sheet in section.sheets:
            show(sheet)
        for note in section.method:
            say(note, "dim")
        for title, items in section.context if in_full else ():
            say(f"{title}:", "dim bold")
            for item in items:
                say(f"- {item}", "dim")


def _in_parts(columns: list[Column], width: int) -> list[list[Column]]:
    """Each starts with the first column. A group of columns stays together, if it can."""
    names, *others = columns
    units: list[list[Column]] = []
    for group, members in groupby(others, key=lambda column: column.group):
        together = list(members)
        fits = group and _narrowest([names, *together]) <= width
        units += [together] if fits else [[column] for column in together]
    parts = [[names]]
    for unit in units:
        if parts[-1][1:] and _narrowest(parts[-1] + unit) > width:
            parts.append([names])
        parts[-1] += unit
    return parts


def _titles(columns: list[Column]) -> list[str]:
    """A group's heading stands over its first column."""
    return [
        f"{group}\n{column.title}" if group and index == 0 else column.title
        for group, members in groupby(columns, key=lambda column: column.group)
        for index, column in enumerate(members)
    ]


def _widths(columns: list[Column]) -> list[tuple[int, int]]:
    """The least and the most that each takes. A figure or a name is never wrapped. Prose is."""
    widths = []
    for column, title in zip(columns, _titles(columns), strict=True):
        text = "\n".join([title, *column.cells])
        most = max(map(cell_len, text.split("\n")))
        wraps = column.text and (most > _LONGEST_NAME or " " in "".join(column.cells))
        longest_word = min(max(map(cell_len, text.split()), default=0), _LONGEST_NAME)
        widths.append((min(max(longest_word, _NARROWEST_PROSE), most) if wraps else most, most))
    return widths


def _narrowest(columns: list[Column]) -> int:
    return sum(least for least, _ in _widths(columns)) + _GAP * (len(columns) - 1)


def _laid_out(columns: list[Column], width: int) -> RichTable:
    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    widths, spare = _widths(columns), max(width - _narrowest(columns), 0)
    wanted = sum(most - least for least, most in widths)
    for column, title, (least, most) in zip(columns, _titles(columns), widths, strict=True):
        table.add_column(
            title,
            justify="left" if column.text else "right",
            width=most if wanted <= spare else least + (most - least) * spare // wanted,
            overflow="fold",
        )
    for row in Sheet(columns).rows:
        table.add_row(*row)
    return table
