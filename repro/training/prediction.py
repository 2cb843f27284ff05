"""Running a detector over images."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array, sized
from repro.data.cache import scale_image, scaled_sizes
from repro.data.split import Split
from repro.devices.transfer import host_bytes
from repro.devices.tuning import memory_format, place
from repro.errors import WorkError, is_out_of_memory
from repro.models.fusing import fused
from repro.recipes.design import Settings
from repro.scoring.evaluation import cap_size
from repro.scoring.protocols import PROTOCOLS
from repro.training.detector import MIN_SCORE, Detector
from repro.training.pixels import GREY

_CPU_BATCH_PIXELS = 2 * 640 * 640  # a CPU is quickest while the activations stay in its cache
_LEAST_GPU_BATCH_PIXELS = 16 * 640 * 640


def batch_pixels(settings: Settings, device: torch.device) -> int:
    """How many to predict on at once. Twice the training batch takes less memory than training."""
    if device.type == "cpu":
        return _CPU_BATCH_PIXELS
    return max(2 * settings.batch * settings.imgsz**2, _LEAST_GPU_BATCH_PIXELS)


def canvas_sizes(sizes: Array, imgsz: int) -> Array:
    """Ultralytics' validation canvas, but by each image's own shape and not by its batch's."""
    shares = sizes / sizes.max(axis=1, keepdims=True)
    return np.ceil(shares * imgsz / 32 + 0.5).astype(np.int64) * 32


def detections_kept(split: Split) -> int:
    """How many to store for each image, so that every protocol's cap can be applied later."""
    return max(1000, cap_size(split, PROTOCOLS["ultralytics-8.4"].cap))


class Predictor:
    """A fused copy of a detector, in float32 on the detector's device."""

    def __init__(
        self,
        detector: Detector,
        imgsz: int,
        most: int,
        batch_pixels: int,
        min_score: float = MIN_SCORE,
    ) -> None:
        self.device = next(detector.parameters()).device
        self.detector = place(fused(detector), self.device)
        self.imgsz, self.most, self.min_score = imgsz, most, min_score
        self.batch_pixels = batch_pixels  # halved whenever the GPU runs out of memory

    def __call__(self, scaled: Callable[[int], Tensor], sizes: Array) -> list[Array]:
        """For each image, rows of x, y, w, h, score and label in its original pixels.

        `sizes` are the original widths and heights, and `scaled` gives an image at `imgsz`.
        """
        canvases, inner = canvas_sizes(sizes, self.imgsz), scaled_sizes(sizes, self.imgsz)
        margins = (canvases - inner) // 2
        found: dict[int, Array] = {}
        for width, height in np.unique(canvases, axis=0).tolist():
            alike = np.flatnonzero((canvases == (width, height)).all(axis=1)).tolist()
            while alike:
                indices = alike[: max(self.batch_pixels // (width * height), 1)]
                try:
                    images = [scaled(index) for index in indices]
                    rows = self._detect(self._letterbox(images, margins[indices], height, width))
                except RuntimeError as error:
                    if len(indices) == 1 or not is_out_of_memory(error):
                        raise
                    self.batch_pixels = len(indices) // 2 * width * height
                else:
                    found.update(zip(indices, rows, strict=True))
                    del alike[: len(indices)]
        return [
            _in_original_pixels(found[index], margins[index], inner[index], size)
            for index, size in enumerate(sizes)
        ]

    def on_images(self, images: list[Array]) -> list[Array]:
        """The same, for RGB images of any size."""
        sizes = np.array([image.shape[1::-1] for image in images])
        return self(lambda index: torch.from_numpy(scale_image(images[index], self.imgsz)), sizes)

    def _letterbox(self, images: list[Tensor], margins: Array, height: int, width: int) -> Tensor:
        """(images, height, width, 3) on the device. Those from the host go there in one copy."""
        shape = (len(images), height, width, 3)
        if images[0].is_cpu:
            canvases = host_bytes(math.prod(shape), self.device).view(shape).fill_(GREY)
        else:
            canvases = images[0].new_full(shape, GREY)
        for canvas, image, (left, top) in zip(canvases, images, margins.tolist(), strict=True):
            canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
        return canvases.to(self.device, non_blocking=True)

    @torch.inference_mode()
    def _detect(self, canvases: Tensor) -> list[Array]:
        images = canvases.permute(0, 3, 1, 2).contiguous(memory_format=memory_format(self.device))
        rows = self.detector.predict(images / 255, self.most, self.min_score)
        table = torch.cat(rows).cpu()
        if not table.isfinite().all():
            raise WorkError("the detector predicts boxes that are not finite.")
        return [part.double().numpy() for part in table.split(list(map(len, rows)))]


def _in_original_pixels(rows: Array, margin: Array, scaled_size: Array, size: Array) -> Array:
    corners = (rows[:, :4].reshape(-1, 2, 2) - margin) * (size / scaled_size)
    return np.hstack([sized(corners.clip(0, size).reshape(-1, 4)).round(3), rows[:, 4:]])
