"""Tensors on disk, as safetensors with a checksum. Nothing is pickled."""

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

FORMAT = 1
_NOTES, _CHECKSUM = "repro.notes", "repro.checksum"


class Snapshot(NamedTuple):
    """Tensors on the host, and JSON notes."""

    tensors: dict[str, Tensor]
    notes: dict[str, Any]


class DamagedError(WorkError):
    """A file of tensors is not what was written."""


def write_tensors(
    path: Path, tensors: dict[str, Tensor], notes: dict[str, Any], keep_old_as: Path | None = None
) -> None:
    """Save tensors and any JSON notes. The old file is moved only once the new one is whole."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"format": FORMAT} | notes).encode()
    plain[_NOTES] = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    plain[_CHECKSUM] = _checksum(plain)
    with atomic_file(path, keep_old_as) as file:
        file.write(save(plain))


def read_tensors(path: Path) -> Snapshot:
    """The tensors and the notes of a file."""
    try:
        tensors = load(path.read_bytes())
        sound = torch.equal(tensors.pop(_CHECKSUM), _checksum(tensors))
    except (SafetensorError, KeyError):
        sound = False
    if not sound:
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
