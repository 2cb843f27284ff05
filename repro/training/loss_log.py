"""An epoch's losses, read back from the device without ever leaving it idle."""

import math
from collections import deque
from typing import Any

import torch
from torch import Tensor

from repro.detectors.base import LossTerms
from repro.training.diagnosis import NotFiniteError


class LossLog:
    """Each loss is looked at one step late, once the device has the next step to work on."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._names: list[str] = []
        self._steps: list[list[float]] = []
        self._in_transit: deque[tuple[Tensor, Any]] = deque()

    def add(self, terms: LossTerms) -> None:
        self._names = list(terms)
        values = torch.stack(list(terms.values())).to("cpu", non_blocking=True)
        arrived = torch.get_device_module(self._device).Event()
        arrived.record()
        self._in_transit.append((values, arrived))
        self._receive(leave=1)

    def means(self) -> dict[str, float]:
        self._receive(leave=0)
        by_term = zip(self._names, zip(*self._steps, strict=True), strict=True)
        return {name: torch.tensor(values).mean().item() for name, values in by_term}

    def _receive(self, leave: int) -> None:
        while len(self._in_transit) > leave:
            values, arrived = self._in_transit.popleft()
            arrived.synchronize()
            self._steps.append(values.tolist())
            if not math.isfinite(sum(self._steps[-1])):
                raise NotFiniteError("the loss is not finite.")
