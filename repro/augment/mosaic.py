"""Where augmentation starts: four tiles, or one, on a grey canvas of twice the input size."""

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array, offsets_from_ids, ragged_indices
from repro.augment.draws import Draws
from repro.augment.pixels import Pixels
from repro.augment.stages import Boxes
from repro.augment.warp import WarpTable

# For each of the four tiles: whether it lies left of the mosaic centre, and whether above it.
_LEFT_AND_ABOVE = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])


class Mosaic:
    def __init__(self, pixels: Pixels) -> None:
        self.pixels, self.size = pixels, pixels.images.imgsz
        split = pixels.images.split
        image = split.image[split.trainable]
        self._gt_starts = offsets_from_ids(image, len(split))
        self._label = split.label[split.trainable]
        xyxy = split.clipped_xyxy[split.trainable] * pixels.images.gains[image]
        self._corners = xyxy.T.copy().reshape(2, 2, -1)

    def boxes(self, draws: Draws) -> Boxes:
        """Those of every tile, clipped to the canvas."""
        tiles = draws.tiles.ravel()
        gt_per_tile = self._gt_starts[tiles + 1] - self._gt_starts[tiles]
        tile, index_in_tile = ragged_indices(gt_per_tile)
        gt_index = self._gt_starts[tiles][tile] + index_in_tile
        origins = self.tile_origins(draws).reshape(-1, 2).T.astype(float)
        corners = self._corners.take(gt_index, axis=2)
        corners += origins.repeat(gt_per_tile, axis=1)
        row = tile // draws.tiles.shape[1]
        return Boxes(row, self._label[gt_index], corners.clip(0, 2 * self.size))

    def warp_inputs(self, draws: Draws, canvas_xy: Array) -> tuple[Tensor, WarpTable]:
        """The arguments of `warp`, to read the canvas at these x and y, (n, 2, size).

        The pixels are on the device, and the table on the host. Its shapes are the same with mosaic
        on and off, so one CUDA graph serves both.
        """
        batch_size, size = len(draws), self.size
        # The canvas gets a border of one grey pixel, which stands for all beyond it.
        xy = (canvas_xy + 1).clip(0, 2 * size + 1).astype(np.float32)
        origins = self.tile_origins(draws) + 1

        # Only the part of each tile that is read has to be on the device.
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
        )

    def tile_origins(self, draws: Draws) -> Array:
        """(n, tiles, 2): each tile's top left corner on the canvas."""
        sizes = self.pixels.images.sizes[draws.tiles]
        if draws.tiles.shape[1] == 1:
            return self.size // 2 + (self.size - sizes) // 2
        return draws.mosaic_centre[:, None] - sizes * _LEFT_AND_ABOVE
