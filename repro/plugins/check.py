"""A few seconds of checks on a user's piece, before it is given hours of training."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import thop
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from repro.detectors.box_losses import BoxPairs, box_loss
from repro.devices.tuning import move_module
from repro.errors import InputError
from repro.inference.reparameterize import reparameterized
from repro.plugins.loading import blame, load_plugins
from repro.recipes.choices import (
    ATTENTIONS,
    BACKBONES,
    BOX_LOSSES,
    FUSIONS,
    NODES,
    Registry,
    is_plugin,
)
from repro.recipes.run_spec import RunSpec


class _FaultError(Exception):
    """A piece ran, and did not behave."""


@dataclass(frozen=True)
class _Trial:
    """How to build one kind of piece, what to feed it, and the shapes that it must give."""

    registry: Registry
    build: Callable[[Any], Any]
    inputs: Any
    shapes: Callable[[Any], list[tuple[int, ...]]]


class _Holder(nn.Module):
    """Makes every kind of piece a module that takes tensors and gives a list."""

    def __init__(self, piece: Any, is_loss: bool) -> None:
        super().__init__()
        self.piece, self.is_loss = piece, is_loss

    def forward(self, inputs: Any) -> list[Tensor]:
        return tree_leaves(self.piece(BoxPairs(*inputs, (640, 640)) if self.is_loss else inputs))  # type: ignore[call-arg]


def check_plugins(spec: RunSpec, device: torch.device) -> None:
    """Refuse a run whose plug-ins are at fault, naming the user's file and line."""
    load_plugins(spec.plugins)
    for key, reference in spec.flat().items():
        if is_plugin(reference):
            file, _, name = reference.rpartition(":")
            trial, plugin, line = _trials(spec)[key], spec.plugins[file], None
            piece = trial.registry[reference]
            with suppress(OSError, TypeError):
                line = inspect.getsourcelines(piece)[1]
            try:
                _check(trial, piece, device)
            except _FaultError as fault:
                raise InputError(f"{plugin.path}, line {line}: {name}, as {key}, {fault}") from None
            except Exception as error:
                raise InputError(f"{blame(plugin, error, line)} (in {name}, as {key})") from None


def _trials(spec: RunSpec) -> dict[str, _Trial]:
    def maps(width: int, height: int = 10, breadth: int = 14) -> Tensor:
        noise = torch.randn(
            2, width, height, breadth, generator=torch.Generator().manual_seed(width)
        )
        return noise.contiguous(memory_format=torch.channels_last)

    # Overlapping, equal, nested, disjoint and sub-pixel boxes; and the zeros that pad a batch.
    predicted = [[0, 0, 9, 7], [1, 1, 5, 5], [3, 3, 4, 5], [0, 0, 2, 2], [1, 1, 1.1, 1.1], [0] * 4]
    target = [[2, 1, 10, 9], [1, 1, 5, 5], [0, 0, 7, 8], [5, 6, 9, 9], [1, 1, 1.2, 1.3], [0] * 4]
    node = _Trial(
        NODES, lambda piece: piece(96, 64, 2, False), maps(96), lambda _: [(2, 64, 10, 14)]
    )
    return {
        "model.node": node,
        "model.backbone_node": node,
        "model.attention": _Trial(ATTENTIONS, lambda piece: piece(64), maps(64), node.shapes),
        "model.fusion": _Trial(
            FUSIONS,
            lambda piece: piece([128 if spec.model.neck == "pan" else 64, 64], 64),
            [maps(128 if spec.model.neck == "pan" else 64) + 1, maps(64)],
            lambda built: [(2, getattr(built, "width", 64), 10, 14)],
        ),
        "model.backbone": _Trial(
            BACKBONES,
            lambda piece: piece(spec.model),
            maps(3, 64, 96).sigmoid(),
            lambda built: [(2, built.widths[n], 16 >> n, 24 >> n) for n in range(4)],
        ),
        "loss.box": _Trial(
            BOX_LOSSES,
            lambda _: box_loss(spec.loss, steps=100),
            [torch.tensor(predicted), torch.tensor(target)],
            lambda _: [(len(target),)],
        ),
    }


def _check(trial: _Trial, piece: Any, device: torch.device) -> None:
    is_loss = trial.registry is BOX_LOSSES

    def fresh(seed: int) -> _Holder:
        torch.manual_seed(seed)
        return move_module(_Holder(trial.build(piece), is_loss), device, amp=True)

    def inputs() -> Any:
        return tree_map_only(Tensor, lambda x: x.to(device).clone().requires_grad_(), trial.inputs)

    module, given = fresh(0), inputs()
    outputs = module(tree_map_only(Tensor, torch.clone, given))
    shapes, expected = [tuple(output.shape) for output in outputs], trial.shapes(module.piece)
    _require(shapes == expected, f"gives the shapes {shapes}, where {expected} are needed.")
    _require(
        _finite(outputs),
        "gives NaN or infinity" + " on boxes that may be empty or equal" * is_loss + ".",
    )
    _check_gradients(module, tree_leaves(given)[: 1 if is_loss else None], outputs)

    with torch.no_grad():
        _require(
            _same(fresh(0)(inputs()), outputs),
            "gives other outputs when built again with the same seed. Draw random numbers from "
            "torch, and keep no state in the class or the module.",
        )
        if not is_loss:  # losses always get float32
            half = torch.float16 if device.type == "cuda" else torch.bfloat16
            with torch.autocast(device.type, half):
                mixed = module(tree_map_only(Tensor, lambda x: x.to(half), inputs()))
            _require(_finite(mixed), "gives NaN or infinity in mixed precision.")
        restored = fresh(1)
        restored.load_state_dict(module.state_dict())
        reference = module.eval()(inputs())
        _require(
            _same(restored.eval()(inputs()), reference),
            "gives other outputs after its state is saved and loaded. Keep whatever changes, or is "
            "random, in a parameter or a registered buffer.",
        )
        _require(
            _same(reparameterized(module)(inputs()), reference), "gives other outputs once fused."
        )
    if not is_loss:
        _check_flops(module, inputs())


def _check_gradients(module: nn.Module, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    _require(all(output.requires_grad for output in outputs), "passes no gradient back.")
    torch.stack([output.square().mean() for output in outputs]).sum().backward()
    learners = {
        f"its parameter {name[6:]}": p for name, p in module.named_parameters() if p.requires_grad
    }
    for name, tensor in [*(("its input", x) for x in inputs), *learners.items()]:
        _require(tensor.grad is not None, f"gives no gradient to {name}.")
        _require(_finite([tensor.grad]), f"gives {name} a gradient that is NaN or infinite.")


def _check_flops(module: nn.Module, inputs: Any) -> None:
    """Torch's counter sees every product, and shows what the papers' counter would miss."""
    with FlopCounterMode(display=False) as counter:
        module(tree_map_only(Tensor, torch.clone, inputs))
    counted = 2 * thop.profile(module, (inputs,), verbose=False)[0]
    _require(
        counted >= 0.9 * counter.get_total_flops(),
        f"does {counter.get_total_flops():,} FLOPs of which thop counts {counted:,.0f}, so its "
        "GFLOPs would be too low. Use nn.Conv2d and nn.Linear in place of their functional forms.",
    )


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise _FaultError(fault)


def _finite(tensors: list[Any]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(
        torch.allclose(one, other, rtol=1e-3, atol=1e-3 if one.is_cpu else 2e-2)
        for one, other in pairs
    )
