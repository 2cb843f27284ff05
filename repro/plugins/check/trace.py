"""Watching a network's layers as it runs, to tell at which one a fault begins."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from repro.models.layer_network import LayerNetwork, shape_text
from repro.models.tensors import tensors_in
from repro.plugins.check.faults import all_finite


class Trace:
    """Of one pass at a time. Layers are counted by their place in `network.model`."""

    def __init__(self) -> None:
        self.at: int | None = None  # the layer that is running, or is to blame
        self.input_shapes: dict[int, str] = {}
        self.outputs: dict[int, list[Tensor]] = {}
        self.spoiled_gradient: int | None = None  # the first layer to pass back NaN or infinity
        self._head = 0

    @contextmanager
    def watching(self, network: LayerNetwork) -> Iterator[None]:
        self.input_shapes, self.outputs, self.spoiled_gradient = {}, {}, None
        self._head = len(network.model) - 1
        with ExitStack() as hooks:
            for index, layer in enumerate(network.model):
                hooks.enter_context(layer.register_forward_pre_hook(partial(self._enter, index)))
                hooks.enter_context(layer.register_forward_hook(partial(self._leave, index)))
            yield
        self.at = None

    def blame_first(self, is_wrong: Callable[[int, list[Tensor]], bool]) -> None:
        """The first layer whose output is wrong, or else the head."""
        wrong = (index for index, outputs in self.outputs.items() if is_wrong(index, outputs))
        self.at = next(wrong, self._head)

    def _enter(self, index: int, module: object, arguments: tuple[Any, ...]) -> None:
        self.at, self.input_shapes[index] = index, shape_text(arguments[0])

    def _leave(self, index: int, module: object, arguments: object, output: Any) -> None:
        self.at = self._head  # which, if it is a stock one, runs without its hooks
        self.outputs[index] = [tensor.detach().clone() for tensor in tensors_in(output)]
        for tensor in tensors_in(output):
            if tensor.requires_grad:
                tensor.register_hook(partial(self._enter_backward, index))

    def _enter_backward(self, index: int, gradient: Tensor) -> None:
        if self.spoiled_gradient is None and not all_finite(gradient):
            self.spoiled_gradient = self.at
        self.at = index
