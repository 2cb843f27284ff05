"""The random choices of an epoch. They follow from the seed and the epoch, and nothing else."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from repro.arrays import Array
from repro.recipes.design import Settings

_MIXUP_BETA = 32  # both parameters of the Beta distribution that the ratio is drawn from


@dataclass(frozen=True)
class Draws:
    """One row for each training sample, in the order in which they are seen."""

    tiles: Array  # (n, 4) image indices, from top left to bottom right; (n, 1) with mosaic off
    mosaic_centre: Array  # (n, 2): x and y where the tiles meet, on a canvas of twice `imgsz`
    scale: Array  # (n,)
    translation: Array  # (n, 2): x and y in the output at which the canvas's centre lands
    hsv_gains: Array  # (n, 3)
    flips: Array  # (n, 2): left to right, and top to bottom
    mixup_ratio: Array  # (n,): the sample's share of its blend, which is 1 if it is not mixed
    partners: "Draws | None" = None  # what each is mixed with, if the settings have mixup

    def __len__(self) -> int:
        return len(self.tiles)

    def __getitem__(self, rows: slice) -> Self:
        partners = self.partners and self.partners[rows]
        columns = {name: column[rows] for name, column in self._columns().items()}
        return type(self)(**columns, partners=partners)

    def scenes(self) -> "Draws":
        """All that has to be warped: the samples, and then their partners."""
        if self.partners is None:
            return self
        theirs = self.partners._columns()
        both = {
            name: np.concatenate([ours, theirs[name]]) for name, ours in self._columns().items()
        }
        return Draws(**both, partners=None)

    def _columns(self) -> dict[str, Array]:
        return {name: column for name, column in vars(self).items() if name != "partners"}


def draw_epoch(settings: Settings, images: int, seed: int, epoch: int) -> Draws:
    """Every row of a table sees the same draws, and a resumed run needs no saved generator."""
    rng = np.random.default_rng([seed, epoch])
    is_closed = epoch >= settings.epochs - settings.close_mosaic  # for mosaic and mixup alike

    def jitter(*shape: int) -> Array:
        return rng.uniform(-1, 1, (images, *shape))

    def placed(first_tiles: Array) -> dict[str, Array]:
        tiles = np.column_stack([first_tiles, rng.integers(images, size=(images, 3))])
        return {
            "tiles": tiles if settings.mosaic and not is_closed else tiles[:, :1],
            "mosaic_centre": ((1 + jitter(2) / 2) * settings.imgsz).astype(np.int64),
            "scale": 1 + jitter() * settings.scale_jitter,
            "translation": (0.5 + jitter(2) * settings.translate) * settings.imgsz,
        }

    draws = Draws(
        **placed(rng.permutation(images)),
        hsv_gains=1 + jitter(3) * [settings.hsv_h, settings.hsv_s, settings.hsv_v],
        flips=[settings.fliplr, settings.flipud] > rng.random((2, images)).T,
        mixup_ratio=np.ones(images),
        partners=None,
    )
    if not settings.mixup:
        return draws
    # Partners are drawn even once mixup is closed, so that one CUDA graph serves every epoch.
    is_mixed = (rng.random(images) < settings.mixup) & (not is_closed)
    ratio = np.where(is_mixed, rng.beta(_MIXUP_BETA, _MIXUP_BETA, images), 1)
    partners = replace(draws, **placed(rng.integers(images, size=images)), partners=None)
    return replace(draws, mixup_ratio=ratio, partners=partners)
