"""YOLOv8's scales."""

from typing import NamedTuple


class Scale(NamedTuple):
    widths: dict[int, int]  # by level, where level k has stride 2**k
    repeats: int  # of a neck's nodes, and of the backbone's at P2 and P5; twice this between


def _scale(widths: list[int], repeats: int) -> Scale:
    return Scale(dict(enumerate(widths, start=1)), repeats)


SCALES = {
    "n": _scale([16, 32, 64, 128, 256], repeats=1),
    "s": _scale([32, 64, 128, 256, 512], repeats=1),
    "m": _scale([48, 96, 192, 384, 576], repeats=2),
}
