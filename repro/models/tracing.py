"""Watching chosen parts of a network through a counted pass: their order, inputs and cost."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from repro.models.flop_counter import FlopCounter, takes_hooks
from repro.models.tensors import OnFunction, tensors_in

IMAGE = -1  # in place of a step's index


@dataclass
class Step:
    """One run of a part."""

    name: str  # in the state dict
    inputs: list[int] = field(default_factory=list)  # the steps whose outputs reach it
    shapes: list[list[int]] = field(default_factory=list)  # of its outputs
    counted: float = 0  # multiply-accumulates
    missed: float = 0


class Tracer:
    """An observer for `count_flops`. Every tensor is marked with the steps that it comes from."""

    def __init__(self, part_names: list[str]) -> None:
        self.part_names = part_names

    @contextmanager
    def __call__(self, network: nn.Module, counter: FlopCounter) -> Iterator[None]:
        self.steps: list[Step] = []
        self.output_shapes: list[list[int]] = []
        self._counter, self._depth = counter, 0
        self._sources = WeakIdKeyDictionary()
        # A stock head is never called, and only its branches are. So all within a part is hooked.
        self._part_of = {
            module: name
            for name in self.part_names
            for module in network.get_submodule(name).modules()
        }
        for module in filter(takes_hooks, self._part_of):
            module.register_forward_pre_hook(self._enter, with_kwargs=True, prepend=True)
            module.register_forward_hook(self._leave, always_call=True)
        network.register_forward_pre_hook(lambda _, images: self._mark(images, [IMAGE]))
        network.register_forward_hook(lambda *call: self.output_shapes.extend(_shapes(call[2])))
        with OnFunction(self._pass_marks_on):
            yield

    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        name = self._part_of[module]
        if not self.steps or self.steps[-1].name != name:
            self.steps.append(Step(name))
        step, index = self.steps[-1], len(self.steps) - 1
        sources = self._marks((args, kwargs))
        step.inputs += [source for source in sources if source not in (*step.inputs, index)]
        step.counted -= self._counter.counted
        step.missed -= self._counter.missed

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            step = self.steps[-1]
            step.counted += self._counter.counted
            step.missed += self._counter.missed
            step.shapes = _shapes(output)
            self._mark(output, [len(self.steps) - 1])

    def _pass_marks_on(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Through what is done between parts, such as a concatenation or a sum."""
        output = function(*args, **kwargs)
        if self._depth == 0:
            changed = args[0] if function is Tensor.__setitem__ else output
            self._mark(changed, self._marks((args, kwargs)))
        return output

    def _marks(self, values: Any) -> list[int]:
        marks = (mark for x in tensors_in(values) for mark in self._sources.get(x, ()))
        return list(dict.fromkeys(marks))

    def _mark(self, values: Any, marks: list[int]) -> None:
        for tensor in tensors_in(values):
            self._sources[tensor] = marks


def _shapes(values: Any) -> list[list[int]]:
    """Without the batch of one image. Lists of boxes have no such axis."""
    return [
        list(x.shape[1:] if x.ndim > 2 and len(x) == 1 else x.shape) for x in tensors_in(values)
    ]
