"""One set of detections' scores, laid out as sheets."""

from collections.abc import Mapping

from repro.recipes.recipe import METRIC_TITLES
from repro.report.layout import Column, Sheet
from repro.scoring.metrics import Score

Scores = dict[str, Score]  # by protocol
_ACCURACIES = ("ap50", "ap", "precision", "recall")


def protocol_sheet(scores: Scores) -> Sheet:
    def column(title: str, field: str, form: str = ".2f") -> Column:
        return Column(title, [_cell(getattr(score, field), form) for score in scores.values()])

    return Sheet.of_filled(
        [
            Column("Protocol", list(scores), text=True),
            *(column(METRIC_TITLES[metric], metric) for metric in _ACCURACIES[:2]),
            column("AP75", "ap75"),
            *(column(METRIC_TITLES[metric], metric) for metric in _ACCURACIES[2:]),
            column("at score", "threshold", ".3f"),
            column("Cap", "cap", "d"),
            column("Images at cap", "images_at_cap", "d"),
        ]
    )


def class_sheet(scores: Scores) -> Sheet:
    """AP50 under each protocol or, of just one protocol, all that it defines."""
    names = list(dict.fromkeys(name for score in scores.values() for name in score.classes))
    alone = len(scores) == 1
    columns = [Column("Class" if alone else "AP50 of", names, text=True)]
    for protocol, score in scores.items():
        for metric in _ACCURACIES if alone else ["ap50"]:
            cells = [_cell(getattr(score.classes.get(name), metric, None)) for name in names]
            columns.append(Column(METRIC_TITLES[metric] if alone else protocol, cells))
    return Sheet.of_filled(columns)


def detail_sheet(scores: Scores) -> Sheet:
    """The figures that only some protocols define."""
    details = {
        protocol: {f"AP {size}": ap for size, ap in score.ap_by_size.items()}
        | {f"AR{cap}": recall for cap, recall in score.ar.items()}
        for protocol, score in scores.items()
        if score.ar
    }
    titles = dict.fromkeys(title for own in details.values() for title in own)
    columns = [
        Column(title, [_cell(own.get(title)) for own in details.values()]) for title in titles
    ]
    return Sheet.of_filled([Column("Protocol", list(details), text=True), *columns])


def gap_sheet(start: str, gaps: Mapping[str, Mapping[str, tuple[float, float]]]) -> Sheet:
    causes = list(next(iter(gaps.values())))
    columns = [Column(f"From {start}", [*causes, "whole gap"], text=True)]
    for protocol, effects in gaps.items():
        for title, steps in zip(("AP50", "AP"), zip(*effects.values(), strict=True), strict=True):
            columns.append(
                Column(title, [f"{step:+z.2f}" for step in (*steps, sum(steps))], protocol)
            )
    return Sheet(columns)


def _cell(value: float | None, form: str = ".2f") -> str:
    return "" if value is None else format(value, form)
