"""Running a detector over a split."""

import numpy as np
import torch

from repro.arrays import Array, sized
from repro.data.split import Split
from repro.errors import WorkError
from repro.models.fusing import fused
from repro.scoring.detections import Detections
from repro.scoring.evaluation import cap_size
from repro.scoring.protocols import PROTOCOLS
from repro.training.detector import Detector
from repro.training.pixels import Pixels

# A CPU is quickest while the activations stay in its cache.
_PIXELS_AT_ONCE = {"cpu": 2 * 640 * 640, "cuda": 64 * 640 * 640}


def canvas_sizes(sizes: Array, imgsz: int) -> Array:
    """Ultralytics' validation canvas, but by each image's own shape and not by its batch's."""
    shares = sizes / sizes.max(axis=1, keepdims=True)
    return np.ceil(shares * imgsz / 32 + 0.5).astype(np.int64) * 32


def detections_kept(split: Split) -> int:
    """How many to store for each image, so that every protocol's cap can be applied later."""
    return max(1000, cap_size(split, PROTOCOLS["ultralytics-8.4"].cap))


def predict_split(detector: Detector, pixels: Pixels, most: int) -> Detections:
    """Detections in original pixels, from a fused copy of the detector in float32."""
    images, split = pixels.images, pixels.images.split
    detector = fused(detector).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    canvases = canvas_sizes(split.sizes, images.imgsz)
    margins = (canvases - images.sizes) // 2
    found: dict[int, Array] = {}
    for width, height in np.unique(canvases, axis=0).tolist():
        alike = np.flatnonzero((canvases == (width, height)).all(axis=1)).tolist()
        at_once = max(_PIXELS_AT_ONCE[pixels.device.type] // (width * height), 1)
        for start in range(0, len(alike), at_once):
            indices = alike[start : start + at_once]
            batch = pixels.canvases(len(indices), height, width)
            for index, canvas in zip(indices, batch, strict=True):
                pixels.paste(index, canvas, *margins[index].tolist())
            with torch.inference_mode():
                rows = detector.predict(batch.permute(0, 3, 1, 2) / 255, most)
            on_host = torch.cat(rows).cpu().split(list(map(len, rows)))
            found.update(zip(indices, (part.numpy() for part in on_host), strict=True))

    per_image = [found[index] for index in range(len(split))]
    image = np.repeat(np.arange(len(split)), list(map(len, per_image)))
    table = np.concatenate(per_image)
    if not np.isfinite(table).all():
        raise WorkError("the detector predicts boxes that are not finite.")
    corners = (table[:, :4] - np.tile(margins[image], 2)) / images.gains[image]
    boxes = sized(corners.clip(0, np.tile(split.sizes[image], 2))).round(3)
    return Detections(image, boxes, table[:, 4].astype(np.float64), table[:, 5].astype(np.int64))
