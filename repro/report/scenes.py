"""The baseline's detections beside the best row's, on the densest and the sparsest scene."""

from pathlib import Path

import numpy as np

from repro.arrays import Array
from repro.data.images import read_image
from repro.data.library import open_dataset
from repro.data.split import Kind, Split
from repro.drawing import images as draw
from repro.errors import InputError
from repro.report.markdown import Figures
from repro.report.table import Table, TableRow
from repro.results.store import Store
from repro.scoring.detections import Detections
from repro.scoring.matching import Boxes, match_boxes
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS

_SIDE = 960


def draw_scenes(home: Path, table: Table, stem: Path) -> Figures:
    """Needs the dataset, and the predictions of each row's first seed."""
    rivals = [line for line in table.measured if line is not table.baseline]
    if table.data is None or not table.baseline.runs or not rivals:
        return {}
    dataset = open_dataset(home, table.data.name)
    if dataset.for_training().fingerprint != table.data.fingerprint:
        raise InputError(f"--scenes: {dataset.name} has changed since {table.name} was run on it.")
    split = dataset.split(table.data.val)
    counts = np.bincount(split.image[split.kind == Kind.OBJECT], minlength=len(split))
    scenes = counts.argmax(), np.where(counts, counts, counts.max() + 1).argmin()
    lines = table.baseline, max(rivals, key=lambda line: line.mean("ap50") or 0)
    found = {line.name: _confident(home, table, line, split) for line in lines}
    panels = [_panel(split, int(scene), name, found[name]) for scene in scenes for name in found]
    path = stem.with_name(f"scenes-{stem.name}.jpg")
    draw.save_image(path, draw.tiled(panels, columns=2))
    return {path.name: "Hits, misses and false alarms on the densest and the sparsest scene"}


def _confident(home: Path, table: Table, line: TableRow, split: Split) -> Detections:
    folder = Store(home)[line.runs[0].id]
    file = folder.predictions_file(table.checkpoint, split.fingerprint)
    if not file.exists():
        raise InputError(f"--scenes: the predictions of run {folder.id} are not in this workspace.")
    detections = Detections.load(file)
    threshold = folder.result.scores[table.checkpoint][DEFAULT_PROTOCOL].threshold
    return detections[detections.score >= (threshold or 0)]


def _panel(split: Split, scene: int, name: str, detections: Detections) -> Array:
    found = detections[detections.image == scene]
    rows = (split.image == scene) & (split.kind == Kind.OBJECT)
    objects = Boxes(split.label[rows], split.boxes[rows])
    partner = match_boxes(
        Boxes(found.label, found.boxes), objects, PROTOCOLS[DEFAULT_PROTOCOL].matching
    )[0]
    marks = {
        "hits": (found.boxes[partner >= 0], draw.BLUE),
        "misses": (np.delete(objects.boxes, partner[partner >= 0], axis=0), draw.YELLOW),
        "false alarms (crossed)": (found.boxes[partner < 0], draw.VERMILION),
    }
    image, gain = draw.fitted(read_image(split.path(scene)), _SIDE)
    for kind, (boxes, colour) in marks.items():
        draw.outline(image, boxes * gain, colour, crossed=kind.startswith("false"))
    counts = {f"{kind}: {len(boxes)}": colour for kind, (boxes, colour) in marks.items()}
    return draw.captioned(image, {name: draw.WHITE} | counts)
