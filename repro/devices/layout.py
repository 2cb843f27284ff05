"""Letting code that was written for contiguous tensors run in a channels-last network.

`x.view(b * groups, -1, h, w)` and `weight.view(out, -1)` fail on channels-last memory. A module
that fails so is marked: its weights stay contiguous, and its inputs are made so.
"""

import re
import traceback
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

Probe = Callable[[nn.Module], object]  # runs a module on channels-last inputs

_LAYOUT_ERROR = re.compile(r"view size is not compatible|contiguous|stride\(-1\)|with stride 1")


def set_layout(root: nn.Module, layout: torch.memory_format, device: torch.device) -> None:
    """Move to a device. Only 4-D tensors have a layout, and those of marked modules keep theirs."""
    kept = {
        tensor
        for module in filter(is_marked, root.modules())
        for tensor in (*module.parameters(), *module.buffers())
    }

    def moved(tensor: Tensor) -> Tensor:
        if nn.parameter.is_lazy(tensor) or tensor.ndim != 4:
            return tensor.to(device)
        if tensor not in kept:
            return tensor.to(device, memory_format=layout)
        kept.add(tensor := tensor.to(device, memory_format=torch.contiguous_format))
        return tensor  # a shared module's tensors come by again

    root._apply(moved)


def is_marked(module: nn.Module) -> bool:
    return _contiguous_inputs in module._forward_pre_hooks.values()


def is_layout_error(error: BaseException) -> bool:
    return isinstance(error, RuntimeError | AssertionError) and bool(
        _LAYOUT_ERROR.search(str(error))
    )


def mark_contiguous_modules(root: nn.Module, probes: Sequence[Probe]) -> None:
    """Try a copy, in eval and in training mode, and mark the modules that need it.

    Each probe stands in for the one before it, if that fails for another reason than the layout.
    Such faults are left for the plug-in check to report.
    """
    try:
        copy = deepcopy(root)
    except Exception:
        return
    originals = dict(zip(copy.modules(), root.modules(), strict=True))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        for training in (False, True):
            copy.train(training)
            for probe in probes:
                if _mark_until_it_runs(copy, probe, originals):
                    break


def _mark_until_it_runs(
    copy: nn.Module, probe: Probe, originals: dict[nn.Module, nn.Module]
) -> bool:
    while True:
        set_layout(copy, torch.channels_last, torch.device("cpu"))
        try:
            probe(copy)
        except Exception as error:  # a user's module may raise anything
            culprits = _culprits(error, list(originals)[1:]) if is_layout_error(error) else []
            if not culprits:
                return False
            for module in culprits:
                for twin in (module, originals[module]):
                    twin.register_forward_pre_hook(_contiguous_inputs, with_kwargs=True)
        else:
            return True


def _culprits(error: Exception, modules: list[nn.Module]) -> list[nn.Module]:
    """The module that failed and all of its class, or if that did not help, the one around it."""
    unmarked = [module for module in modules if not is_marked(module)]
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    running = [owner for owner in owners if isinstance(owner, nn.Module)]  # outermost first
    if running and running[-1] in unmarked:
        return [module for module in unmarked if type(module) is type(running[-1])]
    return [module for module in running if module in unmarked][-1:]


def _contiguous_inputs(module: nn.Module, args: Any, kwargs: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.contiguous(), (args, kwargs))
