"""Tiled inference through SAHI (Akyon et al., 2022), for objects that shrinking would lose."""

import numpy as np

from repro.arrays import Array
from repro.boxes import xywh_to_xyxy
from repro.errors import require_extra
from repro.inference.predictor import Predictor

_TILE_OVERLAP = 0.2  # of neighbouring tiles, as a share of their side
_IOS_THRESHOLD = 0.5  # for NMS across tiles, by intersection over the smaller box's area


class SlicedPredictor:
    """Detects in the whole image, and in tiles of the network's size at full resolution."""

    def __init__(self, predictor: Predictor) -> None:
        install_sahi = ' && pip install --no-deps "sahi>=0.12.8,<0.13"'  # not its OpenCV
        require_extra("slice", "sahi", "shapely", then=install_sahi)
        self.predictor = predictor

    def __call__(self, images: list[Array]) -> list[Array]:
        return [self._predict_image(image) for image in images]

    def _predict_image(self, image: Array) -> Array:
        from sahi.postprocess.combine import batched_nms
        from sahi.slicing import get_slice_bboxes

        height, width = image.shape[:2]
        imgsz = self.predictor.imgsz
        if max(height, width) <= imgsz:
            return self.predictor.on_images([image])[0]
        tiles = get_slice_bboxes(height, width, imgsz, imgsz, False, _TILE_OVERLAP, _TILE_OVERLAP)
        windows = [[0, 0, width, height], *tiles]  # xyxy
        per_window = self.predictor.on_images([image[y1:y2, x1:x2] for x1, y1, x2, y2 in windows])
        for rows, window in zip(per_window, windows, strict=True):
            rows[:, :2] += window[:2]
        detections = np.concatenate(per_window)
        if len(detections):
            xyxy = xywh_to_xyxy(detections[:, :4])
            nms_input = np.hstack([xyxy, detections[:, 4:]]).astype(np.float32)
            detections = detections[batched_nms(nms_input, "IOS", _IOS_THRESHOLD)]
        by_score = np.argsort(-detections[:, 4], kind="stable")
        return detections[by_score[: self.predictor.max_det]]
