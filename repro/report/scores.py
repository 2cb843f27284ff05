"""The scores of one set of detections, laid out as sheets."""

from collections.abc import Mapping

from repro.recipes.metrics import CLASS_METRICS, METRICS
from repro.report.layout import Column, Sheet
from repro.scoring.errors import ERROR_TYPES, Errors
from repro.scoring.explain import Effect
from repro.scoring.metrics import Score

Scores = dict[str, Score]  # by protocol
TIDE_NOTE = (
    "Errors are TIDE's, at IoU 0.5 and with no limit of detections: each figure is the AP50 that "
    "mending that type alone would add, so they do not sum to what is lost."
)


def protocol_sheet(scores: Scores) -> Sheet:
    def column(title: str, field: str, spec: str = ".2f") -> Column:
        return Column(title, [_cell(getattr(score, field), spec) for score in scores.values()])

    return Sheet.of_filled(
        [
            Column("Protocol", list(scores), text=True),
            column(METRICS["ap50"].title, "ap50"),
            column(METRICS["ap"].title, "ap"),
            column("AP75", "ap75"),
            column(METRICS["precision"].title, "precision"),
            column(METRICS["recall"].title, "recall"),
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
        for metric in CLASS_METRICS if single_protocol else ["ap50"]:
            cells = [_cell(getattr(score.classes.get(name), metric, None)) for name in names]
            columns.append(Column(METRICS[metric].title if single_protocol else protocol, cells))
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
            columns.append(Column(METRICS[metric].title, cells, protocol))
    return Sheet(columns)


def tiny_sheet(ap_by_size: Mapping[str, float | None]) -> Sheet:
    columns = [Column(METRICS[f"ap_{size}"].title, [_cell(ap)]) for size, ap in ap_by_size.items()]
    return Sheet.of_filled([Column("Bands", ["AI-TOD"], text=True), *columns])


def error_sheet(errors: Errors) -> Sheet:
    return Sheet(
        [
            Column("Error", [kind.title() for kind in ERROR_TYPES], text=True),
            Column("AP50 lost", [_cell(errors.gains[kind]) for kind in ERROR_TYPES]),
            Column("Count", [_cell(errors.counts[kind], ",d") for kind in ERROR_TYPES]),
            Column("Means", list(ERROR_TYPES.values()), text=True),
        ]
    )


def confusion_sheet(errors: Errors) -> Sheet:
    """Classes are numbered, since their names would not fit across a terminal."""
    names = [f"{number} {name}" for number, name in enumerate(errors.classes, 1)]
    titles = [*map(str, range(1, len(names) + 1)), "missed"]
    predicted = zip(titles, zip(*errors.confusion, strict=True), strict=True)
    return Sheet(
        [
            Column("True class", [*names, "background"], text=True),
            *(Column(title, list(map(str, counts)), "as") for title, counts in predicted),
        ]
    )


def _cell(value: float | None, spec: str = ".2f") -> str:
    return "" if value is None else format(value, spec)
