"""Tables for a terminal."""

from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from repro.report.layout import Column, Sheet
from repro.report.sections import sections
from repro.report.verdicts import Analysis

_PIPED_WIDTH = 140
_LONGEST_NAME = 32  # a longer one, such as a path, folds before it pushes the figures out of sight


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    return console


def say(text: str = "", style: str | None = None) -> None:
    """Print a paragraph to standard output."""
    console = _console()
    console.print(text, style=style, soft_wrap=not console.is_terminal)


def show(sheet: Sheet) -> None:
    """Print a sheet, without its minor columns if the terminal is too narrow for them."""
    if not sheet.columns:
        return
    console = _console()
    table = _laid_out(sheet.columns)
    if console.measure(table, options=console.options.update_width(1000)).maximum > console.width:
        table = _laid_out([column for column in sheet.columns if not column.minor])
    console.print(table)
    console.print()


def show_report(analyses: list[Analysis], in_full: bool) -> None:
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


def _laid_out(columns: list[Column]) -> RichTable:
    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for group, members in groupby(columns, key=lambda column: column.group):
        for index, column in enumerate(members):
            title = f"{group}\n{column.title}" if group and index == 0 else column.title
            # A figure or a name is never cut or wrapped. Prose is.
            width = max(map(len, "\n".join([title, *column.cells]).split("\n")))
            wraps = column.text and (width > _LONGEST_NAME or " " in "".join(column.cells))
            table.add_column(
                title,
                justify="left" if column.text else "right",
                min_width=None if wraps else width,
                no_wrap=not wraps,
                overflow="fold",
            )
    for row in Sheet(columns).rows:
        table.add_row(*row)
    return table
