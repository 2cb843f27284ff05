"""Capturing a function's kernels as a CUDA graph, and compiling a function to fewer kernels."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import torch

from repro.devices.memory import release_cache

Output = TypeVar("Output")
Function = TypeVar("Function", bound=Callable[..., object])

_TRITON_CAPABILITY = (7, 0)


def capture(
    function: Callable[[], Output], device: torch.device
) -> tuple[torch.cuda.CUDAGraph, Output]:
    """Capture a call. Returns its graph, and its output tensors, which each replay overwrites.

    The function first runs twice as a warmup. A replay runs no Python: it repeats the same kernels
    on the same addresses, so keep alive whatever the function reads.
    """
    release_cache()  # an old graph that Python collected during the capture would break it
    stream = _capture_stream(device)
    torch.cuda.synchronize()
    try:
        # On failure `torch.cuda.graph` can leave its stream current. This puts the old one back.
        with torch.cuda.stream(stream):
            function()  # cuDNN and inductor time their kernels, which they cannot do in a capture
            with _sync_forbidden():
                function()
            try:
                return _record(function, stream)
            except Exception:
                # A broken capture can leave CUDA's random generator unusable until one succeeds.
                _record(lambda: torch.zeros(1, device=device), stream)
                raise
    finally:
        torch.cuda.synchronize()


def can_compile(device: torch.device) -> bool:
    """Inductor needs Triton, which torch ships only on Linux."""
    return (
        device.type == "cuda"
        and find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= _TRITON_CAPABILITY
    )


def compiled(function: Function, options: dict[str, Any] | None = None) -> Function:
    """`torch.compile` in its default mode, which makes no CUDA graphs and so can be captured."""
    return torch.compile(function, fullgraph=True, dynamic=False, options=options)  # type: ignore[return-value]


def _record(
    function: Callable[[], Output], stream: torch.cuda.Stream
) -> tuple[torch.cuda.CUDAGraph, Output]:
    graph = torch.cuda.CUDAGraph()
    # "thread_local", so that another thread, such as the checkpoint's writer, cannot spoil it.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        output = function()
    return graph, output


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Shared by all captures, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _sync_forbidden() -> Iterator[None]:
    """Make GPU syncs such as `.item()` raise. In a capture they would corrupt torch's state."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
