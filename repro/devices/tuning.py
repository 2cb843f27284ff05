"""What is set for speed or accuracy on each kind of device."""

import ctypes
import mmap
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def prepare(device: torch.device, threads: int | None = None) -> None:
    """Set the process up for a device."""
    if threads:
        torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        # From Ampere on, "float32" convolutions are otherwise TF32, with float16's 10-bit mantissa.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
    elif platform.libc_ver()[0] == "glibc":
        _keep_memory()


@contextmanager
def no_cudnn_search() -> Iterator[None]:
    """For shapes that are run too seldom to repay timing cuDNN's algorithms on them."""
    searching, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = searching


def memory_format(device: torch.device, amp: bool = False) -> torch.memory_format:
    """The layout in which convolutions are quickest.

    On a GPU, channels-last is for the tensor cores, which true float32 does not use. On Windows
    ultralytics found it three times slower (its pull request 26105).
    """
    if device.type == "cpu" or (amp and sys.platform != "win32"):
        return torch.channels_last
    return torch.contiguous_format


def place(module: Module, device: torch.device, amp: bool = False) -> Module:
    """Move a module to a device, in that device's layout."""
    return module.to(device, memory_format=memory_format(device, amp))  # type: ignore[call-overload]


@cache
def _keep_memory() -> None:
    """By default each large tensor goes back to the kernel, and is paged in afresh next step."""
    import resource  # Windows has none

    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # The first step still pages in gigabytes, which is quicker in huge pages. So mark the addresses
    # that the heap will grow into. They cost nothing until used, unless addresses are rationed.
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE)
        libc.valloc.restype = ctypes.c_void_p
        room = ctypes.c_void_p(libc.valloc(size))
        if room:
            libc.madvise(room, size, mmap.MADV_HUGEPAGE)
            libc.free(room)
