"""Plots of curves: accuracy and losses over the epochs, and precision against recall."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from repro.arrays import Array
from repro.drawing.plots import legend, series_style
from repro.recipes.metrics import METRICS
from repro.report.confounds import confounds
from repro.report.table import Table, TableRow
from repro.results.history import Epoch
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS

LOSSES = (
    "Training losses, as the mean and range over seeds. Rows with other loss functions or "
    "assigners are not comparable."
)
UNJOINED: dict[str, Any] = {"linestyle": "none"}
_UNMARKED: dict[str, Any] = {"marker": ""}  # an interpolated curve has no points to mark
_FAINT: dict[str, Any] = {"alpha": 0.55, "fillstyle": "none"}
_LOSS_TITLES = {"dfl": "DFL", "l1": "L1"}


class Series(NamedTuple):
    row: TableRow
    label: str
    style: dict[str, Any]


def series(table: Table) -> list[Series]:
    """A row looks the same in every plot."""

    def label(row: TableRow) -> str:
        reference = table.reference(row, table.view)
        flags = ["stale"] if table.stale else []
        if reference and reference.runs and confounds(table, row, reference):
            flags.append("confounded")
        return f"{row.label} ({', '.join(flags)})" if flags else row.label

    rows = enumerate(table.rows)
    return [Series(row, label(row), series_style(index)) for index, row in rows if row.runs]


def learning_caption(table: Table) -> str:
    scorer = "as logged" if table.imported else f"under {DEFAULT_PROTOCOL}"
    title = METRICS[_logged_metric(table)].title
    return f"{title} on the validation split after each epoch, {scorer}: mean and range over seeds."


def learning(table: Table, axes: Axes) -> None:
    metric = _logged_metric(table)
    entries = _over_epochs(table, axes, lambda epoch: getattr(epoch, metric))
    axes.set(xlabel="Epoch", ylabel=f"{METRICS[metric].title} (%)")
    legend(axes, entries)


def loss_terms(table: Table) -> list[str]:
    histories = (history for _, _, of_row in _histories(table) for history in of_row)
    epochs = (epoch for history in histories for epoch in history[:1])
    return list(dict.fromkeys(term for epoch in epochs for term in epoch.losses))


def losses(table: Table, axes_by_term: dict[str, Axes]) -> None:
    entries: dict[str, Any] = {}
    for term, axes in axes_by_term.items():
        entries |= _over_epochs(table, axes, partial(_loss, term))
        axes.set(ylabel=_LOSS_TITLES.get(term, term.replace("_", " ").capitalize()))
    axes.set(xlabel="Epoch")
    axes.figure.align_ylabels()
    legend(axes, entries)


def precision_caption(protocol: str, mean: bool = True) -> str:
    subject = "the mean over classes and seeds" if mean else "by class"
    says = f"Precision against recall at IoU 0.5, {subject}. The legend gives AP50."
    if PROTOCOLS[protocol].ap_method == "ramp":
        says += (
            f" A curve ends at the highest recall reached, though {protocol} extends each class's "
            "in a straight line to full recall."
        )
    return says


def precision(table: Table, axes: Axes) -> None:
    curves = []
    for row, label, style in series(table):
        if row.evaluations:
            curve, reached = (
                np.mean([evaluated.curves[protocol] for evaluated in row.evaluations], axis=0)
                for protocol in (table.protocol, reach_protocol(table.protocol))
            )
            curves.append(Curve(label, row.mean("ap50") or 0, curve, reached > 0, style))
    precision_recall(curves, axes)


def reach_protocol(protocol: str) -> str:
    """One whose curve is above 0 only at recalls that were reached."""
    return "ultralytics-8.4" if PROTOCOLS[protocol].ap_method == "ramp" else protocol


class Curve(NamedTuple):
    name: str
    ap50: float
    precision: Array  # at evenly spaced recalls from 0 to 100%
    reached: Array
    style: dict[str, Any]


def precision_recall(curves: list[Curve], axes: Axes) -> None:
    entries = {}
    for name, ap50, curve, reached, style in curves:
        recall = np.linspace(0, 100, len(curve))
        (line,) = axes.plot(recall[reached], curve[reached], **style | _UNMARKED)
        entries[f"{name} {ap50:.1f}"] = line
    axes.set(xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 100), ylim=(0, 102))
    legend(axes, entries)


def _loss(term: str, epoch: Epoch) -> float | None:
    return epoch.losses.get(term)


def _logged_metric(table: Table) -> str:
    return "ap" if table.view.metric == "ap" else "ap50"


def _histories(table: Table) -> list[tuple[str, dict[str, Any], list[Sequence[Epoch]]]]:
    """Each row's finished runs, and apart from them its unfinished ones, with label and style."""
    finished = [
        (label, style, [run.history() for run in row.runs]) for row, label, style in series(table)
    ]
    return finished + [
        (f"{row.name} (unfinished)", series_style(index) | _FAINT, [run.history for run in runs])
        for index, row in enumerate(table.rows)
        if (runs := row.unfinished)
    ]


def _over_epochs(
    table: Table, axes: Axes, value_of: Callable[[Epoch], float | None]
) -> dict[str, Any]:
    """Draw each row's mean and range over its seeds, which can stop at different epochs."""
    entries = {}
    for label, style, histories in _histories(table):
        last = max((epoch.epoch for history in histories for epoch in history), default=0)
        values = np.full((len(histories), last + 1), np.nan)  # a log may lack some epochs
        for by_epoch, history in zip(values, histories, strict=True):
            by_epoch[[epoch.epoch for epoch in history]] = list(map(value_of, history))
        if len(known := np.flatnonzero(~np.isnan(values).all(axis=0))):
            epochs, values = known, values[:, known]
            band = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
            axes.fill_between(epochs, *band, color=style["color"], alpha=0.12, linewidth=0)
            marked: dict[str, Any] = {"markevery": max(len(epochs) // 5, 1), "markersize": 3}
            (entries[label],) = axes.plot(epochs, np.nanmean(values, axis=0), **style | marked)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return entries
