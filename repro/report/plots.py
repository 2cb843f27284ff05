"""A table's plots. Names go on an axis or in a legend, so that no label can cover another."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from repro.arrays import Array
from repro.drawing.plots import COLOURS, legend, look, plot
from repro.report.markdown import Figures
from repro.report.table import Table, TableRow
from repro.report.verdicts import Analysis
from repro.scoring.protocols import DEFAULT_PROTOCOL

_INCHES_PER_NAME = 0.22
_UNJOINED: dict[str, Any] = {"linestyle": "none"}
_SPARSE: dict[str, Any] = {"markevery": 0.2, "markersize": 4, "linewidth": 1.2}


def draw_plots(analysis: Analysis, stem: Path, suffix: str) -> Figures:
    """Draw what the table has figures for, to files named `stem`-*."""
    table, figures = analysis.table, {}
    setting = "; ".join(["imported"] * table.imported + table.departures[:2])
    subject = f"{table.short_name} ({setting})" if setting else table.short_name

    def add(name: str, caption: str, draw: Callable[[Axes], None], names: float = 0) -> None:
        path = stem.with_name(f"{stem.name}-{name}{suffix}")
        with plot(path, f"{caption}\n{subject}", _height(names or len(table.measured))) as axes:
            draw(axes)
        figures[path.name] = caption

    if any(map(analysis.gain, analysis.others)):
        add("gains", f"AP50 gain over {table.baseline.name}", partial(_gains, analysis))
    if len(table.measured) > 1 and not table.imported:
        add("cost", "Accuracy against cost", partial(_cost, table))
    if len(classes := _class_names(table)) > 1:
        add("classes", "AP50 by class", partial(_classes, table), 1.5 * len(classes))
    if key := _swept_key(table):
        add("sweep", f"AP50 against {key}", partial(_sweep, table))
    if any(run.history() for run in table.runs):
        add("learning", "Learning, with the range over seeds", partial(_learning, table))
    if any(run.result for run in table.runs):
        add("precision", "Precision and recall at IoU 0.5", partial(_precision, table))
    return figures


def _height(names: float) -> float:
    return max(3.4, 1.2 + _INCHES_PER_NAME * names)


def draw_precision_curves(curves: dict[str, Array], subject: str, path: Path) -> None:
    """Of one set of detections, by class."""
    with plot(path, f"Precision and recall at IoU 0.5\n{subject}", _height(len(curves))) as axes:
        _draw_curves(
            axes, {name: (curves[name], look(n)) for n, name in enumerate(curves)}, "Precision"
        )


def _series(table: Table) -> list[tuple[TableRow, dict[str, Any]]]:
    """A row looks the same in every plot."""
    return [(line, look(index)) for index, line in enumerate(table.rows) if line.runs]


def _gains(analysis: Analysis, axes: Axes) -> None:
    gains = [(line, gain) for line in analysis.others if (gain := analysis.gain(line))]
    entries: dict[str, object] = {}
    axes.axvline(0, color="black", linewidth=0.8)
    for place, (line, gain) in enumerate(gains):
        label = "measured, with\n95% interval" if gain.interval else "measured,\none seed"
        colour = COLOURS[1] if gain.interval else COLOURS[6]
        entries[label] = axes.errorbar(
            gain.estimate, place, xerr=gain.margin, fmt="o", color=colour, capsize=3
        )
        if (claimed := analysis.claimed_gain(line)) is not None:
            (entries["claimed"],) = axes.plot(
                claimed, place, "D", color=COLOURS[2], fillstyle="none", markersize=8
            )
    axes.set_yticks(range(len(gains)), [line.name for line, _ in gains])
    axes.set(xlabel="Points of AP50", ylim=(len(gains) - 0.5, -0.5))
    legend(axes, entries)


def _cost(table: Table, axes: Axes) -> None:
    entries = {}
    for line, style in _series(table):
        x, y = line.mean("gflops") or 0, line.mean("ap50") or 0
        entries[line.name] = axes.errorbar(
            x, y, line.spread("ap50"), capsize=2, **style | _UNJOINED
        )
    axes.set(xlabel="GFLOPs", ylabel="AP50 (mean and standard deviation)")
    legend(axes, entries)


def _class_names(table: Table) -> list[str]:
    return list(dict.fromkeys(name for run in table.runs for name in run.class_ap50))


def _classes(table: Table, axes: Axes) -> None:
    names, series, entries = _class_names(table), _series(table), {}
    for place, (line, style) in enumerate(series):
        rows = np.arange(len(names)) + 0.7 * ((place + 0.5) / len(series) - 0.5)
        means = [np.mean(line.of_class(name) or np.nan) for name in names]
        (entries[line.name],) = axes.plot(means, rows, markersize=5, **style | _UNJOINED)
    axes.set_yticks(range(len(names)), names)
    axes.grid(False, axis="y")
    for row in range(0, len(names), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    axes.set(xlabel="AP50", ylim=(len(names) - 0.5, -0.5))
    legend(axes, entries)


def _learning(table: Table, axes: Axes) -> None:
    entries = {}
    for line, style in _series(table):
        if not (longest := max(len(run.history()) for run in line.runs)):
            continue
        ap50 = np.full((len(line.runs), longest), np.nan)  # seeds can stop at different epochs
        for own, run in zip(ap50, line.runs, strict=True):
            own[: len(run.history())] = [epoch.ap50 for epoch in run.history()]
        epochs = np.arange(1, longest + 1)
        band = np.nanmin(ap50, axis=0), np.nanmax(ap50, axis=0)
        axes.fill_between(epochs, *band, color=style["color"], alpha=0.12, linewidth=0)
        (entries[line.name],) = axes.plot(epochs, np.nanmean(ap50, axis=0), **style | _SPARSE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Epoch", ylabel=f"AP50 ({'as logged' if table.imported else DEFAULT_PROTOCOL})")
    legend(axes, entries)


def _swept_key(table: Table) -> str | None:
    """The one number in which the measured rows differ, if that is all that they differ in."""
    designs = [line.design for line in table.measured]
    if len(designs) < 3 or table.imported:
        return None
    keys = [key for key in designs[0] if any(one[key] != designs[0][key] for one in designs)]
    numeric = len(keys) == 1 and all(type(one[keys[0]]) in (int, float) for one in designs)
    return keys[0] if numeric else None


def _sweep(table: Table, axes: Axes) -> None:
    key = _swept_key(table) or ""
    lines = sorted(table.measured, key=lambda line: line.design[key])
    values = [line.design[key] for line in lines]
    (mean,) = axes.plot(values, [line.mean("ap50") or 0 for line in lines], "s-", color=COLOURS[1])
    points = [(line.design[key], run.figures["ap50"]) for line in lines for run in line.runs]
    (seeds,) = axes.plot(*zip(*points, strict=True), ".", color=COLOURS[7])
    axes.set(xlabel=key, ylabel="AP50")
    legend(axes, {"mean": mean, "each seed": seeds})


def _precision(table: Table, axes: Axes) -> None:
    curves = {}
    for line, style in _series(table):
        seeds = [
            run.result.curves[table.checkpoint][table.protocol] for run in line.runs if run.result
        ]
        curves[line.name] = np.mean(seeds, axis=0), style
    _draw_curves(axes, curves, f"Precision ({table.protocol})")


def _draw_curves(axes: Axes, curves: dict[str, tuple[Array, dict[str, Any]]], label: str) -> None:
    entries = {}
    for name, (curve, style) in curves.items():
        (entries[name],) = axes.plot(np.linspace(0, 100, len(curve)), curve, **style | _SPARSE)
    axes.set(xlabel="Recall", ylabel=label, xlim=(0, 100), ylim=(0, 102))
    legend(axes, entries)
