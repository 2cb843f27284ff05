"""Finding what a step does in Python, which the replay of a CUDA graph would leave undone.

A counter of steps, a reassigned running mean or a coin tossed on the host would be frozen at its
value in the capture. No error would follow, and one step's gradient would look right.
"""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType

import numpy as np
import torch
from torch import Tensor, nn

_WATCHED = (int, float, Tensor)


class PythonStateError(Exception):
    """A step changes something that lives in Python."""


@contextmanager
def python_state_unchanged(model: nn.Module) -> Iterator[None]:
    """Raise if the body changes the model's Python variables, or draws from the host's RNGs."""
    variables, generators = python_variables(model), _generators()
    yield
    for name, value in python_variables(model).items():
        before = variables.get(name)
        is_tensor = isinstance(value, Tensor) or isinstance(before, Tensor)
        if value is not before and (is_tensor or value != before):
            raise PythonStateError(f"each step assigns to {name}")
    for name, state in _generators().items():
        if state != generators[name]:
            raise PythonStateError(f"each step draws from {name}")


def python_variables(model: nn.Module) -> dict[str, object]:
    """The numbers and tensors in modules, in their classes, and in their functions' globals."""
    variables: dict[str, object] = {}
    for path, module in model.named_modules(prefix="detector"):
        attributes = vars(type(module)) | vars(module) | module._buffers
        variables |= {f"{path}.{name}": value for name, value in attributes.items()}
        for function in attributes.values():
            if isinstance(function, FunctionType):
                variables |= {
                    f"the global `{name}` of {function.__module__}": value
                    for name, value in function.__globals__.items()
                    if isinstance(value, _WATCHED)
                }
    return {name: value for name, value in variables.items() if isinstance(value, _WATCHED)}


def _generators() -> dict[str, bytes]:
    return {
        "Python's `random`": pickle.dumps(random.getstate()),
        "`numpy.random`": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "torch's generator on the CPU": torch.get_rng_state().numpy().tobytes(),
    }
