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
from repro.scoring.evaluation import effective_max_det
from repro.scoring.protocols import PROTOCOLS

MIN_SCORE = 0.001  # the confidence threshold: low, because AP needs the whole PR curve

_MIN_GPU_BATCH_PIXELS = 16 * 640 * 640


class InferenceModel(nn.Module, ABC):
    """All that a `Predictor` needs of a detector."""

    method: str  # how `predict` gets from raw outputs to boxes, for the record
    nms_iou: float | None = None  # None if it predicts without NMS
    size_multiple = 32  # of the sides of the letterbox

    @abstractmethod
    def predict(self, images: Tensor, max_det: int, min_score: float) -> list[Tensor]:
        """For each image, up to `max_det` rows of xyxy, score and label, best first."""


def batch_pixels(settings: Settings, device: torch.device) -> int:
    """Pixels in an inference batch. Twice the training batch takes less memory than training."""
    if device.type == "cpu":
        return PREDICT_BATCH_PIXELS
    return max(2 * settings.batch * settings.imgsz**2, _MIN_GPU_BATCH_PIXELS)


def stored_max_det(split: Split) -> int:
    """Detections to store for each image, so that any protocol's max_det can be applied later."""
    return max(1000, effective_max_det(split, PROTOCOLS["ultralytics-8.4"].limit))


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

    def __call__(self, load_scaled: Callable[[int], Tensor], sizes: Array) -> list[Array]:
        """For each image, rows of xywh, score and label in its original pixels.

        `sizes` are the original widths and heights, and `load_scaled` gives an image at `imgsz`.
        """
        canvas_sizes = letterbox_sizes(sizes, self.imgsz, self.detector.size_multiple)
        image_sizes = scaled_sizes(sizes, self.imgsz)
        pads = (canvas_sizes - image_sizes) // 2
        detections: dict[int, Array] = {}
        for width, height in np.unique(canvas_sizes, axis=0).tolist():  # a batch has one shape
            pending = np.flatnonzero((canvas_sizes == (width, height)).all(axis=1)).tolist()
            while pending:
                indices = pending[: max(self.batch_pixels // (width * height), 1)]
                try:
                    images = [load_scaled(index) for index in indices]
                    batch_detections = self._detect(
                        letterbox(images, pads[indices], height, width, self.device)
                    )
                except RuntimeError as error:
                    if len(indices) == 1 or not is_out_of_memory(error):
                        raise
                    self.batch_pixels = len(indices) // 2 * width * height
                else:
                    detections.update(zip(indices, batch_detections, strict=True))
                    del pending[: len(indices)]
        return [
            undo_letterbox(detections[index], pads[index], image_sizes[index], size)
            for index, size in enumerate(sizes)
        ]

    def on_images(self, images: list[Array]) -> list[Array]:
        """The same, for RGB images of any size."""
        sizes = np.array([image.shape[1::-1] for image in images])
        return self(lambda index: torch.from_numpy(scale_image(images[index], self.imgsz)), sizes)

    @torch.inference_mode()
    def _detect(self, canvases: Tensor) -> list[Array]:
        images = canvases.permute(0, 3, 1, 2).contiguous(memory_format=memory_format(self.device))
        per_image = self.detector.predict(images / 255, self.max_det, self.min_score)
        detections = torch.cat(per_image).cpu()  # one copy to the host for the whole batch
        if not detections.isfinite().all():
            raise WorkError("the detector predicts boxes that are not finite.")
        counts = [len(rows) for rows in per_image]
        return [rows.double().numpy() for rows in detections.split(counts)]
