"""The scores of one set of detections, laid out as sheets."""

from collections.abc import Mapping

from repro.recipes.recipe import METRIC_TITLES
from repro.report.layout import Column, Sheet
from repro.scoring.explain import Effect
from repro.scoring.metrics import Score

Scores = dict[str, Score]  # by protocol
_CLASS_METRICS = ("ap50", "ap", "precision", "recall")


def protocol_sheet(scores: Scores) -> Sheet:
    def column(title: str, field: str, spec: str = ".2f") -> Column:
        return Column(title, [_cell(getattr(score, field), spec) for score in scores.values()])

    return Sheet.of_filled(
        [
            Column("Protocol", list(scores), text=True),
            column(METRIC_TITLES["ap50"], "ap50"),
            column(METRIC_TITLES["ap"], "ap"),
            column("AP75", "ap75"),
            column(METRIC_TITLES["precision"], "precision"),
            column(METRIC_TITLES["recall"], "recall"),
            column("Conf", "threshold", ".3f"),
            column("max_det", "cap", "d"),
            column("Images at\nmax_det", "images_at_cap", "d"),
        ]
    )


def class_sheet(scores: Scores) -> Sheet:
    """Per-class AP50 under each protocol, or every per-class metric of a single protocol."""
    names = list(dict.fromkeys(name for score in scores.values() for name in score.classes))
    single_protocol = len(scores) == 1
    columns = [Column("Class" if single_protocol else "AP50 by class", names, text=True)]
    for protocol, score in scores.items():
        for metric in _CLASS_METRICS if single_protocol else ["ap50"]:
            cells = [_cell(getattr(score.classes.get(name), metric, None)) for name in names]
            columns.append(Column(METRIC_TITLES[metric] if single_protocol else protocol, cells))
    return Sheet.of_filled(columns)


def detail_sheet(scores: Scores) -> Sheet:
    """AP by object size and AR by max_det, for the protocols that define them."""
    details = {}
    for protocol, score in scores.items():
        if score.ar:
            ap_by_size = {f"AP {size}": ap for size, ap in score.ap_by_size.items()}
            recalls = {f"AR{max_det}": recall for max_det, recall in score.ar.items()}
            details[protocol] = ap_by_size | recalls
    titles = dict.fromkeys(title for metrics in details.values() for title in metrics)
    columns = [
        Column(title, [_cell(metrics.get(title)) for metrics in details.values()])
        for title in titles
    ]
    return Sheet.of_filled([Column("Protocol", list(details), text=True), *columns])


def gap_sheet(start: str, gaps: Mapping[str, Mapping[str, Effect]]) -> Sheet:
    """What each cause adds to the gap between the protocol `start` and each other protocol."""
    causes = list(next(iter(gaps.values())))
    columns = [Column(f"From {start}", [*causes, "whole gap"], text=True)]
    for protocol, effects in gaps.items():
        for metric in ("ap50", "ap"):
            changes = [getattr(effect, metric) for effect in effects.values()]
            cells = [f"{change:+z.2f}" for change in (*changes, sum(changes))]
            columns.append(Column(METRIC_TITLES[metric], cells, protocol))
    return Sheet(columns)


def _cell(value: float | None, spec: str = ".2f") -> str:
    return "" if value is None else format(value, spec)
