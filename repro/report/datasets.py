"""A dataset's statistics, laid out as sheets."""

from collections.abc import Callable
from typing import Any

from repro.errors import first_few
from repro.report.layout import Column, Sheet

SplitStats = dict[str, Any]


def dataset_sheets(stats: dict[str, SplitStats], imgsz: int = 640) -> list[Sheet]:
    """Three sheets, with a column for each split: annotation counts, classes and object sizes."""

    def sheet(title: str, values_of: Callable[[SplitStats], dict[str, Any]], spec: str) -> Sheet:
        by_split = {name: values_of(split) for name, split in stats.items()}
        row_titles = list(next(iter(by_split.values())))
        columns = [Column(title, row_titles, text=True)]
        for name, values in by_split.items():
            cells = ["" if value is None else format(value, spec) for value in values.values()]
            columns.append(Column(name, cells))
        return Sheet(columns)

    def counts(split: SplitStats) -> dict[str, int]:
        by_status = {f"  {status}": count for status, count in split["rows"].items()}
        return {"images": split["images"], "annotations": sum(by_status.values())} | by_status

    def sizes(split: SplitStats) -> dict[str, float | None]:
        by_area = {f"{size} (COCO area range)": percent for size, percent in split["sizes"].items()}
        return by_area | {
            f"with a side under 16 pixels at imgsz {imgsz}": split["side_under_16"],
            f"with no anchor point inside at imgsz {imgsz}": split["no_anchor"],
            "with no anchor point even with a P2 head": split["no_anchor_with_p2"],
        }

    return [
        sheet("", counts, ","),
        sheet("Objects", lambda split: split["classes"], ","),
        sheet("Percent of objects", sizes, ".1f"),
    ]


def dataset_warnings(stats: dict[str, SplitStats], leaks: str | None) -> list[str]:
    """What a user should know before trusting results on this data."""
    lines = [f"{split['caveat'].capitalize()}." for split in stats.values() if split["caveat"]]
    order = list(stats)
    for name, split in stats.items():
        if not split["labelled"]:
            lines.append(f"{name} has no labels: it can be predicted on, but not scored.")
        if stems := split["not_trained_on"]:
            lines.append(
                f"Training skips the empty and duplicate boxes of {name}: {first_few(stems)}."
            )
        for other_split, count in split["shared"].items():
            if other_split == name:
                lines.append(f"Duplicate images within {name}: {count:,}.")
            elif order.index(other_split) > order.index(name):
                lines.append(f"Images of {name} that are also in {other_split}: {count:,}.")
    if leaks:
        lines.append(f"{leaks.capitalize()}.")
    return list(dict.fromkeys(lines))
