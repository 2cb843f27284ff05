"""The machine that trains: choosing a device, tuning the process, timing, and describing."""

import ctypes
import mmap
import os
import platform
import re
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

import repro
from repro.errors import InputError
from repro.files import digest
from repro.models.fusing import Network
from repro.results.records import Environment

_LIBRARIES = ("torch", "torchvision", "ultralytics-opencv-headless", "timm", "numpy")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def pick_device(name: str) -> torch.device:
    """`auto`, `cpu`, or the number of a GPU."""
    gpus = torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    number = 0 if name == "auto" else int(name)
    if number >= gpus:
        raise InputError(f"--device {name}: torch sees {gpus} GPUs here. Try --device cpu.")
    return torch.device("cuda", number)


def prepare(device: torch.device, threads: int | None = None) -> None:
    """Set the process up for speed. Nothing here changes the mathematics."""
    if threads:
        torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        _keep_memory()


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


def channels_last(network: Network) -> Network:
    """The layout in which convolutions are quickest, on a CPU and on a GPU."""
    return network.to(memory_format=torch.channels_last)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy from the host without waiting for the device to catch up."""
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """How long a call takes, with all that it queues on the device."""
    started = time.perf_counter()
    work()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - started


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def environment(device: torch.device, mixed_precision: bool) -> Environment:
    return Environment(
        code=_code_version(),
        libraries={"python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        hardware=hardware(device),
        device=device.type,
        threads=torch.get_num_threads(),
        precision="mixed" if mixed_precision else "float32",
    )


@cache
def _code_version() -> str:
    """A digest tells edited code from released code, with or without a git checkout."""
    files = sorted(Path(repro.__file__).parent.rglob("*.py"))
    return f"{version('uav-repro')}+{digest([file.read_text('utf-8') for file in files])}"
