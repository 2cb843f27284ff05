"""Finding what a step does in Python, which the replay of a CUDA graph would leave undone.

A counter of steps, a reassigned running mean or a coin tossed on the host would be frozen at its
value in the capture. No error would follow, and one step's gradient would look right.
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

from repro.plugins.loading import PACKAGE_PREFIX
from repro.plugins.source import LIBRARIES

_PLAIN_VALUES = (int, float, str, np.ndarray, np.generic)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


class PythonStateError(Exception):
    """A step changes something that lives in Python."""


@contextmanager
def python_state_unchanged(model: nn.Module) -> Iterator[None]:
    """Raise if the body changes what the model can reach in Python, or draws on the host."""
    reachable = reachable_values(model)  # kept, so that no new tensor can get an old one's id
    values, generators = _fingerprints(reachable), _generators()
    yield
    for path, fingerprint in _fingerprints(reachable_values(model)).items():
        if fingerprint != values.get(path):
            raise PythonStateError(f"each step changes {path}")
    for name, state in _generators().items():
        if state != generators[name]:
            raise PythonStateError(f"each step draws from {name}")


def reachable_values(model: nn.Module) -> dict[str, object]:
    """All that is in its modules, and in the user's classes, closures and globals, by a path."""
    values: dict[str, object] = {}
    queue: deque[tuple[str, object]] = deque([("detector", model)])
    opened: set[int] = set()
    while queue:
        path, value = queue.popleft()
        values[path] = value
        if id(value) not in opened:
            opened.add(id(value))
            queue += ((f"{path}.{name}", part) for name, part in _parts(value).items())
    return values


def _parts(value: object) -> dict[Any, object]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, staticmethod | classmethod):
        return {"function": value.__func__}
    if isinstance(value, FunctionType) and _is_users(value):
        code, scope = value.__code__, value.__globals__
        cells = zip(code.co_freevars, value.__closure__ or (), strict=True)
        parts = {name: scope[name] for name in _names_in(code) if name in scope} | vars(value)
        return {**parts, **{name: cell.cell_contents for name, cell in cells}}
    if isinstance(value, type) and _is_users(value):
        return {**vars(value), "__bases__": value.__bases__}
    if isinstance(value, ModuleType) and value.__name__.startswith(PACKAGE_PREFIX):
        return {name: part for name, part in vars(value).items() if not name.startswith("__")}
    if isinstance(value, nn.Module):
        attributes = {**vars(value), **value._buffers, **value._modules}
        return attributes | {"__class__": type(value), "_buffers": None, "_modules": None}
    if isinstance(value, SimpleNamespace) or _is_users(type(value)):
        return {**getattr(value, "__dict__", {}), "__class__": type(value)}
    return {}


def _names_in(code: CodeType) -> list[str]:
    """With those in its lambdas and comprehensions."""
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _names_in(inner))]


def _is_users(definition: type | FunctionType) -> bool:
    """Libraries keep no state between steps, except in their `nn.Module`s."""
    package = (definition.__module__ or "").partition(".")[0]
    return package not in LIBRARIES


def _fingerprints(values: dict[str, object]) -> dict[str, object]:
    """A GPU tensor may change in place, since a replay changes it too."""
    fingerprints: dict[str, object] = {}
    for path, value in values.items():
        if isinstance(value, Tensor):
            fingerprints[path] = id(value), value.is_cpu and value._version
        elif isinstance(value, _PLAIN_VALUES + _GENERATORS):
            fingerprints[path] = pickle.dumps(value)
    return fingerprints


def _generators() -> dict[str, bytes]:
    return {
        "Python's `random`": pickle.dumps(random.getstate()),
        "`numpy.random`": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "torch's generator on the CPU": torch.get_rng_state().numpy().tobytes(),
    }
