"""The baseline's detections beside the best row's, on the densest and the sparsest scene."""

from pathlib import Path

import numpy as np

from repro.arrays import Array
from repro.data.images import read_image
from repro.data.library import open_dataset
from repro.data.split import Kind, Split
from repro.drawing import images as draw
from repro.errors import InputError
from repro.outputs import write_output
from repro.report.markdown import Figures
from repro.report.table import Table, TableRow
from repro.results.predictions import find_predictions
from repro.results.store import Store
from repro.scoring.detections import Detections
from repro.scoring.matching import GroupedBoxes, match_boxes
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS

_SIDE = 960


def draw_scenes(home: Path, table: Table, stem: Path) -> Figures:
    """Needs the dataset as it was, and the predictions of each row's first seed."""
    rivals = [row for row in table.measured if row is not table.baseline]
    if table.data is None or table.stale or not table.baseline.runs or not rivals:
        return {}
    dataset = open_dataset(home, table.data.name)
    split = dataset.split(table.data.val)
    counts = np.bincount(split.image[split.kind == Kind.OBJECT], minlength=len(split))
    scenes = counts.argmax(), np.where(counts, counts, counts.max() + 1).argmin()
    rows = table.baseline, max(rivals, key=lambda row: row.mean("ap50") or 0)
    shown = {row.label: _confident(home, table, row, split) for row in rows}
    panels = [_panel(split, int(scene), name, shown[name]) for scene in scenes for name in shown]
    path = stem.with_name(f"scenes-{stem.name}.jpg")
    write_output(path, draw.encoded(draw.image_grid(panels, columns=2), path.suffix))
    return {path.name: "Detections and misses on the densest and the sparsest scene"}


def _confident(home: Path, table: Table, row: TableRow, split: Split) -> Detections:
    folder = Store(home)[row.runs[0].id]
    mend = f"Make them with `repro score {folder.id} --checkpoint {table.checkpoint}`."
    if not (file := find_predictions(folder, table.checkpoint, split)):
        raise InputError(f"--scenes: the predictions of run {folder.id} are not here. {mend}")
    if (detections := Detections.load(file)) is None:
        raise InputError(f"--scenes: the predictions of run {folder.id} are damaged. {mend}")
    threshold = folder.result.scores[table.checkpoint][DEFAULT_PROTOCOL].threshold
    return detections[detections.score >= (threshold or 0)]


def _panel(split: Split, scene: int, name: str, detections: Detections) -> Array:
    in_scene = detections[detections.image == scene]
    is_gt = (split.image == scene) & (split.kind == Kind.OBJECT)
    gt = GroupedBoxes(split.label[is_gt], split.boxes[is_gt])
    matched_gt = match_boxes(
        GroupedBoxes(in_scene.label, in_scene.boxes), gt, PROTOCOLS[DEFAULT_PROTOCOL].matching
    )[0]
    marks = {
        "true positives": (in_scene.boxes[matched_gt >= 0], draw.BLUE),
        "missed": (np.delete(gt.boxes, matched_gt[matched_gt >= 0], axis=0), draw.YELLOW),
        "false positives (crossed)": (in_scene.boxes[matched_gt < 0], draw.VERMILION),
    }
    image, gain = draw.resize_long_side(read_image(split.path(scene)), _SIDE)
    for kind, (boxes, colour) in marks.items():
        draw.draw_boxes(image, boxes * gain, colour, crossed=kind.startswith("false"))
    counts = {f"{kind}: {len(boxes)}": colour for kind, (boxes, colour) in marks.items()}
    return draw.with_legend_below(image, {name: draw.WHITE} | counts)
