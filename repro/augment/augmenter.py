"""Running the stages in turn: boxes on the host, and pixels on the device."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from repro.augment.batch import Batch, Labels
from repro.augment.draws import Draws
from repro.augment.mosaic import Mosaic
from repro.augment.pixels import Pixels
from repro.augment.stages import PIXEL_STAGES, WARP_STAGES
from repro.augment.warp import WarpTable, warp
from repro.devices.cpu.tuning import AUGMENT_BATCH_PIXELS
from repro.devices.transfer import to_device

# For `augment_pixels`. By default inductor stores more tensors, and moves three times the bytes.
INDUCTOR_OPTIONS = {
    "realize_reads_threshold": 64,
    "realize_acc_reads_threshold": 64,
    "realize_opcount_threshold": 200,
}


def augment_pixels(pixels: Tensor, table: Sequence[Tensor], layout: torch.memory_format) -> Tensor:
    """From a flat uint8 buffer to (n, 3, size, size) RGB in [0, 1]. Fit to compile and capture.

    `table` is a `WarpTable`, and then the parameters of each pixel stage.
    """
    warp_columns = len(WarpTable._fields)
    images = warp(pixels, WarpTable(*table[:warp_columns]))
    for stage, parameters in zip(PIXEL_STAGES, table[warp_columns:], strict=True):
        images = stage.pixels(images, parameters)
    return images.div_(255).contiguous(memory_format=layout)


class Augmenter:
    """Makes training batches from draws."""

    def __init__(self, pixels: Pixels, layout: torch.memory_format = torch.channels_last) -> None:
        self.pixels, self.layout = pixels, layout
        self.imgsz, self.mosaic = pixels.images.imgsz, Mosaic(pixels)

    def batch(self, draws: Draws) -> Batch:
        batch_size, size, device = len(draws), self.imgsz, self.pixels.device
        if device.type != "cpu":
            return Batch(self._images(draws), self.labels(draws))
        images = torch.empty((batch_size, 3, size, size), memory_format=self.layout)
        chunk = max(AUGMENT_BATCH_PIXELS // size**2, 1)
        for start in range(0, batch_size, chunk):
            images[start : start + chunk] = self._images(draws[start : start + chunk])
        return Batch(images, self.labels(draws))

    def labels(self, draws: Draws) -> Labels:
        scenes = draws.scenes()
        boxes = self.mosaic.boxes(scenes)
        for warp_stage in WARP_STAGES:
            boxes = warp_stage.boxes(boxes, scenes, self.imgsz)
        for pixel_stage in PIXEL_STAGES:
            boxes = pixel_stage.boxes(boxes, draws)
        xyxy = boxes.corners.reshape(4, -1).T.astype(np.float32, order="C")
        return Labels(boxes.row, boxes.label, xyxy)

    def pixel_inputs(self, draws: Draws) -> tuple[Tensor, list[Tensor]]:
        """The arguments of `augment_pixels`: pixels on the device, and a table on the host."""
        scenes = draws.scenes()
        xy = np.tile(np.arange(self.imgsz), (len(scenes), 2, 1))  # each column's x, each row's y
        for stage in reversed(WARP_STAGES):
            xy = stage.source_xy(xy, scenes, self.imgsz)
        pixels, table = self.mosaic.warp_inputs(scenes, xy)
        parameters = (stage.parameters(draws).astype(np.float32) for stage in PIXEL_STAGES)
        return pixels, [*table, *map(torch.from_numpy, parameters)]

    def _images(self, draws: Draws) -> Tensor:
        if self.pixels.device.type == "cpu" and (draws.mixup_ratio == 1).all():
            draws = replace(draws, partners=None)  # only a graph needs the same shapes each time
        pixels, table = self.pixel_inputs(draws)
        table = [to_device(column, pixels.device) for column in table]
        return augment_pixels(pixels, table, self.layout)
