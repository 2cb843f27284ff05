"""Gains as columns: each with its interval and adjusted p-value."""

from repro.recipes.metrics import metric_of
from repro.report.gains import Gains, Pair
from repro.report.layout import Column, signed
from repro.report.statistics import Difference

FLAWED, NOT_AT_LAST = "†", "‡"


def gain_columns(gains: Gains, pairs: list[Pair | None], title: str = "measured") -> list[Column]:
    differences = [pair and gains.gain(pair[0], against=pair[1]) for pair in pairs]
    group = gain_title(gains)
    return [
        Column(title, [signed(gain.estimate) if gain else "" for gain in differences], group),
        Column("95% interval", list(map(_interval, differences)), group),
        Column("p", list(map(_p_value, differences)), group),
    ]


def gain_title(gains: Gains) -> str:
    return f"{metric_of(gains.metric).title} gain"


def result_column(gains: Gains, pairs: list[Pair]) -> Column:
    def result(pair: Pair) -> str:
        if gains.fails_at_last_epoch(*pair):
            return f"unclear (last epoch: {_interval(gains.last_gain(*pair))})"
        return gains.result(*pair) or ""

    return Column("Result", list(map(result, pairs)), text=True)


def paper_gains(gains: Gains) -> list[Column]:
    """A cell for each of the table's rows. One that cannot be taken as it reads is marked."""
    references = {row.name: (row, reference) for row, reference in gains.pairs}
    pairs = [references.get(row.name) for row in gains.table.rows]
    estimates, *others = gain_columns(gains, pairs, title="mean")
    marks = [paper_mark(gains, pair) if pair else "" for pair in pairs]
    cells = [cell + mark for cell, mark in zip(estimates.cells, marks, strict=True)]
    if not any(others[0].cells):  # one seed has no interval
        return [Column(gain_title(gains), cells)]
    return [estimates._replace(cells=cells), *others]


def paper_mark(gains: Gains, pair: Pair) -> str:
    if gains.flaw(*pair):
        return FLAWED
    return NOT_AT_LAST if gains.fails_at_last_epoch(*pair) else ""


def _interval(gain: Difference | None) -> str:
    return " to ".join(map(signed, gain.interval)) if gain and gain.interval else ""


def _p_value(gain: Difference | None) -> str:
    if gain is None or gain.p_value is None:
        return ""
    return {"0.000": "<0.001", "1.000": ">0.999"}.get(printed := f"{gain.p_value:.3f}", printed)
