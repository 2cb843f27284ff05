"""A dataset's statistics, laid out as sheets."""

from collections.abc import Callable
from typing import Any

from repro.errors import first_few
from repro.report.layout import Column, Sheet

Described = dict[str, dict[str, Any]]  # by split


def dataset_sheets(described: Described, imgsz: int = 640) -> list[Sheet]:
    """The rows of the source; the classes; and the sizes of objects."""

    def sheet(title: str, lines: Callable[[dict[str, Any]], dict[str, Any]], form: str) -> Sheet:
        by_split = {name: lines(split) for name, split in described.items()}
        columns = [
            Column(name, ["" if value is None else format(value, form) for value in own.values()])
            for name, own in by_split.items()
        ]
        return Sheet([Column(title, list(next(iter(by_split.values()))), text=True), *columns])

    def rows(split: dict[str, Any]) -> dict[str, int]:
        heads = {f"  {head}": count for head, count in split["rows"].items()}
        return {"images": split["images"], "rows of labels": sum(heads.values())} | heads

    def sizes(split: dict[str, Any]) -> dict[str, float | None]:
        return {f"{band}, by COCO's bands": share for band, share in split["sizes"].items()} | {
            f"with a side under 16 pixels at {imgsz}": split["side_under_16"],
            f"with no anchor inside at {imgsz}": split["no_anchor"],
            "the same with a P2 head": split["no_anchor_with_p2"],
        }

    return [
        sheet("", rows, ","),
        sheet("Objects", lambda split: split["classes"], ","),
        sheet("Percent of objects", sizes, ".1f"),
    ]


def oddities(described: Described) -> list[str]:
    """What a user should know before trusting results on this data."""
    lines = [f"{split['caveat'].capitalize()}." for split in described.values() if split["caveat"]]
    order = list(described)
    for name, split in described.items():
        if odd := split["not_trained_on"]:
            lines.append(
                f"Training skips the empty and duplicate boxes of {name}: {first_few(odd)}."
            )
        for other, count in split["shared"].items():
            if other == name:
                lines.append(f"Images of {name} that repeat another of its own: {count:,}.")
            elif order.index(other) > order.index(name):
                lines.append(f"Images of {name} that are also in {other}: {count:,}.")
    return list(dict.fromkeys(lines))
