"""The style of every plot, chosen to suit colour-blind readers and greyscale print."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repro.files import atomic_file

# Okabe and Ito's palette. Each colour also has its own marker and dashes.
COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<", ">", "h")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "text.parse_math": False,  # names that users typed stay text
    "pdf.fonttype": 42,
}


def series_style(index: int) -> dict[str, Any]:
    """The colour, marker and dashes of the series with this index."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
    }


@contextmanager
def plot(path: Path, title: str, height: float = 3.4) -> Iterator[Axes]:
    """Axes that are saved when the block ends, as the same bytes each time."""
    with mpl.rc_context(_STYLE):
        figure = Figure((6.4, height), layout="constrained")
        figure.suptitle(title, x=0.01, ha="left", fontsize=9, wrap=True)
        axes = figure.add_subplot()
        axes.grid(True)
        yield axes
        metadata = {"CreationDate": None} if path.suffix == ".pdf" else {}
        with atomic_file(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=150, metadata=metadata)


def legend(axes: Axes, entries: dict[str, Any]) -> None:
    """Put the legend beside the axes, where it covers no data."""
    axes.legend(entries.values(), entries, loc="upper left", bbox_to_anchor=(1, 1), handlelength=3)
