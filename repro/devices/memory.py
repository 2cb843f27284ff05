"""How much of a GPU's memory there is to use, and how much some work takes."""

import gc
from collections.abc import Callable

import torch

_CONTEXT_BYTES = 0.6e9  # what CUDA and cuDNN take in each process, outside torch's allocator
_FRAGMENTATION = 1.15


def release_cache() -> None:
    """Return torch's cached blocks to the driver, which otherwise counts them as in use."""
    gc.collect()
    torch.cuda.empty_cache()


def used_bytes(device: torch.device) -> float:
    return _CONTEXT_BYTES + torch.cuda.memory_reserved(device)


def available_bytes(device: torch.device, workers: int = 1) -> float:
    """What this process may still allocate, if `workers` processes share the GPU equally."""
    release_cache()
    free, total = torch.cuda.mem_get_info(device)
    return min(free, total / workers - used_bytes(device))


def peak_gb(device: torch.device) -> float | None:
    """The peak GPU memory that torch has reserved. None for a CPU."""
    if device.type != "cuda":
        return None
    return round(torch.cuda.max_memory_reserved(device) / 1e9, 3)


def bytes_needed(work: Callable[[], object], device: torch.device) -> float:
    """The peak that a call adds to what is allocated, with room for fragmentation."""
    work()  # not measured: the first call runs cuDNN's autotuner, which takes all the memory it can
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    work()
    return _FRAGMENTATION * (torch.cuda.max_memory_allocated(device) - before)
