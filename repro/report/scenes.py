"""The baseline's detections beside the best row's, on the densest and the sparsest scene."""

from pathlib import Path

import numpy as np

from repro.arrays import Array
from repro.data import sketch
from repro.data.images import read_image
from repro.data.library import open_dataset
from repro.data.split import Kind, Split
from repro.errors import InputError
from repro.report.markdown import Figures
from repro.report.table import Line, Table
from repro.results.store import Store
from repro.scoring.detections import Detections
from repro.scoring.matching import Boxes, pair_up
from repro.scoring.protocols import PROTOCOLS

_SIDE = 960
_PROTOCOL = "ultralytics-8.0"  # whose threshold of best F1 decides which detections are shown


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
    sketch.save_image(path, sketch.tiled(panels, columns=2))
    return {path.name: "Hits, misses and false alarms on the densest and the sparsest scene"}


def _confident(home: Path, table: Table, line: Line, split: Split) -> Detections:
    folder = Store(home)[line.runs[0].id]
    file = folder.predictions_file(table.checkpoint, split.fingerprint)
    if not file.exists():
        raise InputError(f"--scenes: the predictions of run {folder.id} are not in this workspace.")
    detections = Detections.load(file)
    threshold = folder.result.scores[table.checkpoint][_PROTOCOL].threshold
    return detections[detections.score >= (threshold or 0)]


def _panel(split: Split, scene: int, name: str, detections: Detections) -> Array:
    found = detections[detections.image == scene]
    rows = (split.image == scene) & (split.kind == Kind.OBJECT)
    objects = Boxes(split.label[rows], split.boxes[rows])
    partner = pair_up(Boxes(found.label, found.boxes), objects, PROTOCOLS[_PROTOCOL].matching)[0]
    marks = {
        "hits": (found.boxes[partner >= 0], sketch.BLUE),
        "misses": (np.delete(objects.boxes, partner[partner >= 0], axis=0), sketch.YELLOW),
        "false alarms (crossed)": (found.boxes[partner < 0], sketch.VERMILION),
    }
    image, gain = sketch.fitted(read_image(split.path(scene)), _SIDE)
    for kind, (boxes, colour) in marks.items():
        sketch.outline(image, boxes * gain, colour, crossed=kind.startswith("false"))
    counts = {f"{kind}: {len(boxes)}": colour for kind, (boxes, colour) in marks.items()}
    return sketch.captioned(image, {name: sketch.WHITE} | counts)
