"""Timing work that may be queued on a GPU."""

import time
from collections.abc import Callable

import torch


def time_call(work: Callable[[], object], device: torch.device) -> float:
    """How long a call takes, with all that it queues on the device."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    started = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - started
