"""The style of every plot, chosen to suit colour-blind readers and greyscale print."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator
from rich.cells import cell_len

from repro.drawing.fonts import default_font, family_of, font_for, legible
from repro.outputs import write_output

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
    "text.usetex": False,
    "pdf.fonttype": 42,
}
_WIDTH = 6.4  # inches
_ROOM_FOR_NAMES = 3.2  # of that width. Longer names widen the figure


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
        figure = Figure((_WIDTH, height), layout="constrained")
        # Wrapping measures text as mathtext whatever `parse_math` says, unless each $ is escaped.
        title = title.replace("$", r"\$")
        figure.suptitle(title, x=0.01, ha="left", fontsize=9, wrap=True, parse_math=True)
        axes = figure.add_subplot()
        axes.grid(True)
        yield axes
        _make_legible(figure, axes)
        form, content = path.suffix[1:].lower(), io.BytesIO()
        metadata = {"CreationDate": None} if form == "pdf" else {}
        figure.savefig(content, format=form, dpi=150, metadata=metadata)
    write_output(path, content.getvalue())


def legend(axes: Axes, entries: dict[str, Any]) -> None:
    """Put the legend beside the axes, where it covers no data."""
    # Named afterwards, since matplotlib 3.9 drops an entry whose name starts with an underscore.
    blanks = [""] * len(entries)
    box = axes.legend(
        entries.values(), blanks, loc="upper left", bbox_to_anchor=(1, 1), handlelength=3
    )
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set_text(name)


def _make_legible(figure: Figure, axes: Axes) -> None:
    """Spell out what no font has, give each text the fonts it needs, and make room for names."""
    box = axes.get_legend()
    in_legend = box.get_texts() if box else []
    on_x, on_y = _names_on(axes.xaxis), _names_on(axes.yaxis)
    for text in (*figure.texts, axes.xaxis.label, axes.yaxis.label, *in_legend, *on_x, *on_y):
        text.set_text(legible(text.get_text()))
        fonts = dict.fromkeys([default_font(), *filter(None, map(font_for, text.get_text()))])
        if len(fonts) > 1:
            text.set_fontfamily(list(map(family_of, fonts)))
            # Until the plot is saved. Type 42 cannot hold OpenType outlines, as in Noto Sans CJK.
            mpl.rcParams["pdf.fonttype"] = 3
    figure.set_figwidth(_WIDTH + max(_inches(on_y) + _inches(in_legend) - _ROOM_FOR_NAMES, 0))


def _names_on(axis: Axis) -> list[Text]:
    """Its labels, if they were given. It sets them anew when drawn, so they are spelt out here."""
    if not isinstance(axis.get_major_locator(), FixedLocator):
        return []
    return axis.set_ticklabels([legible(label.get_text()) for label in axis.get_ticklabels()])


def _inches(texts: list[Text]) -> float:
    """The width of their longest line."""
    lines = [
        (line, text.get_fontproperties()) for text in texts for line in text.get_text().split("\n")
    ]
    if not lines:
        return 0
    line, font = max(lines, key=lambda pair: cell_len(pair[0]))
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] / 72
