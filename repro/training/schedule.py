"""The learning rate, momentum and accumulation at each step, as in ultralytics 8.0."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from repro.recipes.design import Settings

MIN_WARMUP_STEPS = 100
_MILESTONES_OF_12 = (8, 11)  # of `schedule: steps`: the lr drops tenfold after 8 and 11 twelfths


class Hyperparameters(NamedTuple):
    lr: float
    bias_lr: float
    momentum: float
    accumulate: int  # batches per optimizer step


@dataclass(frozen=True)
class Schedule:
    """A step is one batch, counted from 0 across the whole run."""

    settings: Settings
    steps_per_epoch: int

    @property
    def warmup_steps(self) -> int:
        epochs = self.settings.warmup_epochs
        if not epochs:
            return 0
        return max(round(epochs * self.steps_per_epoch), MIN_WARMUP_STEPS)

    @property
    def weight_decay(self) -> float:
        """Scaled by the images per optimizer step, so that decay per epoch is the same."""
        settings = self.settings
        images = settings.batch * self.at(self.warmup_steps).accumulate
        return settings.weight_decay * images / settings.nominal_batch

    def at(self, step: int) -> Hyperparameters:
        settings = self.settings
        epoch = step // self.steps_per_epoch
        if settings.schedule == "steps":
            passed = [m for m in _MILESTONES_OF_12 if 12 * epoch >= m * settings.epochs]
            lr = settings.lr0 / 10 ** len(passed)
        elif settings.schedule == "cosine":
            fallen = (1 - math.cos(math.pi * epoch / settings.epochs)) / 2
            lr = settings.lr0 * (1 - (1 - settings.lrf) * fallen)
        else:
            lr = settings.lr0 * (1 - (1 - settings.lrf) * epoch / settings.epochs)

        def warmup(start: float, end: float) -> float:
            if step >= self.warmup_steps:
                return end
            return start + (end - start) * step / self.warmup_steps

        return Hyperparameters(
            lr=warmup(0, lr),
            bias_lr=warmup(settings.warmup_bias_lr, lr),
            momentum=warmup(settings.warmup_momentum, settings.momentum),
            accumulate=max(round(warmup(1, settings.nominal_batch / settings.batch)), 1),
        )
