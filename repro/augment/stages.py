"""The stages of augmentation. Each says what it does to the boxes, beside what it does to pixels.

Boxes move on the host. Pixels move on the device, with static shapes, so fit a CUDA graph:

    mosaic ─> Affine ─> Flip ─> MixUp ─> HSV

Ultralytics flips last. That gives the same batch, since a sample and its partner flip alike.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from torch import Tensor

from repro.arrays import Array
from repro.augment.draws import Draws
from repro.augment.hsv import augment_hsv

# A box is dropped unless it is within these after the warp.
_MIN_SIDE = 2  # pixels
_MIN_AREA_RATIO = 0.1  # of its area before it was clipped to the output
_MAX_ASPECT_RATIO = 100


class Boxes(NamedTuple):
    """The gt boxes between two stages, in order of their row in the draws."""

    row: Array  # (gt,)
    label: Array  # (gt,)
    # (2, 2, gt): top left and bottom right, x and y. NumPy is slow along a short last axis.
    corners: Array

    def take(self, index: Array) -> "Boxes":
        return Boxes(*(column.take(index, axis=-1) for column in self))


class WarpStage(ABC):
    """Moves pixels along each axis. All such stages together cost one resampling."""

    @abstractmethod
    def boxes(self, boxes: Boxes, draws: Draws, size: int) -> Boxes: ...

    @abstractmethod
    def source_xy(self, xy: Array, draws: Draws, size: int) -> Array:
        """The inverse map: where these x and y of its output, (n, 2, size), are in its input."""


class PixelStage(ABC):
    """Changes the warped images, which are (n, 3, size, size) RGB in [0, 255]."""

    def boxes(self, boxes: Boxes, draws: Draws) -> Boxes:
        return boxes

    @abstractmethod
    def parameters(self, draws: Draws) -> Array:
        """What `pixels` needs to know. It is sent to the device as float32."""

    @abstractmethod
    def pixels(self, images: Tensor, parameters: Tensor) -> Tensor:
        """It may work in place. It must not branch on a value, as a graph could not hold that."""


class Affine(WarpStage):
    """Scale and translation, from the mosaic's canvas of twice the size to the output."""

    def boxes(self, boxes: Boxes, draws: Draws, size: int) -> Boxes:
        """Without those that ultralytics' `box_candidates` drops."""
        warped = (boxes.corners - size) * draws.scale.take(boxes.row)
        warped += draws.translation.T.take(boxes.row, axis=1)
        clipped = warped.clip(0, size)
        width, height = clipped[1] - clipped[0]
        unclipped_width, unclipped_height = warped[1] - warped[0]
        short_side = np.minimum(width, height)
        keep = (
            (short_side > _MIN_SIDE)
            & (width * height > _MIN_AREA_RATIO * (unclipped_width * unclipped_height))
            & (np.maximum(width, height) < _MAX_ASPECT_RATIO * short_side)
        )
        return boxes._replace(corners=clipped).take(np.flatnonzero(keep))

    def source_xy(self, xy: Array, draws: Draws, size: int) -> Array:
        return (xy - draws.translation[..., None]) / draws.scale[:, None, None] + size


class Flip(WarpStage):
    """Left to right, and top to bottom."""

    def boxes(self, boxes: Boxes, draws: Draws, size: int) -> Boxes:
        flipped = size - boxes.corners[::-1]  # x1 and x2 go to size − x2 and size − x1
        flips = draws.flips.T.take(boxes.row, axis=1)
        return boxes._replace(corners=np.where(flips, flipped, boxes.corners))

    def source_xy(self, xy: Array, draws: Draws, size: int) -> Array:
        return np.where(draws.flips[..., None], size - 1 - xy, xy)


class MixUp(PixelStage):
    """Zhang et al., 2018: a blend of two scenes, with the boxes of both.

    With partners, it takes the 2n rows of `Draws.scenes`, and gives n.
    """

    def boxes(self, boxes: Boxes, draws: Draws) -> Boxes:
        if draws.partners is None:
            return boxes
        is_partner, sample = np.divmod(boxes.row, len(draws))
        keep = np.flatnonzero((is_partner == 0) | (draws.mixup_ratio[sample] < 1))
        return boxes._replace(row=sample).take(keep[sample[keep].argsort(kind="stable")])

    def parameters(self, draws: Draws) -> Array:
        return draws.mixup_ratio

    def pixels(self, images: Tensor, parameters: Tensor) -> Tensor:
        if len(images) == len(parameters):
            return images
        samples, partners = images.chunk(2)
        return partners.lerp(samples, parameters[:, None, None, None]).floor_()


class HSV(PixelStage):
    """Jitter of hue, saturation and value."""

    def parameters(self, draws: Draws) -> Array:
        return draws.hsv_gains

    def pixels(self, images: Tensor, parameters: Tensor) -> Tensor:
        return augment_hsv(images, parameters)


WARP_STAGES: tuple[WarpStage, ...] = (Affine(), Flip())
PIXEL_STAGES: tuple[PixelStage, ...] = (MixUp(), HSV())
