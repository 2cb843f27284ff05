"""A table's plots. Names go on an axis or in a legend, so that no label can cover another."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from repro.arrays import Array
from repro.drawing.plots import COLOURS, legend, plot, series_style
from repro.report.markdown import Figures
from repro.report.sweeps import Sweep, sweeps
from repro.report.table import Table, TableRow
from repro.report.verdicts import Analysis
from repro.scoring.protocols import DEFAULT_PROTOCOL

_INCHES_PER_NAME = 0.22
_LOG_SCALE_FROM = 20  # the largest swept value over the smallest
_MAX_TICKS = 8
_UNJOINED: dict[str, Any] = {"linestyle": "none"}
_SPARSE: dict[str, Any] = {"markevery": 0.2, "markersize": 4, "linewidth": 1.2}


def draw_plots(analysis: Analysis, stem: Path, suffix: str) -> Figures:
    """Draw what the table has figures for, to files named `stem`-*."""
    table, figures = analysis.table, {}
    setting = "imported" if table.imported else "; ".join(table.departures[:2])
    if table.stale:
        setting = "; ".join(filter(None, ("stale data", setting)))
    subject = f"{table.title} ({setting})" if setting else table.title

    def add(name: str, caption: str, draw: Callable[[Axes], None], names: float = 0) -> None:
        path = stem.with_name(f"{stem.name}-{name}{suffix}")
        with plot(path, f"{caption}\n{subject}", _height(names or len(table.measured))) as axes:
            draw(axes)
        figures[path.name] = caption

    if any(map(analysis.gain, analysis.others)):
        add("gains", f"AP50 gain over {table.baseline.label}", partial(_gains, analysis))
    if len(table.measured) > 1 and not table.imported:
        add("cost", "Accuracy against cost", partial(_cost, table))
    if len(classes := _class_names(table)) > 1:
        add("classes", "AP50 by class", partial(_classes, table), 1.5 * len(classes))
    for number, sweep in enumerate(sweeps(table), 1):
        name = "sweep" if number == 1 else f"sweep-{number}"
        add(name, f"AP50 against {sweep.key}", partial(_sweep, table, sweep), len(sweep.series))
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
            axes,
            {name: (curves[name], series_style(index)) for index, name in enumerate(curves)},
            "Precision",
        )


def _series(table: Table) -> list[tuple[TableRow, dict[str, Any]]]:
    """A row looks the same in every plot."""
    return [(row, series_style(index)) for index, row in enumerate(table.rows) if row.runs]


def _gains(analysis: Analysis, axes: Axes) -> None:
    gains = [(row, gain) for row in analysis.others if (gain := analysis.gain(row))]
    entries: dict[str, object] = {}
    axes.axvline(0, color="black", linewidth=0.8)
    for index, (row, gain) in enumerate(gains):
        label = "measured, with\n95% interval" if gain.interval else "measured,\none seed"
        colour = COLOURS[1] if gain.interval else COLOURS[6]
        entries[label] = axes.errorbar(
            gain.estimate, index, xerr=gain.margin, fmt="o", color=colour, capsize=3
        )
        if (claimed := analysis.claimed_gain(row)) is not None:
            (entries["claimed"],) = axes.plot(
                claimed, index, "D", color=COLOURS[2], fillstyle="none", markersize=8
            )
    axes.set_yticks(range(len(gains)), [row.label for row, _ in gains])
    axes.set(xlabel="Points of AP50", ylim=(len(gains) - 0.5, -0.5))
    legend(axes, entries)


def _cost(table: Table, axes: Axes) -> None:
    entries = {}
    for row, style in _series(table):
        x, y = row.mean("gflops") or np.nan, row.mean("ap50") or 0
        entries[row.label] = axes.errorbar(x, y, row.spread("ap50"), capsize=2, **style | _UNJOINED)
    axes.set(xlabel="GFLOPs", ylabel="AP50 (mean and standard deviation)")
    legend(axes, entries)


def _class_names(table: Table) -> list[str]:
    return list(dict.fromkeys(name for run in table.runs for name in run.class_ap50))


def _classes(table: Table, axes: Axes) -> None:
    names, series, entries = _class_names(table), _series(table), {}
    for index, (row, style) in enumerate(series):
        heights = np.arange(len(names)) + 0.7 * ((index + 0.5) / len(series) - 0.5)
        means = [np.mean(row.of_class(name) or np.nan) for name in names]
        (entries[row.label],) = axes.plot(means, heights, markersize=5, **style | _UNJOINED)
    axes.set_yticks(range(len(names)), names)
    axes.grid(False, axis="y")
    for band in range(0, len(names), 2):
        axes.axhspan(band - 0.5, band + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    axes.set(xlabel="AP50", ylim=(len(names) - 0.5, -0.5))
    legend(axes, entries)


def _learning(table: Table, axes: Axes) -> None:
    entries = {}
    for row, style in _series(table):
        if not (longest := max(len(run.history()) for run in row.runs)):
            continue
        ap50 = np.full((len(row.runs), longest), np.nan)  # seeds can stop at different epochs
        for by_epoch, run in zip(ap50, row.runs, strict=True):
            by_epoch[: len(run.history())] = [epoch.ap50 for epoch in run.history()]
        epochs = np.arange(1, longest + 1)
        band = np.nanmin(ap50, axis=0), np.nanmax(ap50, axis=0)
        axes.fill_between(epochs, *band, color=style["color"], alpha=0.12, linewidth=0)
        (entries[row.label],) = axes.plot(epochs, np.nanmean(ap50, axis=0), **style | _SPARSE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Epoch", ylabel=f"AP50 ({'as logged' if table.imported else DEFAULT_PROTOCOL})")
    legend(axes, entries)


def _sweep(table: Table, sweep: Sweep, axes: Axes) -> None:
    key, entries = sweep.key, {}
    for index, rows in enumerate(sweep.series):
        style, means = series_style(index + 1), [row.mean("ap50") or 0 for row in rows]
        label = f"{rows[0].name} to {rows[-1].name}" if sweep.series[1:] else "mean"
        (entries[label],) = axes.plot([row.design[key] for row in rows], means, **style)
        points = [(row.design[key], run.figures["ap50"]) for row in rows for run in row.runs]
        (dots,) = axes.plot(*zip(*points, strict=True), ".", color=style["color"], alpha=0.5)
    entries["each seed"] = dots
    swept, baseline = [row for rows in sweep.series for row in rows], table.baseline
    if (level := baseline.mean("ap50")) is not None and baseline not in swept:
        entries[baseline.label] = axes.axhline(level, color="black", linewidth=0.8, linestyle="--")
    values = sorted({row.design[key] for row in swept})
    if 0 < min(values) <= max(values) / _LOG_SCALE_FROM:
        axes.set_xscale("log")
        ticks = values[:: math.ceil(len(values) / _MAX_TICKS)]
        axes.set_xticks(ticks, [f"{value:g}" for value in ticks])
        axes.minorticks_off()
    axes.set(xlabel=key, ylabel="AP50")
    legend(axes, entries)


def _precision(table: Table, axes: Axes) -> None:
    curves = {}
    for row, style in _series(table):
        seeds = [
            run.result.curves[table.checkpoint][table.protocol] for run in row.runs if run.result
        ]
        curves[row.label] = np.mean(seeds, axis=0), style
    _draw_curves(axes, curves, f"Precision ({table.protocol})")


def _draw_curves(axes: Axes, curves: dict[str, tuple[Array, dict[str, Any]]], label: str) -> None:
    entries = {}
    for name, (curve, style) in curves.items():
        (entries[name],) = axes.plot(np.linspace(0, 100, len(curve)), curve, **style | _SPARSE)
    axes.set(xlabel="Recall", ylabel=label, xlim=(0, 100), ylim=(0, 102))
    legend(axes, entries)
