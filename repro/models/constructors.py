"""The arguments that modules were built with, which torch does not keep."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from torch import nn

Constructions = dict[nn.Module, dict[str, Any]]  # arguments by name


@contextmanager
def recorded_constructions() -> Iterator[Constructions]:
    """Of every module that this thread builds meanwhile, a plug-in's or a library's too."""
    constructions: Constructions = {}

    def record(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code.co_name == "__init__":
            names, _, _, values = inspect.getargvalues(frame)
            if names and isinstance(module := values[names[0]], nn.Module):
                # The first call is of its own class, and the later ones are of its bases.
                constructions.setdefault(module, {name: values[name] for name in names[1:]})

    previous = sys.getprofile()
    sys.setprofile(record)
    try:
        yield constructions
    finally:
        sys.setprofile(previous)


def arguments_text(module: nn.Module, arguments: dict[str, Any]) -> str:
    """As in a call. Defaults are left out, and whatever follows one is given by name."""
    parameters = inspect.signature(type(module).__init__).parameters
    texts, by_name = [], False
    for name, value in arguments.items():
        text = _value_text(value)
        if name in parameters and text == _value_text(parameters[name].default):
            by_name = True
        else:
            texts.append(f"{name}={text}" if by_name else text)
    return ", ".join(texts)


def _value_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value_text, value))}]"
    if isinstance(value, int | float | str | None):
        return repr(value)
    return getattr(value, "__name__", type(value).__name__)
