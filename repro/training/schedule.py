"""The learning rate, momentum and accumulation at each step, as in ultralytics 8.0."""

from dataclasses import dataclass
from typing import NamedTuple

from repro.recipes.design import Settings

MIN_WARMUP_STEPS = 100


class Hyperparameters(NamedTuple):
    lr: float
    bias_lr: float
    momentum: float
    accumulate: int  # batches to one update of the weights


@dataclass(frozen=True)
class Schedule:
    """A step is one batch, counted from 0 across the whole run."""

    settings: Settings
    steps_per_epoch: int

    @property
    def warmup_steps(self) -> int:
        epochs = self.settings.warmup_epochs
        return max(round(epochs * self.steps_per_epoch), MIN_WARMUP_STEPS) if epochs else 0

    @property
    def weight_decay(self) -> float:
        """Scaled to the number of images in an update, so that an epoch decays by the same."""
        settings = self.settings
        images = settings.batch * self.at(self.warmup_steps).accumulate
        return settings.weight_decay * images / settings.nominal_batch

    def at(self, step: int) -> Hyperparameters:
        settings = self.settings
        epoch = step // self.steps_per_epoch
        lr = settings.lr0 * (1 - (1 - settings.lrf) * epoch / settings.epochs)
        if settings.schedule == "steps":  # a tenth after 8 of 12 epochs, and again after 11
            lr = settings.lr0 / 10 ** sum(12 * epoch >= at * settings.epochs for at in (8, 11))

        def warmed(start: float, end: float) -> float:
            warming = step < self.warmup_steps
            return start + (end - start) * step / self.warmup_steps if warming else end

        return Hyperparameters(
            lr=warmed(0, lr),
            bias_lr=warmed(settings.warmup_bias_lr, lr),
            momentum=warmed(settings.warmup_momentum, settings.momentum),
            accumulate=max(round(warmed(1, settings.nominal_batch / settings.batch)), 1),
        )
