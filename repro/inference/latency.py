"""How long networks take to predict, timed in turns so that a machine's drift affects all alike."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from repro.devices.timing import time_call
from repro.devices.tuning import Module, memory_format, move_module
from repro.models.yolo import YoloNetwork
from repro.results.latencies import Quartiles, Stopwatch

CALLS_PER_TURN = 5
_TURNS = {"cpu": 5, "cuda": 40}  # after one that is not timed, or a tenth as many if that is more

Turn = list[Callable[[], object]]


def deployed(module: Module, stopwatch: Stopwatch, device: torch.device) -> Module:
    """A fused module, on the device and in the precision that is to be timed."""
    return move_module(module, device, stopwatch.half).to(_dtype(stopwatch))


def before_nms(network: nn.Module) -> Callable[[Tensor], object]:
    """A YOLO's `forward` is slower than what predicts, and so could lose to that with its NMS."""
    return network.decoded if isinstance(network, YoloNetwork) else network


def turn(
    predict: Callable[[Tensor], object], images: Tensor, stopwatch: Stopwatch, device: torch.device
) -> Turn:
    """A call on each batch of these `CALLS_PER_TURN` × batch images, which are on the device."""
    layout = memory_format(device, stopwatch.half)
    batches = images.to(device, _dtype(stopwatch), memory_format=layout).split(stopwatch.batch)
    return [partial(predict, batch) for batch in batches]


@torch.inference_mode()
def time_in_turns(turns: Sequence[Turn], batch: int, device: torch.device) -> list[Quartiles]:
    """For each, its milliseconds for one image."""
    timed = _TURNS[device.type]
    warmup = max(timed // 10, 1)
    seconds = np.array(
        [
            [[time_call(call, device) for call in calls] for calls in turns]
            for _ in range(warmup + timed)
        ]
    )  # (rounds, turns, calls)
    quartiles = np.percentile(seconds[warmup:] * 1000 / batch, [25, 50, 75], axis=(0, 2))
    return [Quartiles(low=low, median=median, high=high) for low, median, high in quartiles.T]


def _dtype(stopwatch: Stopwatch) -> torch.dtype:
    return torch.float16 if stopwatch.half else torch.float32
