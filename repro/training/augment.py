"""Mosaic, zoom, shift, colour and flip, as tensor operations on the training device."""

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array, bounds, expand
from repro.training.batch import Batch, Labels
from repro.training.colour import jitter_colour
from repro.training.draws import Draws
from repro.training.machine import to_device
from repro.training.pixels import Pixels, grey_canvases, paste

# Which of a mosaic's tiles lie to the left of, and above, the point where they meet.
_BEFORE_MEETING = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])
_CPU_PIXELS_AT_ONCE = 640 * 640  # so that each step finds its input in the processor's cache


class Augmenter:
    """Makes training batches from draws."""

    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels
        images, split = pixels.images, pixels.images.split
        self.size = images.imgsz
        image = split.image[split.trainable]
        self._first_object = bounds(image, len(split))
        self._label = split.label[split.trainable]
        self._boxes = split.clipped[split.trainable] * images.gains[image]

    def batch(self, draws: Draws) -> Batch:
        count, size, device = len(draws), self.size, self.pixels.device
        images = torch.empty(
            (count, 3, size, size), device=device, memory_format=torch.channels_last
        )
        at_once = max(_CPU_PIXELS_AT_ONCE // size**2, 1) if device.type == "cpu" else count
        for start in range(0, count, at_once):
            some = draws[start : start + at_once]
            gains = to_device(torch.from_numpy(some.colour).float(), device)
            images[start : start + at_once] = jitter_colour(self._warped(some), gains)
        return Batch(images, self.labels(draws))

    def labels(self, draws: Draws) -> Labels:
        """The boxes that are still worth learning from after the draws."""
        size, tiles = self.size, draws.tiles.ravel()
        tile, place = expand(self._first_object[tiles + 1] - self._first_object[tiles])
        rows, sample = self._first_object[tiles][tile] + place, tile // draws.tiles.shape[1]
        placed = self._boxes[rows] + np.tile(self._origins(draws).reshape(-1, 2)[tile], 2)
        centred = (placed.clip(0, 2 * size) - size) * draws.zoom[sample, None]
        whole = centred + np.tile(draws.centre[sample], 2)
        boxes = whole.clip(0, size)

        sides = boxes[:, 2:] - boxes[:, :2]
        keep = (
            (sides.min(axis=1) > 2)
            & (sides.prod(axis=1) > 0.1 * (whole[:, 2:] - whole[:, :2]).prod(axis=1))
            & (sides.max(axis=1) < 100 * sides.min(axis=1))
        )
        flipped = draws.flip[sample]
        boxes[flipped, 0::2] = size - boxes[flipped, 2::-2]
        return Labels(sample[keep], self._label[rows][keep], boxes[keep].astype(np.float32))

    def _origins(self, draws: Draws) -> Array:
        """(samples, tiles, 2): each tile's top left corner on the canvas."""
        sizes = self.pixels.images.sizes[draws.tiles]
        if draws.tiles.shape[1] == 1:
            return self.size // 2 + (self.size - sizes) // 2
        return draws.meeting[:, None] - sizes * _BEFORE_MEETING

    def _warped(self, draws: Draws) -> Tensor:
        """Zoom, shift and flip are together one bilinear resampling along each axis."""
        count, size = len(draws), self.size
        side = 2 * size + 2  # a frame of one grey pixel stands for all that lies beyond
        canvases = grey_canvases(count, side, side, self.pixels.device)
        origins = self._origins(draws).tolist()
        for canvas, tiles, corners in zip(canvases, draws.tiles.tolist(), origins, strict=True):
            for tile, (left, top) in zip(tiles, corners, strict=True):
                paste(self.pixels[tile], canvas[1:-1, 1:-1], left, top)

        output = np.tile(np.arange(size), (count, 2, 1))
        output[draws.flip, 0] = np.arange(size)[::-1]
        source = (output - draws.centre[..., None]) / draws.zoom[:, None, None] + size + 1
        places = torch.from_numpy(source.clip(0, side - 1)).float()
        return _resample(canvases, *to_device(places, canvases.device).unbind(1))


def _resample(canvases: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Read (n, side, side, 3) canvases at (n, size) columns and rows, into (n, 3, size, size)."""
    (count, side, _, _), size = canvases.shape, x.shape[1]
    left, top = x.long().clamp(max=side - 2), y.long().clamp(max=side - 2)
    lines = canvases.view(count * side, side * 3)
    line = (top + side * torch.arange(count, device=top.device)[:, None]).flatten()
    rows = lines.index_select(0, line).float()
    rows.lerp_(lines.index_select(0, line + 1).float(), (y - top).view(-1, 1))
    rows = rows.view(count, size, side, 3).permute(0, 3, 1, 2)
    before, after = (
        rows.gather(3, column[:, None, None].expand(-1, 3, size, -1)) for column in (left, left + 1)
    )
    return before.lerp_(after, (x - left)[:, None, None]).round_()
