"""Running a detector over images."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from repro.arrays import Array
from repro.data.cache import scale_image, scaled_sizes
from repro.data.split import Split
from repro.devices.cpu.tuning import PREDICT_BATCH_PIXELS
from repro.devices.tuning import memory_format, move_module
from repro.errors import WorkError, is_out_of_memory
from repro.inference.letterbox import letterbox, letterbox_sizes, undo_letterbox
from repro.inference.reparameterize import reparameterized
from repro.recipes.design import Settings
from repro.scoring.evaluation import cap_size
from repro.scoring.protocols import PROTOCOLS

MIN_SCORE = 0.001  # the confidence threshold: low, because AP needs the whole PR curve

_LEAST_GPU_BATCH_PIXELS = 16 * 640 * 640


class InferenceModel(nn.Module, ABC):
    """All that a `Predictor` needs of a detector."""

    method: str  # how `predict` gets from raw outputs to boxes, for the record

    @abstractmethod
    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        """For each image, up to `max_det` rows of xyxy, score and label, best first."""


def batch_pixels(settings: Settings, device: torch.device) -> int:
    """How many to predict on at once. Twice the training batch takes less memory than training."""
    if device.type == "cpu":
        return PREDICT_BATCH_PIXELS
    return max(2 * settings.batch * settings.imgsz**2, _LEAST_GPU_BATCH_PIXELS)


def stored_max_det(split: Split) -> int:
    """How many to store for each image, so that every protocol's cap can be applied later."""
    return max(1000, cap_size(split, PROTOCOLS["ultralytics-8.4"].cap))


class Predictor:
    """A fused copy of a detector, in float32 on the detector's device."""

    def __init__(
        self,
        detector: InferenceModel,
        imgsz: int,
        max_det: int,
        batch_pixels: int,
        min_score: float = MIN_SCORE,
    ) -> None:
        self.device = next(detector.parameters()).device
        self.detector = move_module(reparameterized(detector), self.device)
        self.imgsz, self.max_det, self.min_score = imgsz, max_det, min_score
        self.batch_pixels = batch_pixels  # halved whenever the GPU runs out of memory

    def __call__(self, scaled: Callable[[int], Tensor], sizes: Array) -> list[Array]:
        """For each image, rows of x, y, w, h, score and label in its original pixels.

        `sizes` are the original widths and heights, and `scaled` gives an image at `imgsz`.
        """
        canvases, inner = letterbox_sizes(sizes, self.imgsz), scaled_sizes(sizes, self.imgsz)
        margins = (canvases - inner) // 2
        found: dict[int, Array] = {}
        for width, height in np.unique(canvases, axis=0).tolist():
            alike = np.flatnonzero((canvases == (width, height)).all(axis=1)).tolist()
            while alike:
                indices = alike[: max(self.batch_pixels // (width * height), 1)]
                try:
                    images = [scaled(index) for index in indices]
                    rows = self._detect(
                        letterbox(images, margins[indices], height, width, self.device)
                    )
                except RuntimeError as error:
                    if len(indices) == 1 or not is_out_of_memory(error):
                        raise
                    self.batch_pixels = len(indices) // 2 * width * height
                else:
                    found.update(zip(indices, rows, strict=True))
                    del alike[: len(indices)]
        return [
            undo_letterbox(found[index], margins[index], inner[index], size)
            for index, size in enumerate(sizes)
        ]

    def on_images(self, images: list[Array]) -> list[Array]:
        """The same, for RGB images of any size."""
        sizes = np.array([image.shape[1::-1] for image in images])
        return self(lambda index: torch.from_numpy(scale_image(images[index], self.imgsz)), sizes)

    @torch.inference_mode()
    def _detect(self, canvases: Tensor) -> list[Array]:
        images = canvases.permute(0, 3, 1, 2).contiguous(memory_format=memory_format(self.device))
        rows = self.detector.predict(images / 255, self.max_det, self.min_score)
        table = torch.cat(rows).cpu()
        if not table.isfinite().all():
            raise WorkError("the detector predicts boxes that are not finite.")
        return [part.double().numpy() for part in table.split(list(map(len, rows)))]
