"""How long a network takes on one image."""

import statistics

import torch
from torch import nn

from repro.devices.timing import time_call
from repro.devices.tuning import memory_format, move_module

_WARMUP_CALLS, _TIMED_CALLS = 3, 20


def latency_ms(network: nn.Module, imgsz: int, device: torch.device) -> float:
    """The median in float32, with no NMS. The network is moved to the device."""
    move_module(network, device)
    image = torch.rand(1, 3, imgsz, imgsz).to(device, memory_format=memory_format(device))
    with torch.inference_mode():
        calls = range(_WARMUP_CALLS + _TIMED_CALLS)
        times = [time_call(lambda: network(image), device) for _ in calls]
    return 1000 * statistics.median(times[_WARMUP_CALLS:])
