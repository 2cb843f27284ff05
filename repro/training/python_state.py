"""Detecting a step's side effects in Python, which a CUDA graph's replay would not repeat.

A step counter, a reassigned running mean or a random number from the host would stay frozen at its
value during capture. Nothing would raise, and a single step's gradient would look right.
"""

import pickle
import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repro.plugins.blame import PACKAGE_PREFIX
from repro.plugins.source import LIBRARIES

_PLAIN_VALUES = (int, float, str, np.ndarray, np.generic)
_RNG_TYPES = (random.Random, np.random.Generator, np.random.RandomState)


class PythonStateError(Exception):
    """A step changes something that lives in Python."""


@contextmanager
def python_state_unchanged(model: nn.Module) -> Iterator[None]:
    """Raise if the block changes Python state that the model can reach, or uses a host RNG."""
    reachable = reachable_values(model)  # kept, so that no new tensor can get an old one's id
    fingerprints, rng_states = _fingerprints(reachable), _rng_states()
    yield
    for path, fingerprint in _fingerprints(reachable_values(model)).items():
        if fingerprint != fingerprints.get(path):
            raise PythonStateError(f"each step changes {path}")
    for name, state in _rng_states().items():
        if state != rng_states[name]:
            raise PythonStateError(f"each step draws from {name}")


def reachable_values(model: nn.Module) -> dict[str, object]:
    """Each value in the model's modules and in user classes, closures and globals, by path."""
    values: dict[str, object] = {}
    queue: deque[tuple[str, object]] = deque([("detector", model)])
    visited: set[int] = set()
    while queue:
        path, value = queue.popleft()
        values[path] = value
        if id(value) not in visited:
            visited.add(id(value))
            for name, child in _children(value).items():
                queue.append((f"{path}.{name}", child))
    return values


def _children(value: object) -> dict[Any, object]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, staticmethod | classmethod):
        return {"function": value.__func__}
    if isinstance(value, FunctionType) and _is_user_code(value):
        code, scope = value.__code__, value.__globals__
        cells = zip(code.co_freevars, value.__closure__ or (), strict=True)
        used_globals = {name: scope[name] for name in _names_in(code) if name in scope}
        closure = {name: cell.cell_contents for name, cell in cells}
        return {**used_globals, **vars(value), **closure}
    if isinstance(value, type) and _is_user_code(value):
        return {**vars(value), "__bases__": value.__bases__}
    if isinstance(value, ModuleType) and value.__name__.startswith(PACKAGE_PREFIX):
        return {name: child for name, child in vars(value).items() if not name.startswith("__")}
    if isinstance(value, nn.Module):
        attributes = {**vars(value), **value._buffers, **value._modules}
        return attributes | {"__class__": type(value), "_buffers": None, "_modules": None}
    if isinstance(value, SimpleNamespace) or _is_user_code(type(value)):
        return {**getattr(value, "__dict__", {}), "__class__": type(value)}
    return {}


def _names_in(code: CodeType) -> list[str]:
    """The global and attribute names that code uses, including in lambdas and comprehensions."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names


def _is_user_code(definition: type | FunctionType) -> bool:
    """Only user code is searched: libraries keep state between steps only in `nn.Module`s."""
    package = (definition.__module__ or "").partition(".")[0]
    return package not in LIBRARIES


def _fingerprints(values: dict[str, object]) -> dict[str, object]:
    """In-place changes to a GPU tensor do not count, since a replay repeats them."""
    fingerprints: dict[str, object] = {}
    for path, value in values.items():
        if isinstance(value, Tensor):
            version = value._version if value.is_cpu else None
            fingerprints[path] = id(value), version, value.data_ptr()  # `.data` may be assigned
        elif isinstance(value, _PLAIN_VALUES + _RNG_TYPES):
            fingerprints[path] = pickle.dumps(value)
    return fingerprints


def _rng_states() -> dict[str, bytes]:
    return {
        "Python's `random`": pickle.dumps(random.getstate()),
        "`numpy.random`": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "torch's generator on the CPU": torch.get_rng_state().numpy().tobytes(),
    }
