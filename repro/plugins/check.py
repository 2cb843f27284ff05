"""A few seconds of checks on a user's piece, before it is given hours of training."""

from collections.abc import Callable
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
from repro.plugins.loading import blame, load_plugins, where_defined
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


class _CheckError(Exception):
    """A piece ran without raising, but failed a check."""


@dataclass(frozen=True)
class _TestCase:
    """How to build one kind of piece, what to feed it, and the shapes that it must give."""

    registry: Registry
    build: Callable[[Any], Any]
    inputs: Any
    output_shapes: Callable[[Any], list[tuple[int, ...]]]


class _Wrapper(nn.Module):
    """Makes every kind of piece a module that takes tensors and gives a list."""

    def __init__(self, piece: Any, is_loss: bool) -> None:
        super().__init__()
        self.piece, self.is_loss = piece, is_loss

    def forward(self, inputs: Any) -> list[Tensor]:
        if self.is_loss:
            pred_boxes, gt_boxes = inputs
            inputs = BoxPairs(pred_boxes, gt_boxes, image_size=(640, 640))
        return tree_leaves(self.piece(inputs))


def check_plugins(spec: RunSpec, device: torch.device) -> None:
    """Refuse a run whose plug-ins are at fault, naming the user's file and line."""
    load_plugins(spec.plugins)
    for key, reference in spec.flat().items():
        if is_plugin(reference):
            file, _, name = reference.rpartition(":")
            case, plugin = _test_cases(spec)[key], spec.plugins[file]
            piece = case.registry[reference]
            definition = where_defined(plugin, piece)
            try:
                _check(case, piece, device)
            except _CheckError as fault:
                raise InputError(f"{definition}: {name}, as {key}, {fault}") from None
            except Exception as error:
                raise InputError(
                    f"{blame(plugin, error, definition)} (in {name}, as {key})"
                ) from None


def _test_cases(spec: RunSpec) -> dict[str, _TestCase]:
    def feature_map(channels: int, height: int = 10, width: int = 14) -> Tensor:
        generator = torch.Generator().manual_seed(channels)
        noise = torch.randn(2, channels, height, width, generator=generator)
        return noise.contiguous(memory_format=torch.channels_last)

    # Overlapping, equal, nested, disjoint and sub-pixel xyxy; and the zeros that pad a batch.
    pred = [[0, 0, 9, 7], [1, 1, 5, 5], [3, 3, 4, 5], [0, 0, 2, 2], [1, 1, 1.1, 1.1], [0] * 4]
    gt = [[2, 1, 10, 9], [1, 1, 5, 5], [0, 0, 7, 8], [5, 6, 9, 9], [1, 1, 1.2, 1.3], [0] * 4]
    neighbour_channels = 128 if spec.model.neck == "pan" else 64  # BiFPN's levels are all alike
    node = _TestCase(
        NODES,
        build=lambda piece: piece(96, 64, 2, False),
        inputs=feature_map(96),
        output_shapes=lambda _: [(2, 64, 10, 14)],
    )
    return {
        "model.node": node,
        "model.backbone_node": node,
        "model.attention": _TestCase(
            ATTENTIONS,
            build=lambda piece: piece(64),
            inputs=feature_map(64),
            output_shapes=node.output_shapes,
        ),
        "model.fusion": _TestCase(
            FUSIONS,
            build=lambda piece: piece([neighbour_channels, 64], 64),
            inputs=[feature_map(neighbour_channels) + 1, feature_map(64)],
            output_shapes=lambda fusion: [(2, getattr(fusion, "width", 64), 10, 14)],
        ),
        "model.backbone": _TestCase(
            BACKBONES,
            build=lambda piece: piece(spec.model),
            inputs=feature_map(3, 64, 96).sigmoid(),
            output_shapes=lambda backbone: [
                (2, backbone.widths[index], 64 // stride, 96 // stride)
                for index, stride in enumerate((4, 8, 16, 32))
            ],
        ),
        "loss.box": _TestCase(
            BOX_LOSSES,
            build=lambda _: box_loss(spec.loss, steps=100),
            inputs=[torch.tensor(pred), torch.tensor(gt)],
            output_shapes=lambda _: [(len(gt),)],
        ),
    }


def _check(case: _TestCase, piece: Any, device: torch.device) -> None:
    is_loss = case.registry is BOX_LOSSES

    def build(seed: int) -> _Wrapper:
        torch.manual_seed(seed)
        return move_module(_Wrapper(case.build(piece), is_loss), device, amp=True)

    def inputs() -> Any:
        return tree_map_only(Tensor, lambda x: x.to(device).clone().requires_grad_(), case.inputs)

    module, grad_inputs = build(0), inputs()
    outputs = module(tree_map_only(Tensor, torch.clone, grad_inputs))
    shapes, expected = [tuple(output.shape) for output in outputs], case.output_shapes(module.piece)
    _require(shapes == expected, f"gives the shapes {shapes}, where {expected} are needed.")
    if is_loss:
        _require(_all_finite(outputs), "gives NaN or infinity on boxes that may be empty or equal.")
        pred_boxes, _ = grad_inputs  # the gt boxes need no gradient
        _check_gradients(module, [pred_boxes], outputs)
    else:
        _require(_all_finite(outputs), "gives NaN or infinity.")
        _check_gradients(module, tree_leaves(grad_inputs), outputs)

    with torch.no_grad():
        _require(
            _allclose(build(0)(inputs()), outputs),
            "gives other outputs when built again with the same seed. Draw random numbers from "
            "torch, and keep no state in the class or the module.",
        )
        if not is_loss:  # losses always get float32
            half = torch.float16 if device.type == "cuda" else torch.bfloat16
            with torch.autocast(device.type, half):
                amp_outputs = module(tree_map_only(Tensor, lambda x: x.to(half), inputs()))
            _require(_all_finite(amp_outputs), "gives NaN or infinity in mixed precision.")
        restored = build(1)
        restored.load_state_dict(module.state_dict())
        reference = module.eval()(inputs())
        _require(
            _allclose(restored.eval()(inputs()), reference),
            "gives other outputs after its state is saved and loaded. Keep whatever changes, or is "
            "random, in a parameter or a registered buffer.",
        )
        _require(
            _allclose(reparameterized(module)(inputs()), reference),
            "gives other outputs once fused.",
        )
    if not is_loss:
        _check_flops(module, inputs())


def _check_gradients(module: nn.Module, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    _require(all(output.requires_grad for output in outputs), "passes no gradient back.")
    torch.stack([output.square().mean() for output in outputs]).sum().backward()
    differentiable = [("its input", tensor) for tensor in inputs]
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            differentiable.append((f"its parameter {name.removeprefix('piece.')}", parameter))
    for name, tensor in differentiable:
        _require(tensor.grad is not None, f"gives no gradient to {name}.")
        _require(_all_finite([tensor.grad]), f"gives {name} a gradient that is NaN or infinite.")


def _check_flops(module: nn.Module, inputs: Any) -> None:
    """Torch's FLOP counter sees every matmul and convolution. thop, which papers use, may not."""
    with FlopCounterMode(display=False) as counter:
        module(tree_map_only(Tensor, torch.clone, inputs))
    thop_flops = 2 * thop.profile(module, (inputs,), verbose=False)[0]
    _require(
        thop_flops >= 0.9 * counter.get_total_flops(),
        f"does {counter.get_total_flops():,} FLOPs of which thop counts {thop_flops:,.0f}, so its "
        "GFLOPs would be too low. Use nn.Conv2d and nn.Linear in place of their functional forms.",
    )


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise _CheckError(fault)


def _all_finite(tensors: list[Any]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def _allclose(outputs: list[Tensor], expected: list[Tensor]) -> bool:
    return all(
        torch.allclose(output, reference, rtol=1e-3, atol=1e-3 if output.is_cpu else 2e-2)
        for output, reference in zip(outputs, expected, strict=True)
    )
