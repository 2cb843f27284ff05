"""Tables for a terminal."""

from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from repro.report import notes
from repro.report.layout import Column, Sheet
from repro.report.sheets import sheets
from repro.report.verdicts import Analysis

_PIPED_WIDTH = 140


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
    for analysis in analyses:
        table = analysis.table
        say()
        say(notes.heading(table), "bold")
        for warning in notes.warnings(table):
            say(warning, "yellow")
        say()
        for sheet in sheets(analysis):
            show(sheet)
        for note in notes.method(analysis):
            say(note, "dim")
        for title, items in notes.context(table) if in_full else ():
            say(f"{title}:", "dim bold")
            for item in items:
                say(f"- {item}", "dim")


def _laid_out(columns: list[Column]) -> RichTable:
    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for group, members in groupby(columns, key=lambda column: column.group):
        for index, column in enumerate(members):
            title = f"{group}\n{column.title}" if group and index == 0 else column.title
            # A figure or a name is never cut or wrapped. Prose is.
            prose = column.text and any(" " in cell for cell in column.cells)
            width = None if prose else max(map(len, [*title.split("\n"), *column.cells]))
            table.add_column(
                title, justify="left" if column.text else "right", min_width=width, overflow="fold"
            )
    for row in Sheet(columns).rows:
        table.add_row(*row)
    return table
