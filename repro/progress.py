"""Notices and progress bars. They go to standard error, which leaves standard output to results."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.control import Control
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.segment import ControlType

Item = TypeVar("Item")

# Markup is off, so that names which users typed stay text.
stderr_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_CLEAR_LINE = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))


def notice(text: str, style: str | None = None) -> None:
    """Tell the user something, unwrapped so that commands and paths can be copied."""
    # The parent process may have drawn a progress bar on this line.
    stderr_console.control(_CLEAR_LINE)
    stderr_console.print(text, style=style, soft_wrap=True)


@cache
def notice_once(text: str) -> None:
    """A warning that would otherwise be given at every look at the same file."""
    notice(text, "yellow")


def counted(number: int, noun: str) -> str:
    """As in "1 epoch" and "1,200 epochs"."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def duration(seconds: float) -> str:
    """A length of time, in the unit that suits it."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    if seconds < 2 * 86400:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 86400:.1f} days"


def progress_bars(*extra: ProgressColumn) -> Progress:
    """Progress bars with the time left. They vanish when done, and never show in a log file."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        *extra,
        console=stderr_console,
        transient=True,
        disable=not stderr_console.is_interactive,
        redirect_stdout=False,
        speed_estimate_period=3600,  # long enough to take in the pauses for validation
    )


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Iterate with a progress bar."""
    with progress_bars() as progress:
        yield from progress.track(items, total, description=description)
