"""Torch's flags and memory format, set for speed or accuracy on each kind of device."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import torch
from torch import nn

from repro.devices.cpu.tuning import tune_malloc
from repro.devices.guest import guest_cleanup
from repro.devices.layout import set_layout

Module = TypeVar("Module", bound=nn.Module)


def configure_torch(device: torch.device, threads: int | None = None) -> None:
    """Set the process up for a device. In another program's, only what can be undone is done."""
    if cleanup := guest_cleanup.get():
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
    if threads:
        torch.set_num_threads(threads)
    if device.type == "cuda":
        if cleanup:
            cleanup.enter_context(_cuda_settings_restored())
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        # From Ampere on, "float32" convolutions are otherwise TF32, with float16's 10-bit mantissa.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
    elif not cleanup:
        tune_malloc()


@contextmanager
def _cuda_settings_restored() -> Iterator[None]:
    """TF32 has old names and new, and torch refuses to read an old one that a new overruled."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:  # which runs these from last to first
        undo.callback(torch.cuda.set_device, torch.cuda.current_device())
        undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        for kind in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul):
            undo.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        yield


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
