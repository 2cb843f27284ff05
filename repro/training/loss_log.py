"""An epoch's losses, read back from the device without ever leaving it idle."""

import math
from collections import deque
from typing import Any

import torch
from torch import Tensor

from repro.detectors.base import LossTerms
from repro.training.diagnosis import NotFiniteError


class LossLog:
    """Reads each loss one step late, when the next step is already queued on the device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._names: list[str] = []
        self._losses_by_step: list[list[float]] = []
        self._pending: deque[tuple[Tensor, Any]] = deque()

    def add(self, terms: LossTerms) -> None:
        """Record a step's loss terms. Raises `NotFiniteError` for those of the step before."""
        self._names = list(terms)
        values = torch.stack(list(terms.values())).to("cpu", non_blocking=True)
        copy_done = torch.get_device_module(self._device).Event()
        copy_done.record()
        self._pending.append((values, copy_done))
        self._read_back(keep_pending=1)

    def means(self) -> dict[str, float]:
        self._read_back(keep_pending=0)
        losses_by_term = zip(*self._losses_by_step, strict=True)
        return {
            name: torch.tensor(losses).mean().item()
            for name, losses in zip(self._names, losses_by_term, strict=True)
        }

    def _read_back(self, keep_pending: int) -> None:
        while len(self._pending) > keep_pending:
            values, copy_done = self._pending.popleft()
            copy_done.synchronize()
            losses = values.tolist()
            self._losses_by_step.append(losses)
            if not math.isfinite(sum(losses)):
                raise NotFiniteError("the training loss is NaN or infinite.")
