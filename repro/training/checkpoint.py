"""Checkpoint files: safetensors with JSON notes and a checksum. Nothing is pickled."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from repro.errors import InputError, WorkError
from repro.files import atomic_file
from repro.results.predictions import CHECKSUM

FORMAT = 1
EMA_PREFIX, BEST_PREFIX = "average.", "best."  # of the weights in a state to resume from
_NOTES = "repro.notes"


class Snapshot(NamedTuple):
    """Tensors on the host, and JSON notes."""

    tensors: dict[str, Tensor]
    notes: dict[str, Any]


class DamagedError(WorkError):
    """A checkpoint cannot be parsed, or fails its checksum."""


def write_tensors(
    path: Path, tensors: dict[str, Tensor], notes: dict[str, Any], keep_old_as: Path | None = None
) -> None:
    """Save tensors and any JSON notes. The old file is moved only after the write succeeds."""
    stored = {  # as copies, since safetensors refuses tensors that share their memory
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps({"format": FORMAT} | notes).encode()
    stored[_NOTES] = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    stored[CHECKSUM] = _checksum(stored)
    with atomic_file(path, keep_old_as) as file:
        file.write(save(stored))


def read_tensors(path: Path) -> Snapshot:
    try:
        tensors = load(path.read_bytes())
        intact = torch.equal(tensors.pop(CHECKSUM), _checksum(tensors))
    except (SafetensorError, KeyError):
        intact = False
    if not intact:
        raise DamagedError(f"{path} is damaged.")
    notes = json.loads(tensors.pop(_NOTES).numpy().tobytes())
    if notes["format"] > FORMAT:
        raise InputError(f"{path} was written by a newer release. Upgrade repro to read it.")
    return Snapshot(tensors, notes)


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    checksum = 0
    for name in sorted(tensors):
        content = tensors[name].flatten().view(torch.uint8).numpy().data
        checksum = zlib.crc32(content, zlib.crc32(name.encode(), checksum))
    return torch.tensor(checksum)
