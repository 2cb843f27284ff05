"""Mosaic, scale, translation, HSV and flip: boxes on the host, and pixels on the device."""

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

# For each of the four tiles: whether it lies left of the mosaic centre, and whether above it.
_LEFT_AND_ABOVE = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])

# A box is dropped unless it is within these after the warp.
_MIN_SIDE = 2  # pixels
_MIN_AREA_RATIO = 0.1  # of its area before it was clipped to the output
_MAX_ASPECT_RATIO = 100


class Augmenter:
    """Makes training batches from draws."""

    def __init__(self, pixels: Pixels, layout: torch.memory_format = torch.channels_last) -> None:
        self.pixels, self.layout = pixels, layout
        images, split = pixels.images, pixels.images.split
        self.imgsz = images.imgsz
        image = split.image[split.trainable]
        self._gt_starts = offsets_from_ids(image, len(split))
        self._label = split.label[split.trainable]
        # (4, objects), a coordinate at a time: NumPy is slow along an axis of length 4.
        self._xyxy = (split.clipped_xyxy[split.trainable] * images.gains[image]).T.copy()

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
        """The gt boxes after the draws, less those that ultralytics' `box_candidates` drops."""
        size, tiles = self.imgsz, draws.tiles.ravel()
        gt_per_tile = self._gt_starts[tiles + 1] - self._gt_starts[tiles]
        gt_per_sample = gt_per_tile.reshape(len(draws), -1).sum(axis=1)
        tile, index_in_tile = ragged_indices(gt_per_tile)
        gt_index = self._gt_starts[tiles][tile] + index_in_tile

        # (2, 2, gt): top left and bottom right, x and y. Onto the canvas, then into the output.
        warped = self._xyxy.take(gt_index, axis=1).reshape(2, 2, -1)
        origins = self._tile_origins(draws).reshape(-1, 2).T.astype(float)
        warped += origins.repeat(gt_per_tile, axis=1)
        warped = (warped.clip(0, 2 * size) - size) * draws.scale.repeat(gt_per_sample)
        warped += draws.translation.T.repeat(gt_per_sample, axis=1)
        clipped = warped.clip(0, size)

        width, height = clipped[1] - clipped[0]
        unclipped_width, unclipped_height = warped[1] - warped[0]
        short_side = np.minimum(width, height)
        keep = np.flatnonzero(
            (short_side > _MIN_SIDE)
            & (width * height > _MIN_AREA_RATIO * (unclipped_width * unclipped_height))
            & (np.maximum(width, height) < _MAX_ASPECT_RATIO * short_side)
        )
        sample = tile[keep] // draws.tiles.shape[1]
        xyxy = clipped.reshape(4, -1).take(keep, axis=1)
        # A flip takes x1 and x2 to size − x2 and size − x1.
        xyxy[0::2] = np.where(draws.flip[sample], size - xyxy[2::-2], xyxy[0::2])
        return Labels(sample, self._label[gt_index[keep]], xyxy.T.astype(np.float32, order="C"))

    def warp_inputs(self, draws: Draws) -> tuple[Tensor, WarpTable]:
        """The arguments of `augment_pixels`: pixels on the device, and a table on the host.

        The table's shapes are the same with mosaic on and off, so one CUDA graph serves both.
        """
        batch_size, size = len(draws), self.imgsz
        # The inverse affine map, (samples, 2, size): the canvas x of each output column, and the y
        # of each row. The canvas has a border of one grey pixel, which stands for all beyond it.
        output_xy = np.tile(np.arange(size), (batch_size, 2, 1))
        output_xy[draws.flip, 0] = np.arange(size)[::-1]
        xy = (output_xy - draws.translation[..., None]) / draws.scale[:, None, None] + size + 1
        xy = xy.clip(0, 2 * size + 1).astype(np.float32)

        # Only the part of each tile that the map reads has to be on the device.
        origins = self._tile_origins(draws) + 1
        ends = origins + self.pixels.images.sizes[draws.tiles]
        read_start = xy.min(axis=2).astype(np.int64).clip(min=1)[:, None]
        read_end = (xy.max(axis=2).astype(np.int64) + 2).clip(max=2 * size + 1)[:, None]
        top_left = read_start.clip(origins, ends)
        visible_xyxy = np.concatenate([top_left, read_end.clip(top_left, ends)], axis=2)
        crop_xyxy = (visible_xyxy - np.tile(origins, 2)).reshape(-1, 4)
        pixels, start, pitch = self.pixels.crops(draws.tiles.ravel(), crop_xyxy)

        # With mosaic off, the image is the bottom right tile, and the others are empty.
        tiles = np.zeros((batch_size, 4, 6), np.int64)
        used_tiles = np.column_stack([visible_xyxy.reshape(-1, 4), start, pitch])
        tiles[:, -draws.tiles.shape[1] :] = used_tiles.reshape(batch_size, -1, 6)
        return pixels, WarpTable(
            tiles=torch.from_numpy(tiles.reshape(batch_size, 2, 2, 6)),
            mosaic_centre=torch.from_numpy(origins[:, -1].copy()),
            xy=torch.from_numpy(xy),
            hsv_gains=torch.from_numpy(draws.hsv_gains.astype(np.float32)),
        )

    def _images(self, draws: Draws) -> Tensor:
        pixels, table = self.warp_inputs(draws)
        table = WarpTable(*(to_device(column, pixels.device) for column in table))
        return augment_pixels(pixels, table, self.layout)

    def _tile_origins(self, draws: Draws) -> Array:
        """(samples, tiles, 2): each tile's top left corner on the canvas."""
        sizes = self.pixels.images.sizes[draws.tiles]
        if draws.tiles.shape[1] == 1:
            return self.imgsz // 2 + (self.imgsz - sizes) // 2
        return draws.mosaic_centre[:, None] - sizes * _LEFT_AND_ABOVE
