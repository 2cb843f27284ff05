"""Torch's flags and memory format, set for speed or accuracy on each kind of device."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

from repro.devices.cpu.tuning import tune_malloc
from repro.devices.guest import guest_cleanup
from repro.devices.layout import set_layout

Module = TypeVar("Module", bound=nn.Module)


def configure_torch(device: torch.device, threads: int | None = None) -> None:
    """Set the process up for a device. In another program's, only what can be undone is done."""
    if cleanup := guest_cleanup.get():
        cleanup.enter_context(_torch_settings_restored())
    if threads:
        torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        # From Ampere on, "float32" convolutions are otherwise TF32, with float16's 10-bit mantissa.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
    elif not cleanup:
        tune_malloc()


@contextmanager
def _torch_settings_restored() -> Iterator[None]:
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before, threads = (
        (cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32),
        torch.get_num_threads(),
    )
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = before
        torch.set_num_threads(threads)


@contextmanager
def no_cudnn_benchmark() -> Iterator[None]:
    """Turn off `cudnn.benchmark`, for shapes that run too seldom to repay autotuning."""
    benchmark = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = benchmark


def memory_format(device: torch.device, amp: bool = False) -> torch.memory_format:
    """The layout in which convolutions are quickest.

    On a GPU, channels-last is for the tensor cores, which true float32 does not use. On Windows
    ultralytics found it three times slower (its pull request 26105).
    """
    if device.type == "cpu" or (amp and sys.platform != "win32"):
        return torch.channels_last
    return torch.contiguous_format


def move_module(module: Module, device: torch.device, amp: bool = False) -> Module:
    """Move a module to a device, in that device's layout."""
    set_layout(module, memory_format(device, amp), device)
    return module
