"""The random choices of an epoch. They follow from the seed and the epoch, and nothing else."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from repro.arrays import Array
from repro.recipes.design import Settings


@dataclass(frozen=True)
class Draws:
    """One row for each training sample, in the order in which they are seen."""

    tiles: Array  # (n, 4) image indices, from top left to bottom right; (n, 1) with mosaic off
    mosaic_centre: Array  # (n, 2): x and y where the tiles meet, on a canvas of twice `imgsz`
    scale: Array  # (n,)
    translation: Array  # (n, 2): x and y in the output at which the canvas's centre lands
    hsv_gains: Array  # (n, 3)
    flip: Array  # (n,): left to right

    def __len__(self) -> int:
        return len(self.tiles)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


def draw_epoch(settings: Settings, images: int, seed: int, epoch: int) -> Draws:
    """Every row of a table sees the same draws, and a resumed run needs no saved generator."""
    rng = np.random.default_rng([seed, epoch])

    def jitter(*shape: int) -> Array:
        return rng.uniform(-1, 1, (images, *shape))

    tiles = np.column_stack([rng.permutation(images), rng.integers(images, size=(images, 3))])
    mosaic = settings.mosaic and epoch < settings.epochs - settings.close_mosaic
    return Draws(
        tiles=tiles if mosaic else tiles[:, :1],
        mosaic_centre=((1 + jitter(2) / 2) * settings.imgsz).astype(np.int64),
        scale=1 + jitter() * settings.scale_jitter,
        translation=(0.5 + jitter(2) * settings.translate) * settings.imgsz,
        hsv_gains=1 + jitter(3) * [settings.hsv_h, settings.hsv_s, settings.hsv_v],
        flip=rng.random(images) < settings.fliplr,
    )
