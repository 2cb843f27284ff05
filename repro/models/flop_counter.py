"""Counting one forward pass by thop's rules, beside the products that torch really performs.

thop has a rule for each kind of layer, and for a few functions such as matmul. Here each call of a
module, or of one of those functions, is a scope. What thop misses in a scope is the convolutions
and matrix products performed directly in it, less what the scope's rule charged.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from thop.profile import functional_hooks, register_hooks, zero_ops
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from repro.models.tensors import OnFunction

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# By the position of the left operand, whose last axis is summed over.
_MATRIX_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}


@dataclass
class _Scope:
    has_rule: bool
    performed: int = 0


class FlopCounter:
    """Running totals of multiply-accumulates, for a network whose modules it hooks for good.

    With `shapes_only`, convolutions give zeros and take no time. The count is then the same,
    unless `read_values` says that a value may have decided what was run.
    """

    def __init__(self, network: nn.Module, shapes_only: bool) -> None:
        self.counted = self.missed = 0.0
        self.shapes_only, self.read_values = shapes_only, False
        self._scopes = [_Scope(has_rule=False)]
        for module in filter(takes_hooks, network.modules()):
            module.register_forward_pre_hook(self._enter_module)
            module.register_forward_hook(self._leave_module, with_kwargs=True, always_call=True)

    @contextmanager
    def counting(self) -> Iterator[None]:
        with torch.no_grad(), OnFunction(self._run_function), _OnOperator(self._run_operator):
            yield

    def _enter_module(self, module: nn.Module, args: Any) -> None:
        self._scopes.append(_Scope(has_rule=_module_rule(module) is not None))

    def _leave_module(self, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        tally = vars(module)
        tally["total_ops"] = 0  # which a rule adds to
        if rule := _module_rule(module):
            with suppress(Exception):  # a subclass may take or give what the rule does not expect
                if kwargs:
                    args = inspect.signature(module.forward).bind(*args, **kwargs).args
                rule(module, args, output)
        self._leave_scope(float(tally.pop("total_ops")))

    def _run_function(self, function: Any, args: Any, kwargs: Any) -> Any:
        self.read_values |= function in (Tensor.tolist, Tensor.numpy)
        rule = functional_hooks.get(function)
        if rule is None or any(scope.has_rule for scope in self._scopes):
            return function(*args, **kwargs)
        self._scopes.append(_Scope(has_rule=True))
        counted = 0
        try:
            output = function(*args, **kwargs)
            with suppress(Exception):
                counted = rule(args, kwargs, output)
        finally:
            self._leave_scope(counted)
        return output

    def _leave_scope(self, counted: float) -> None:
        self.counted += counted
        self.missed += max(self._scopes.pop().performed - counted, 0)

    def _run_operator(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name = operator.overloadpacket.__name__
        self.read_values |= name == "nms" or not _READS_VALUES.isdisjoint(operator.tags)
        if self.shapes_only and self.read_values:
            raise RuntimeError("a value was read, so the rest of this pass would be wasted")
        if self.shapes_only and name in ("convolution", "deform_conv2d"):
            output = _blank_output(operator, args)
        else:
            output = operator(*args, **kwargs)
        self._scopes[-1].performed += _multiply_accumulates(name, args, output)
        return output


class _OnOperator(TorchDispatchMode):
    """As `OnFunction`, for the operators that those functions come down to."""

    def __init__(self, run: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.run = run

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip it, torch would spend over a second importing it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run(func, args, kwargs or {})


def takes_hooks(module: nn.Module) -> bool:
    return not isinstance(module, torch.jit.ScriptModule)


def _module_rule(module: nn.Module) -> Any:
    rules = (register_hooks[kind] for kind in type(module).__mro__ if kind in register_hooks)
    return None if (rule := next(rules, None)) is zero_ops else rule


def _multiply_accumulates(name: str, args: Any, output: Any) -> int:
    if name in _MATRIX_PRODUCTS:
        return output.numel() * args[_MATRIX_PRODUCTS[name]].shape[-1]
    if name in ("convolution", "_convolution", "deform_conv2d"):
        is_transposed = name != "deform_conv2d" and args[6]
        return (args[0] if is_transposed else output).numel() * math.prod(args[1].shape[1:])
    if name.startswith("_scaled_dot_product"):
        query, key, value = (tensor.shape for tensor in args[:3])
        return math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
    return 0


def _blank_output(convolution: Any, args: Any) -> Tensor:
    """Zeros in the output's shape. Torch still checks the arguments, on a batch of no images."""
    # The input, and a deformable convolution's offsets and mask.
    batched = (0, 2, 3) if convolution.namespace == "torchvision" else (0,)
    empty = convolution(*(x[:0] if index in batched else x for index, x in enumerate(args)))
    return empty.new_zeros(len(args[0]), *empty.shape[1:])
