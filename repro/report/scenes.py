"""Rows' detections side by side, with misses and false boxes marked."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from repro.arrays import Array
from repro.data.images import read_image
from repro.data.split import Kind, Split
from repro.drawing import images as draw
from repro.errors import InputError, first_few, unknown
from repro.outputs import write_output
from repro.report import captions
from repro.report.markdown import Figures
from repro.report.measure import first_subject
from repro.report.table import Table, TableRow
from repro.runner.evaluate import Evaluator
from repro.scoring.detections import Detections
from repro.scoring.matching import GroupedBoxes, match_boxes
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS

MAX_PANELS = 60
_WIDTH = 2100  # pixels: a page's width at 300 dpi
_CAPTION = (
    "Detections of {rows}, from left to right, each at its confidence threshold of best F1. Blue "
    "boxes are true positives, yellow ones missed objects, and crossed ones false positives."
)


@dataclass(frozen=True)
class Scenes:
    """By default the baseline and the best other row, on the densest and the sparsest image."""

    evaluator: Evaluator
    rows: list[str] | None = None
    images: list[str] | None = None

    def check(self, tables: list[Table]) -> None:
        """Refuse what none of the tables can draw."""
        known = [row.name for table in tables for row in table.rows]
        for name in self.rows or ():
            if name not in known:
                raise InputError(f"--scene-rows: {unknown('row', name, known)}")
        if not any(map(self._rows_of, tables)):
            raise InputError(
                "--scenes needs finished rows with predictions, which logs lack, on one split of "
                "data that is not stale."
            )

    def draw(self, table: Table, stem: Path) -> Figures:
        """Of each row's first seed."""
        if not (rows := self._rows_of(table)):
            return {}
        split = self.evaluator.labelled_split(table.dataset, rows[0].split)[1]
        scenes = self._images_of(split)
        if len(scenes) * len(rows) > MAX_PANELS:
            raise InputError(
                f"--scenes draws up to {MAX_PANELS} panels. Pick fewer rows or images."
            )
        shown = {row.label: self._confident(table, row) for row in rows}
        side = _WIDTH // max(len(rows), 2)
        panels = [_panel(split, scene, side, *row) for scene in scenes for row in shown.items()]
        path = stem.with_name(f"scenes-{stem.name}.jpg")
        write_output(path, draw.encoded(draw.image_grid(panels, len(rows)), path.suffix))
        caption = [_CAPTION.format(rows=", ".join(shown)), *captions.setting(table, rows)]
        return {path.name: " ".join(caption)}

    def _rows_of(self, table: Table) -> list[TableRow]:
        drawable = {row.name: row for row in table.rows if row.evaluations and not table.stale}
        if self.rows:
            rows = [drawable[name] for name in self.rows if name in drawable]
            is_whole = len(rows) == len(self.rows) and len({row.split for row in rows}) == 1
            return rows if is_whole else []
        if not (
            first := drawable.pop(table.baseline.name, None) or next(iter(drawable.values()), None)
        ):
            return []
        rivals = [row for row in drawable.values() if row is not first and row.split == first.split]
        return [first, *sorted(rivals, key=lambda row: row.mean(table.view.metric) or 0)[-1:]]

    def _images_of(self, split: Split) -> list[int]:
        if not self.images:
            counts = np.bincount(split.image[split.kind == Kind.OBJECT], minlength=len(split))
            sparsest = np.where(counts, counts, counts.max() + 1).argmin()
            return list(dict.fromkeys([int(counts.argmax()), int(sparsest)]))
        return [_find_image(split, name) for name in self.images]

    def _confident(self, table: Table, row: TableRow) -> Detections:
        evaluated, subject = row.evaluations[0], first_subject(self.evaluator.home, table, row)
        detections = self.evaluator.detections(subject, table.dataset, evaluated)
        return detections[detections.score >= (evaluated.scores[DEFAULT_PROTOCOL].threshold or 0)]


def _find_image(split: Split, name: str) -> int:
    """By the end of its path, with or without its suffix."""
    matches = [
        index
        for index, file in enumerate(split.files)
        if any(
            f"/{path}".endswith(f"/{name}") for path in (file, PurePosixPath(file).with_suffix(""))
        )
    ]
    if not matches:
        problem = unknown(f"image of {split.name}", name, split.stems, listed=False)
        raise InputError(f"--scene-images: {problem}")
    if matches[1:]:
        files = first_few([split.files[index] for index in matches])
        raise InputError(f"--scene-images: {name} could be {files}. Give more of its path.")
    return matches[0]


def _panel(split: Split, scene: int, side: int, name: str, detections: Detections) -> Array:
    in_scene = detections[(detections.image == scene) & (detections.label >= 0)].sorted_by_score()
    is_gt = (split.image == scene) & (split.kind == Kind.OBJECT)
    gt = GroupedBoxes(split.label[is_gt], split.boxes[is_gt])
    matched_gt = match_boxes(
        GroupedBoxes(in_scene.label, in_scene.boxes), gt, PROTOCOLS[DEFAULT_PROTOCOL].matching
    )[0]
    marks = {
        "true": (in_scene.boxes[matched_gt >= 0], draw.BLUE),
        "missed": (np.delete(gt.boxes, matched_gt[matched_gt >= 0], axis=0), draw.YELLOW),
        "false": (in_scene.boxes[matched_gt < 0], draw.VERMILION),
    }
    image, gain = draw.resize_long_side(read_image(split.path(scene)), side)
    for kind, (boxes, colour) in marks.items():
        draw.draw_boxes(image, boxes * gain, colour, crossed=kind == "false")
    counts = {f"{len(boxes)} {kind}": colour for kind, (boxes, colour) in marks.items()}
    return draw.with_legend_below(image, {name: draw.WHITE} | counts, scale=2)  # 8 pt in print
