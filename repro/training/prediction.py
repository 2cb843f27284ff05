"""Running a detector over images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array, sized
from repro.data.cache import scale_image, scaled_sizes
from repro.data.split import Split
from repro.errors import WorkError
from repro.models.fusing import fused
from repro.scoring.detections import Detections
from repro.scoring.evaluation import cap_size
from repro.scoring.protocols import PROTOCOLS
from repro.training.detector import MIN_SCORE, Detector
from repro.training.machine import channels_last
from repro.training.pixels import Pixels, grey_canvases, paste

# A CPU is quickest while the activations stay in its cache.
_PIXELS_AT_ONCE = {"cpu": 2 * 640 * 640, "cuda": 64 * 640 * 640}


def canvas_sizes(sizes: Array, imgsz: int) -> Array:
    """Ultralytics' validation canvas, but by each image's own shape and not by its batch's."""
    shares = sizes / sizes.max(axis=1, keepdims=True)
    return np.ceil(shares * imgsz / 32 + 0.5).astype(np.int64) * 32


def detections_kept(split: Split) -> int:
    """How many to store for each image, so that every protocol's cap can be applied later."""
    return max(1000, cap_size(split, PROTOCOLS["ultralytics-8.4"].cap))


class Predictor:
    """A fused copy of a detector, in float32 on the detector's device."""

    def __init__(self, detector: Detector, imgsz: int, most: int, min_score: float = MIN_SCORE):
        self.detector = channels_last(fused(detector))
        self.device = next(detector.parameters()).device
        self.imgsz, self.most, self.min_score = imgsz, most, min_score

    def __call__(self, scaled: Callable[[int], Tensor], sizes: Array) -> list[Array]:
        """For each image, rows of x, y, w, h, score and label in its original pixels.

        `sizes` are the original widths and heights, and `scaled` gives an image at `imgsz`.
        """
        canvases, inner = canvas_sizes(sizes, self.imgsz), scaled_sizes(sizes, self.imgsz)
        margins = (canvases - inner) // 2
        found: dict[int, Array] = {}
        for width, height in np.unique(canvases, axis=0).tolist():
            alike = np.flatnonzero((canvases == (width, height)).all(axis=1)).tolist()
            at_once = max(_PIXELS_AT_ONCE[self.device.type] // (width * height), 1)
            for start in range(0, len(alike), at_once):
                indices = alike[start : start + at_once]
                batch = grey_canvases(len(indices), height, width, self.device)
                for index, canvas in zip(indices, batch, strict=True):
                    paste(scaled(index), canvas, *margins[index].tolist())
                found.update(zip(indices, self._detect(batch), strict=True))
        return [
            _in_original_pixels(found[index], margins[index], inner[index], size)
            for index, size in enumerate(sizes)
        ]

    def on_images(self, images: list[Array]) -> list[Array]:
        """The same, for RGB images of any size."""
        sizes = np.array([image.shape[1::-1] for image in images])
        return self(lambda index: torch.from_numpy(scale_image(images[index], self.imgsz)), sizes)

    @torch.inference_mode()
    def _detect(self, canvases: Tensor) -> list[Array]:
        rows = self.detector.predict(canvases.permute(0, 3, 1, 2) / 255, self.most, self.min_score)
        table = torch.cat(rows).cpu()
        if not table.isfinite().all():
            raise WorkError("the detector predicts boxes that are not finite.")
        return [part.double().numpy() for part in table.split(list(map(len, rows)))]


def predict_split(detector: Detector, pixels: Pixels, most: int) -> Detections:
    predictor = Predictor(detector, pixels.images.imgsz, most)
    return Detections.from_rows(predictor(pixels.__getitem__, pixels.images.split.sizes))


def _in_original_pixels(rows: Array, margin: Array, scaled_size: Array, size: Array) -> Array:
    corners = (rows[:, :4].reshape(-1, 2, 2) - margin) * (size / scaled_size)
    return np.hstack([sized(corners.clip(0, size).reshape(-1, 4)).round(3), rows[:, 4:]])
