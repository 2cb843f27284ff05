"""Tiled inference through SAHI (Akyon et al., 2022), for objects that shrinking would lose."""

import numpy as np

from repro.arrays import Array
from repro.boxes import xywh_to_xyxy
from repro.errors import require_extra
from repro.inference.predictor import Predictor

OVERLAP = 0.2  # of neighbouring tiles
_MERGE = 0.5  # the share of the smaller box that two boxes of one object have in common


class SlicedPredictor:
    """Looks at the whole image, and at tiles of the network's size at full resolution."""

    def __init__(self, predictor: Predictor) -> None:
        without_its_opencv = ' && pip install --no-deps "sahi>=0.12.8,<0.13"'
        require_extra("slice", "sahi", "shapely", then=without_its_opencv)
        self.predictor = predictor

    def __call__(self, images: list[Array]) -> list[Array]:
        return [self._one(image) for image in images]

    def _one(self, image: Array) -> Array:
        from sahi.postprocess.combine import batched_nms
        from sahi.slicing import get_slice_bboxes

        (height, width, _), side = image.shape, self.predictor.imgsz
        if max(height, width) <= side:
            return self.predictor.on_images([image])[0]
        windows = [
            [0, 0, width, height],
            *get_slice_bboxes(height, width, side, side, False, OVERLAP, OVERLAP),
        ]
        found = self.predictor.on_images([image[y1:y2, x1:x2] for x1, y1, x2, y2 in windows])
        for rows, window in zip(found, windows, strict=True):
            rows[:, :2] += window[:2]
        rows = np.concatenate(found)
        table = np.hstack([xywh_to_xyxy(rows[:, :4]), rows[:, 4:]]).astype(np.float32)
        rows = rows[batched_nms(table, "IOS", _MERGE)] if len(rows) else rows
        return rows[np.argsort(-rows[:, 4], kind="stable")[: self.predictor.max_det]]
