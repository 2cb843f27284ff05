"""Copies between the host and a GPU that keep neither of them waiting."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 256  # bytes, as of a tensor that CUDA allocates


def host_bytes(count: int, device: torch.device) -> Tensor:
    """Host memory to fill and send to a device. Only pinned memory is copied asynchronously.

    Take a new block for each copy: torch keeps a freed one from reuse until its copy is done.
    """
    return torch.empty(count, dtype=torch.uint8, pin_memory=device.type == "cuda")


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the host without waiting for the device to catch up."""
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def to_host(tensors: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Copies of a device's tensors, with one wait for all of them."""
    # On a CPU the writer's thread must find them contiguous. If it converted them, it would start a
    # second OpenMP team, and from then on training would be a tenth slower.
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
        *self._offsets, total = accumulate(sizes, initial=0)
        self._buffer = torch.empty(total, dtype=torch.uint8, device=device)
        self.tensors = [
            self._buffer[offset : offset + default.nbytes].view(default.dtype).view(default.shape)
            for offset, default in zip(self._offsets, defaults, strict=True)
        ]
        self.fill(defaults)

    def fill(self, values: Sequence[Tensor]) -> None:
        """From host tensors. One with fewer rows than its default is completed by the default."""
        packed = host_bytes(len(self._buffer), self._buffer.device)
        memory = packed.numpy()
        for offset, default, value in zip(self._offsets, self._defaults, values, strict=True):
            rows = np.ndarray(default.shape, default.dtype, memory, offset)
            rows[: len(value)], rows[len(value) :] = value.numpy(), default[len(value) :]
        self._buffer.copy_(packed, non_blocking=True)
