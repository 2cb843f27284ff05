"""The style of every plot: a journal's column, for colour-blind readers and greyscale print."""

import io
import math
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
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 7,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "text.parse_math": False,  # names that users typed stay text
    "text.usetex": False,
    "pdf.fonttype": 42,
}
DPI = 300
# In inches. Names that are longer than their room widen the figure.
WIDTH, HEIGHT = 3.5, 2.3
_ROOM_ON_AXIS, _ROOM_IN_LEGEND = 1.6, 2.9
_LEGEND_LINE, _LEGEND_HANDLE, _LEGEND_CHARACTER = 0.15, 0.45, 0.055


def series_style(index: int) -> dict[str, Any]:
    """The colour, marker and dashes of the series with this index."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
    }


@contextmanager
def plot(path: Path, caption: str, height: float = HEIGHT) -> Iterator[Axes]:
    with panels(path, caption, 1, height) as (axes,):
        yield axes


@contextmanager
def panels(path: Path, caption: str, count: int, height: float) -> Iterator[list[Axes]]:
    """Axes, one under another, that are saved when the block ends, as the same bytes each time.

    A journal wants no title in the picture, so the caption goes in the file's metadata.
    """
    with mpl.rc_context(_STYLE):
        figure = Figure((WIDTH, height), layout="constrained")
        all_axes = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
        for axes in all_axes:
            axes.grid(True)
        yield all_axes
        _make_legible(figure, all_axes)
        form, content = path.suffix[1:].lower(), io.BytesIO()
        metadata = {"Title": caption} | ({"CreationDate": None} if form == "pdf" else {})
        figure.savefig(content, format=form, dpi=DPI, metadata=metadata)
    write_output(path, content.getvalue())


def legend(axes: Axes, entries: dict[str, Any]) -> None:
    """Put the legend under the figure, where it covers no data."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    entry_width = _LEGEND_HANDLE + _LEGEND_CHARACTER * max(map(cell_len, entries))
    columns = min(max(int(WIDTH // entry_width), 1), len(entries))
    # Named afterwards, since matplotlib 3.9 drops an entry whose name starts with an underscore.
    box = figure.legend(
        entries.values(),
        [""] * len(entries),
        loc="outside lower center",
        ncols=columns,
        handlelength=2.6,
        columnspacing=1,
    )
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set_text(name)
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE * math.ceil(len(entries) / columns))


def _make_legible(figure: Figure, all_axes: list[Axes]) -> None:
    """Spell out what no font has, give each text the fonts it needs, and make room for names."""
    in_legend = [text for box in figure.legends for text in box.get_texts()]
    on_x = [name for axes in all_axes for name in _names_on(axes.xaxis)]
    on_y = [name for axes in all_axes for name in _names_on(axes.yaxis)]
    labels = [axis.label for axes in all_axes for axis in (axes.xaxis, axes.yaxis)]
    for text in (*labels, *in_legend, *on_x, *on_y):
        text.set_text(legible(text.get_text()))
        fonts = dict.fromkeys([default_font(), *filter(None, map(font_for, text.get_text()))])
        if len(fonts) > 1:
            text.set_fontfamily(list(map(family_of, fonts)))
            # Until the plot is saved. Type 42 cannot hold OpenType outlines, as in Noto Sans CJK.
            mpl.rcParams["pdf.fonttype"] = 3
    excess = max(_inches(on_y) - _ROOM_ON_AXIS, _inches(in_legend) - _ROOM_IN_LEGEND, 0)
    figure.set_figwidth(figure.get_figwidth() + excess)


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
