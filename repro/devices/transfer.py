"""Asynchronous copies between the host and a GPU."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 256  # bytes, as of a tensor that CUDA allocates


def pinned_buffer(count: int, device: torch.device) -> Tensor:
    """Host memory to fill and send to a device. Only pinned memory is copied asynchronously.

    Take a new block for each copy: torch keeps a freed one from reuse until its copy is done.
    """
    return torch.empty(count, dtype=torch.uint8, pin_memory=device.type == "cuda")


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the host without waiting for the device to catch up."""
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def to_host(tensors: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Copy a device's tensors to the host, with one sync for all of them."""
    # On a CPU the checkpoint writer's thread must get contiguous tensors. Converting them there
    # would start a second OpenMP thread pool, and slow the rest of training by a tenth.
    layout = torch.contiguous_format if device.type == "cpu" else torch.preserve_format
    copies = {
        name: tensor.detach().to("cpu", non_blocking=True, copy=True, memory_format=layout)
        for name, tensor in tensors.items()
    }
    torch.get_device_module(device).synchronize()
    return copies


class StaticTensors:
    """Tensors at fixed addresses on a device, as a CUDA graph needs, all refilled by one copy."""

    def __init__(self, defaults: Sequence[Tensor], device: torch.device) -> None:
        self._defaults = [default.numpy() for default in defaults]
        sizes = [math.ceil(default.nbytes / _ALIGNMENT) * _ALIGNMENT for default in defaults]
        self._offsets = list(accumulate(sizes[:-1], initial=0))
        self._buffer = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
        self.tensors = [
            self._buffer[offset : offset + default.nbytes].view(default.dtype).view(default.shape)
            for offset, default in zip(self._offsets, defaults, strict=True)
        ]
        self.fill(defaults)

    def fill(self, values: Sequence[Tensor]) -> None:
        """Copy in host tensors. A tensor with too few rows is padded from its default."""
        packed = pinned_buffer(len(self._buffer), self._buffer.device)
        memory = packed.numpy()
        for offset, default, value in zip(self._offsets, self._defaults, values, strict=True):
            rows = np.ndarray(default.shape, default.dtype, memory, offset)
            rows[: len(value)] = value.numpy()
            rows[len(value) :] = default[len(value) :]
        self._buffer.copy_(packed, non_blocking=True)
