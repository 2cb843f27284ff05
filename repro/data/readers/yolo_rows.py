"""The rows of YOLO's text files: boxes, polygons, and boxes with keypoints."""

from collections import Counter
from pathlib import Path

import numpy as np

from repro.arrays import Array
from repro.data.rows import Rows, read_rows
from repro.errors import InputError

_BOX_FORMAT = "class centre-x centre-y width height"
_LABEL_FORMAT = (
    f"{_BOX_FORMAT}, with no confidence; or a class and a polygon's points; or, with `kpt_shape` "
    "in data.yaml, a box and its keypoints"
)
_TOLERANCE = 0.01  # how far outside 0 to 1 a coordinate may lie, as in ultralytics
_MAX_EVIDENCE = 200  # how many polygons are tested for being keypoints


def parse_predictions(content: bytes, origin: object) -> Rows:
    """(rows, 6): a class, cxcywh and a confidence."""
    rows = read_rows(content, origin, (6,), f"{_BOX_FORMAT} confidence")
    _require_normalised_boxes(rows)
    return rows


def _require_normalised_boxes(rows: Rows) -> None:
    """Refuse rows whose second to fifth fields are not a box, in fractions of the image's size."""
    cxcywh = rows.values[:, 1:5]
    rows.require(cxcywh[:, 2:] >= 0, "the box has a negative width or height.")
    rows.require(
        abs(cxcywh - 0.5) <= 0.5 + _TOLERANCE,
        "YOLO coordinates must be normalised by the image's size, from 0 to 1.",
    )


class LabelParser:
    """Reads the label files of one source as boxes."""

    def __init__(self, kpt_shape: tuple[int, int] | None) -> None:
        self._kpt_shape = kpt_shape
        self._num_rows = 0
        self._polygon_lengths: Counter[int] = Counter()
        self._like_keypoints: list[bool] = []  # of the first polygons

    def parse(self, file: Path | None) -> Rows:
        """(rows, 5): a class and cxcywh. A polygon gives the box that encloses it."""
        rows = read_rows(
            file.read_bytes() if file else b"", file, (5,), _LABEL_FORMAT, self._to_box
        )
        self._num_rows += len(rows.lines)
        try:
            _require_normalised_boxes(rows)
        except InputError:  # a keypoint's visibility of 2 would be the better explanation
            self.refuse_keypoints(file)
            raise
        return rows

    def refuse_keypoints(self, origin: object) -> None:
        """Refuse the rows so far, if all have one length and most look like those of a pose."""
        is_uniform = list(self._polygon_lengths.values()) == [self._num_rows]
        if is_uniform and np.mean(self._like_keypoints) > 0.5:
            raise InputError(
                f"the labels of {origin} look like boxes with keypoints, and not like polygons. "
                "Give their `kpt_shape` in a data.yaml."
            )

    def _to_box(self, row: list[str]) -> list[str]:
        if self._kpt_shape:
            return row[:5] if len(row) == 5 + self._kpt_shape[0] * self._kpt_shape[1] else row
        if len(row) < 7 or len(row) % 2 == 0:
            return row
        values = np.array(row[1:], np.float64)
        self._polygon_lengths[len(row)] += 1
        if len(self._like_keypoints) < _MAX_EVIDENCE:
            self._like_keypoints.append(_is_like_keypoints(values))
        points = values.reshape(-1, 2)
        low, high = points.min(axis=0), points.max(axis=0)
        return [row[0], *map(str, ((low + high) / 2).tolist() + (high - low).tolist())]


def _is_like_keypoints(values: Array) -> bool:
    """Whether the values make a box and then points inside it, with or without visibility flags.

    A polygon's first two points can pass for such a box. But then the second point lies inside
    it, and the others fill only a part of it.
    """
    centre, size, rest = values[:2], values[2:4], values[4:]
    if len(rest) % 3 == 0 and np.isin(rest[2::3], (0, 1, 2)).all() and rest[2::3].any():
        return True
    points = rest.reshape(-1, 2)
    points = points[(points > 0).all(axis=1)]  # an absent keypoint is at 0, 0
    reach = size / 2 + _TOLERANCE
    if not len(points) or (abs(points - centre) > reach).any():
        return False
    return bool((abs(size - centre) > reach).any() or (np.ptp(points, axis=0) > 0.6 * size).all())
