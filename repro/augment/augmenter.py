"""Mosaic, zoom, shift, colour and flip: the boxes on the host, and the pixels on the device."""

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array, offsets_from_ids, ragged_indices
from repro.augment.batch import Batch, Labels
from repro.augment.draws import Draws
from repro.augment.pixels import Pixels
from repro.augment.warp import WarpTable, augment_pixels
from repro.devices.cpu.tuning import AUGMENT_BATCH_PIXELS
from repro.devices.transfer import to_device

# Which of a mosaic's tiles lie to the left of, and above, the point where they meet.
_BEFORE_MEETING = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])


class Augmenter:
    """Makes training batches from draws."""

    def __init__(self, pixels: Pixels, layout: torch.memory_format = torch.channels_last) -> None:
        self.pixels, self.layout = pixels, layout
        images, split = pixels.images, pixels.images.split
        self.size = images.imgsz
        image = split.image[split.trainable]
        self._first_object = offsets_from_ids(image, len(split))
        self._label = split.label[split.trainable]
        # (4, objects), a coordinate at a time: NumPy is slow along an axis of length 4.
        self._xyxy = (split.clipped[split.trainable] * images.gains[image]).T.copy()

    def batch(self, draws: Draws) -> Batch:
        count, size, device = len(draws), self.size, self.pixels.device
        if device.type != "cpu":
            return Batch(self._images(draws), self.labels(draws))
        images = torch.empty((count, 3, size, size), memory_format=self.layout)
        at_once = max(AUGMENT_BATCH_PIXELS // size**2, 1)
        for start in range(0, count, at_once):
            images[start : start + at_once] = self._images(draws[start : start + at_once])
        return Batch(images, self.labels(draws))

    def labels(self, draws: Draws) -> Labels:
        """The boxes that are still worth learning from after the draws."""
        size, tiles = self.size, draws.tiles.ravel()
        per_tile = self._first_object[tiles + 1] - self._first_object[tiles]
        per_sample = per_tile.reshape(len(draws), -1).sum(axis=1)
        tile, place = ragged_indices(per_tile)
        objects = self._first_object[tiles][tile] + place

        # (2, 2, objects): both corners, x and y.
        whole = self._xyxy.take(objects, axis=1).reshape(2, 2, -1)
        whole += self._origins(draws).reshape(-1, 2).T.astype(float).repeat(per_tile, axis=1)
        whole = (whole.clip(0, 2 * size) - size) * draws.zoom.repeat(per_sample)
        whole += draws.centre.T.repeat(per_sample, axis=1)
        clipped = whole.clip(0, size)

        (width, height), (whole_width, whole_height) = clipped[1] - clipped[0], whole[1] - whole[0]
        short_side = np.minimum(width, height)
        kept = np.flatnonzero(
            (short_side > 2)
            & (width * height > 0.1 * (whole_width * whole_height))
            & (np.maximum(width, height) < 100 * short_side)
        )
        sample, xyxy = tile[kept] // draws.tiles.shape[1], clipped.reshape(4, -1).take(kept, axis=1)
        xyxy[0::2] = np.where(draws.flip[sample], size - xyxy[2::-2], xyxy[0::2])
        return Labels(sample, self._label[objects[kept]], xyxy.T.astype(np.float32, order="C"))

    def warp_inputs(self, draws: Draws) -> tuple[Tensor, WarpTable]:
        """The pixels on the device, and the table on the host. Its shapes hold with mosaic off."""
        count, size = len(draws), self.size
        output = np.tile(np.arange(size), (count, 2, 1))
        output[draws.flip, 0] = np.arange(size)[::-1]
        # The canvas has a frame of one grey pixel, which stands for all that lies beyond it.
        xy = (output - draws.centre[..., None]) / draws.zoom[:, None, None] + size + 1
        xy = xy.clip(0, 2 * size + 1).astype(np.float32)

        origins = self._origins(draws) + 1
        ends = origins + self.pixels.images.sizes[draws.tiles]
        first_read = xy.min(axis=2).astype(np.int64).clip(min=1)[:, None]
        end_read = (xy.max(axis=2).astype(np.int64) + 2).clip(max=2 * size + 1)[:, None]
        top_left = first_read.clip(origins, ends)
        visible = np.concatenate([top_left, end_read.clip(top_left, ends)], axis=2)
        crops = (visible - np.tile(origins, 2)).reshape(-1, 4)
        pixels, start, pitch = self.pixels.crops(draws.tiles.ravel(), crops)

        # With mosaic off, the one image is the bottom right tile, and the others are empty.
        tiles = np.zeros((count, 4, 6), np.int64)
        used = np.column_stack([visible.reshape(-1, 4), start, pitch]).reshape(count, -1, 6)
        tiles[:, -used.shape[1] :] = used
        seam = origins[:, -1].copy()
        columns = tiles.reshape(count, 2, 2, 6), seam, xy, draws.colour.astype(np.float32)
        return pixels, WarpTable(*map(torch.from_numpy, columns))

    def _images(self, draws: Draws) -> Tensor:
        pixels, table = self.warp_inputs(draws)
        table = WarpTable(*(to_device(column, pixels.device) for column in table))
        return augment_pixels(pixels, table, self.layout)

    def _origins(self, draws: Draws) -> Array:
        """(samples, tiles, 2): each tile's top left corner on the canvas."""
        sizes = self.pixels.images.sizes[draws.tiles]
        if draws.tiles.shape[1] == 1:
            return self.size // 2 + (self.size - sizes) // 2
        return draws.meeting[:, None] - sizes * _BEFORE_MEETING
