"""A network's parameter count and GFLOPs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from typing import NamedTuple, Self

import torch
from torch import nn

from repro.models.flop_counter import FlopCounter
from repro.recipes.metrics import GFLOPS_IMGSZ

# Is given the copy of the network that will run, and its counter. Its context holds the pass.
Observer = Callable[[nn.Module, FlopCounter], AbstractContextManager[object]]


class Flops(NamedTuple):
    """Twice the multiply-accumulates for one image, in billions."""

    gflops: float  # by thop's rules, as papers count
    gflops_missed: float  # in convolutions and matrix products that those rules do not see

    @classmethod
    def of_macs(cls, counted: float, missed: float) -> Self:
        return cls(2 * counted / 1e9, 2 * missed / 1e9)


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_flops(
    network: nn.Module, imgsz: int = GFLOPS_IMGSZ, observer: Observer = lambda *_: nullcontext()
) -> Flops:
    """Raises only what the network itself does, on a blank image of this size."""
    # Shapes decide the cost of most networks. The others, such as R-CNNs, are then run in full.
    with suppress(Exception):
        counter = _counted_pass(network, imgsz, observer, shapes_only=True)
        if not counter.read_values:
            return Flops.of_macs(counter.counted, counter.missed)
    counter = _counted_pass(network, imgsz, observer, shapes_only=False)
    return Flops.of_macs(counter.counted, counter.missed)


def _counted_pass(
    network: nn.Module, imgsz: int, observer: Observer, shapes_only: bool
) -> FlopCounter:
    device = next(network.parameters()).device
    image = torch.zeros(1, imgsz, imgsz, 3, device=device).permute(0, 3, 1, 2)
    # A copy with the same parameters, since a pass leaves hooks, and caches such as the anchors.
    copy = deepcopy(network, {id(parameter): parameter for parameter in network.parameters()})
    copy.eval()
    counter = FlopCounter(copy, shapes_only)
    with counter.counting(), observer(copy, counter):
        copy(image)
    return counter
