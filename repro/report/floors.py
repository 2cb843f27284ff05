"""Saying when thop's count of GFLOPs is only a floor."""

from collections.abc import Iterable

THOP = "GFLOPs are twice thop's count of multiply-accumulates."
_NOTABLE_SHARE = 0.01


def is_floor(gflops: float | None, missed: float | None) -> bool:
    return bool(gflops and missed and missed > _NOTABLE_SHARE * gflops)


def floor_note(counts: Iterable[tuple[str, float | None, float | None]]) -> list[str]:
    """One note or none, from each network's name, its GFLOPs, and those that thop missed."""
    floors = dict.fromkeys(
        f"{name} by {missed:.2f} ({missed / gflops:.0%})"
        for name, gflops, missed in counts
        if gflops and missed and is_floor(gflops, missed)
    )
    note = (
        "GFLOPs are a floor where thop misses convolutions or matrix products, such as functional "
        f"or deformable ones. It undercounts {', '.join(floors)}."
    )
    return [note] if floors else []


def missed_cell(missed: float) -> str:
    return f"+{missed:.2f}" if missed >= 0.005 else ""
