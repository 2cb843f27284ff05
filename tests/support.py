"""Builders that several test modules share."""

from pathlib import Path

import numpy as np

from repro.data.split import Kind, Split
from repro.recipes.design import layered, parse_assignments
from repro.recipes.run_spec import specify
from repro.scoring.detections import Detections


def design(*assignments):
    return specify(layered(parse_assignments(list(assignments))), data="test", seed=0)


def make_split(images, classes=("car", "bus"), size=(200, 200)):
    """Each image is a list of (x, y, w, h), which may go on with a label and a kind."""
    rows = [
        (index, *row, *(0, Kind.OBJECT)[len(row) - 4 :])
        for index, image in enumerate(images)
        for row in image
    ]
    table = np.array(rows, float).reshape(-1, 7)
    image, label, kind = table[:, [0, 5, 6]].astype(int).T
    files = [f"image{index}.jpg" for index in range(len(images))]
    sizes = np.tile(size, (len(images), 1))
    return Split(
        "val", list(classes), "test", Path(), files, sizes, image, table[:, 1:5], label, kind
    )


def make_detections(images):
    """Each image is a list of (x, y, w, h, score), which may go on with a label."""
    rows = [[(*row, 0)[:6] for row in image] for image in images]
    return Detections.from_rows([np.array(own, float).reshape(-1, 6) for own in rows])
