"""Plots of why models fail: TIDE's breakdown, and the confusion matrix."""

from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repro.drawing.plots import WIDTH, legend
from repro.report.curves import series
from repro.report.table import Table
from repro.scoring.errors import CONFUSION_MIN_SCORE, ERROR_TYPES, Errors

ERRORS = "The AP50 that mending each type of error alone would add (TIDE), as the mean over seeds."
_HATCHES = ("", "////", "....", "\\\\\\\\", "xxxx")
_MAX_NUMBERED, _MAX_NAMED = 16, 100  # classes whose cells, and whose names, can be read
_INCHES_PER_CLASS = 0.11


def errors(table: Table, axes: Axes) -> None:
    rows, entries = [one for one in series(table) if one.row.errors], {}
    width = 0.8 / len(rows)
    for index, (row, label, style) in enumerate(rows):
        gains = [fmean(seed.gains[kind] for seed in row.errors) for kind in ERROR_TYPES]
        x = np.arange(len(gains)) - 0.4 + (index + 0.5) * width
        hatch = _HATCHES[index % len(_HATCHES)]
        entries[label] = axes.bar(
            x, gains, width, color=style["color"], hatch=hatch, edgecolor="white", linewidth=0
        )
    axes.set_xticks(range(len(ERROR_TYPES)), [kind.title() for kind in ERROR_TYPES])
    axes.grid(False, axis="x")
    axes.set(ylabel="AP50 lost (points)")
    legend(axes, entries)


def confusion_caption(subject: str) -> str:
    return (
        f"Confusion matrix of {subject}, at IoU 0.5 and a confidence threshold of "
        f"{CONFUSION_MIN_SCORE}, in percent of each row."
    )


def confusion(seeds: list[Errors], axes: Axes) -> None:
    """Of the seeds' summed counts."""
    counts, classes = np.sum([seed.confusion for seed in seeds], axis=0), seeds[0].classes
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=100)
    if len(classes) <= _MAX_NUMBERED:
        for true, predicted in np.argwhere(shares >= 0.5):
            share = shares[true, predicted]
            style = {"color": "white" if share > 55 else "black", "fontsize": 6}
            axes.text(predicted + 0.5, true + 0.5, f"{share:.0f}", style, ha="center", va="center")
    if len(classes) <= _MAX_NAMED:
        centres = np.arange(len(counts)) + 0.5
        axes.set_xticks(
            centres, [*classes, "missed"], rotation=45, rotation_mode="anchor", ha="right"
        )
        axes.set_yticks(centres, [*classes, "background"])
        axes.tick_params(labelsize=7)
    axes.set(xlabel="Predicted", ylabel="True", ylim=(len(counts), 0))
    axes.grid(False)
    axes.spines[:].set_visible(True)
    assert isinstance(axes.figure, Figure)
    side = max(WIDTH, 1.5 + _INCHES_PER_CLASS * min(len(classes), _MAX_NAMED))
    axes.figure.set_size_inches(side, side - 0.2)
