"""Resampling a batch of mosaics, with static shapes.

The plain algorithm is to paste four tiles around the mosaic centre on a grey canvas,
(2 × size, 2 × size, 3), and to resample that to (size, size, 3) with `cv2.warpAffine` for the
scale, translation and flips. Here there is no canvas. With no rotation the warp is separable, so
each canvas row that is needed is read straight from the two tiles that it crosses.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from repro.models.yolo import PAD_VALUE


class WarpTable(NamedTuple):
    """What `warp` needs to know of n scenes. Coordinates are the canvas's."""

    # (n, 2, 2, 6): for the tiles above and below the mosaic centre, left and right of it: the xyxy
    # of the visible part, then the byte at which that starts in the buffer, and its row pitch.
    tiles: Tensor
    mosaic_centre: Tensor  # (n, 2): x and y of the point where the tiles meet
    xy: Tensor  # (n, 2, size): where each column, and each row, of the output is read


def warp(pixels: Tensor, table: WarpTable) -> Tensor:
    """From a flat uint8 buffer to (n, 3, size, size) RGB in [0, 255]. Bilinear, rows first."""
    x, y = table.xy.unbind(1)
    size = x.shape[1]
    left, top = x.long(), y.long()  # each (n, size)
    rows = _canvas_rows(pixels, table, top).float()
    rows.lerp_(_canvas_rows(pixels, table, top + 1).float(), (y - top)[..., None, None])
    rows = rows.permute(0, 3, 1, 2)  # (n, 3, size, 2 × (size + 1))

    def columns(canvas_x: Tensor) -> Tensor:
        index = (canvas_x - table.mosaic_centre[:, :1] + size + 1).clamp(0, 2 * size + 1)
        return rows.gather(3, index[:, None, None].expand(-1, 3, size, -1))

    return columns(left).lerp_(columns(left + 1), (x - left)[:, None, None]).round_()


def _canvas_rows(pixels: Tensor, table: WarpTable, y: Tensor) -> Tensor:
    """(n, rows, 2 × (size + 1), 3) uint8: canvas rows `y`, (n, rows), around the mosaic centre.

    No tile is wider than `size`, so each end is grey, and stands for all that lies beyond it.
    """
    batch_size, device = len(y), y.device
    span = table.xy.shape[2] + 1  # pixels that are read on each side of the mosaic centre
    x1, y1, x2, y2, start, pitch = table.tiles.unbind(3)
    # (n, 1, 2): the canvas x at which the left span starts, and the right
    span_x = table.mosaic_centre[:, :1, None] + span * torch.arange(-1, 1, device=device)

    # Each half of a row is a run of bytes in the buffer. It may reach into other rows and images.
    below_centre = y >= table.mosaic_centre[:, 1:]
    left_tile = 4 * torch.arange(batch_size, device=device)[:, None] + 2 * below_centre
    tile = left_tile[..., None] + torch.arange(2, device=device)  # (n, rows, 2)
    y = y[..., None]
    in_tile = (y1.take(tile) <= y) & (y < y2.take(tile))
    offset = (start + 3 * (span_x - x1) - y1 * pitch).take(tile) + y * pitch.take(tile)
    runs = pixels.unfold(0, 3 * span, 1).index_select(0, (offset * in_tile).flatten())

    # where(mask, runs, PAD_VALUE), as in-place arithmetic. The wrap-around of uint8 cancels out.
    byte_x = span_x[..., None] + torch.arange(3 * span, device=device) // 3
    in_columns = ((x1[..., None] <= byte_x) & (byte_x < x2[..., None])).byte().flatten(0, 2)
    masks = F.pad(in_columns, [0, 0, 1, 0])  # the first is for rows outside their tile
    mask = masks.index_select(0, ((tile + 1) * in_tile).flatten())
    return runs.sub_(PAD_VALUE).mul_(mask).add_(PAD_VALUE).view(batch_size, -1, 2 * span, 3)
