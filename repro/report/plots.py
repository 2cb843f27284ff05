"""A table's plots, with their captions. Names go on an axis or in a legend, and cover nothing."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from repro.drawing.plots import COLOURS, HEIGHT, legend, panels, plot, series_style
from repro.recipes.metrics import metric_of
from repro.report import captions, curves, error_plots, method
from repro.report.curves import UNJOINED, series
from repro.report.gain_columns import NOT_AT_LAST
from repro.report.gains import Gains
from repro.report.markdown import Figures
from repro.report.sweeps import Sweep, sweeps
from repro.report.table import Table
from repro.report.verdicts import Analysis

_INCHES_PER_NAME = 0.18
_LOG_SCALE_FROM = 20  # the largest swept value over the smallest
_MAX_TICKS = 8


def draw_plots(analysis: Analysis, stem: Path, suffix: str) -> Figures:
    """Draw what the table has figures for, to files named `stem`-*."""
    table, gains, figures = analysis.table, analysis.shown, {}
    title = metric_of(gains.metric).title

    def path_and_caption(name: str, says: list[str]) -> tuple[Path, str]:
        path = stem.with_name(f"{stem.name}-{name}{suffix}")
        figures[path.name] = " ".join(says)
        return path, figures[path.name]

    def add(
        name: str, says: list[str], draw: Callable[[Axes], None], height: float = HEIGHT
    ) -> None:
        with plot(*path_and_caption(name, says), height) as axes:
            draw(axes)

    setting, caveats = captions.setting(table), captions.caveats(table)
    if measured := gains.measured():
        says = [f"{title} gain over {gains.against}.", *captions.gain_marks(gains, ""), *setting]
        add("gains", says, partial(_gains, gains), _height(len(measured), least=1.1))
    has_bars = any(row.spread(gains.metric) for row in table.rows)
    bars = ["Bars are the standard deviation over seeds."] if has_bars else []
    for cost in _costs(table):
        says = [f"{title} against {metric_of(cost).title}.", *bars, *setting]
        says += method.latency(table) if cost == "latency" else method.costs(table)
        add("cost" if cost.startswith("gflops") else cost, says, partial(_cost, table, cost))
    if len(table.classes) > 1:
        height = _height(len(table.classes) * max(len(table.measured) / 5, 1))
        add("classes", ["AP50 by class.", *setting], partial(_classes, table), height)
    for number, sweep in enumerate(sweeps(table), 1):
        name = "sweep" if number == 1 else f"sweep-{number}"
        add(name, [f"{title} against {sweep.key}.", *setting], partial(_sweep, table, sweep))
    if any(run.history() for run in table.runs) or any(row.unfinished for row in table.rows):
        add("learning", [curves.learning_caption(table), *caveats], partial(curves.learning, table))
    if terms := curves.loss_terms(table):
        path, caption = path_and_caption("losses", [curves.LOSSES, *caveats])
        with panels(path, caption, len(terms), 0.4 + len(terms)) as axes:
            curves.losses(table, dict(zip(terms, axes, strict=True)))
    if any(row.evaluations for row in table.rows):
        says = [curves.precision_caption(table.protocol), *setting]
        add("precision", says, partial(curves.precision, table))
    if table.with_errors and any(row.errors for row in table.rows):
        add("errors", [error_plots.ERRORS, *setting], partial(error_plots.errors, table))
        for number, row in enumerate(table.rows, 1):
            if row.errors:
                says = [error_plots.confusion_caption(row.label), *captions.setting(table, [row])]
                add(f"confusion-{number}", says, partial(error_plots.confusion, row.errors))
    return figures


def _height(names: float, least: float = HEIGHT) -> float:
    return max(least, 0.5 + _INCHES_PER_NAME * names)


def _gains(gains: Gains, axes: Axes) -> None:
    entries: dict[str, object] = {}
    names = []
    axes.axvline(0, color="black", linewidth=0.8)
    for index, ((row, reference), gain) in enumerate(gains.measured()):
        flaw = gains.flaw(row, reference)
        label = "measured, with 95% interval" if gain.interval else "measured, one seed"
        style: dict[str, Any] = {"fmt": "o", "color": COLOURS[1] if gain.interval else COLOURS[6]}
        if flaw:
            label, style = "not comparable", {"fmt": "x", "color": COLOURS[7]}
        entries[label] = axes.errorbar(gain.estimate, index, xerr=gain.margin, capsize=2, **style)
        if not gains.table.smoke and (claimed := gains.claimed_gain(row)) is not None:
            (entries["claimed"],) = axes.plot(
                claimed, index, "D", color=COLOURS[2], fillstyle="none", markersize=6
            )
        mark = NOT_AT_LAST if gains.fails_at_last_epoch(row, reference) else ""
        names.append(f"{row.name} ({flaw})" if flaw else row.label + mark)
    axes.set_yticks(range(len(names)), names)
    title = metric_of(gains.metric).title
    axes.set(xlabel=f"{title} gain (points)", ylim=(len(names) - 0.5, -0.5))
    legend(axes, entries)


def _costs(table: Table) -> list[str]:
    """What accuracy is plotted against: GFLOPs, and latency if it was timed."""
    gflops = "gflops_fused" if "gflops_fused" in table.columns else "gflops"
    return [
        cost
        for cost in (gflops, "latency")
        if sum(bool(row.mean(cost) and row.by_seed(table.view.metric)) for row in table.rows) > 1
    ]


def _cost(table: Table, cost: str, axes: Axes) -> None:
    metric, entries = table.view.metric, {}
    for row, label, style in series(table):
        if (x := row.mean(cost)) and (y := row.mean(metric)) is not None:
            entries[label] = axes.errorbar(x, y, row.spread(metric), capsize=2, **style | UNJOINED)
    axes.set(xlabel=metric_of(cost).title, ylabel=f"{metric_of(metric).title} (%)")
    legend(axes, entries)


def _classes(table: Table, axes: Axes) -> None:
    names, entries = table.classes, {}
    scored = [one for one in series(table) if one.row.evaluations]
    for index, (row, label, style) in enumerate(scored):
        heights = np.arange(len(names)) + 0.7 * ((index + 0.5) / len(scored) - 0.5)
        means = np.array([row.mean(f"ap50:{name}") for name in names], float)
        (entries[label],) = axes.plot(means, heights, **style | UNJOINED)
    axes.set_yticks(range(len(names)), names)
    axes.grid(False, axis="y")
    for band in range(0, len(names), 2):
        axes.axhspan(band - 0.5, band + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    axes.set(xlabel="AP50 (%)", ylim=(len(names) - 0.5, -0.5))
    legend(axes, entries)


def _sweep(table: Table, sweep: Sweep, axes: Axes) -> None:
    key, metric, entries = sweep.key, table.view.metric, {}
    for index, rows in enumerate(sweep.series):
        style, means = series_style(index + 1), [row.mean(metric) or 0 for row in rows]
        label = f"{rows[0].name} to {rows[-1].name}" if sweep.series[1:] else "mean"
        (entries[label],) = axes.plot([row.design[key] for row in rows], means, **style)
        points = [
            (row.design[key], value) for row in rows for value in row.by_seed(metric).values()
        ]
        (dots,) = axes.plot(*zip(*points, strict=True), ".", color=style["color"], alpha=0.5)
    entries["each seed"] = dots
    swept, baseline = [row for rows in sweep.series for row in rows], table.baseline
    if (level := baseline.mean(metric)) is not None and baseline not in swept:
        entries[baseline.label] = axes.axhline(level, color="black", linewidth=0.8, linestyle="--")
    values = sorted({row.design[key] for row in swept})
    if 0 < min(values) <= max(values) / _LOG_SCALE_FROM:
        axes.set_xscale("log")
        ticks = values[:: math.ceil(len(values) / _MAX_TICKS)]
        axes.set_xticks(ticks, [f"{value:g}" for value in ticks])
        axes.minorticks_off()
    axes.set(xlabel=key, ylabel=f"{metric_of(metric).title} (%)")
    legend(axes, entries)
