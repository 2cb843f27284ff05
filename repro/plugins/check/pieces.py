"""Checking one piece of the user's, such as an attention block or a box loss, by itself."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from repro.detectors.box_losses import BoxPairs
from repro.detectors.yolo import loss_piece
from repro.devices.layout import mark_contiguous_modules
from repro.devices.tuning import memory_format, move_module
from repro.errors import InputError, unknown
from repro.inference.reparameterize import reparameterized
from repro.plugins.blame import blame, where_defined
from repro.plugins.check import faults
from repro.plugins.check.faults import CheckError, all_finite, require
from repro.recipes.run_spec import RunSpec

_STEPS = 100  # of the run that a loss is told that it is in
_NOT_FINITE = {
    "loss.box": "gives NaN or infinity on boxes that may be empty or equal.",
    "loss.overlap": "gives NaN or infinity on boxes that may be empty or equal.",
    "loss.classification": "gives NaN or infinity on logits between -30 and 30.",
}


@dataclass(frozen=True)
class _TestCase:
    """How to build one kind of piece, what to feed it, and the shapes that it must give."""

    given: tuple[Any, ...]  # what we pass to it, before the user's arguments
    inputs: Any
    output_shapes: Callable[[Any], list[tuple[int, ...]]]
    call: Callable[[Any, Any], Any] = lambda piece, inputs: piece(inputs)


class _Wrapper(nn.Module):
    """Makes every kind of piece a module that takes tensors and gives a list."""

    def __init__(self, piece: Any, case: _TestCase) -> None:
        super().__init__()
        self.piece, self.call = piece, case.call

    def forward(self, inputs: Any) -> list[Tensor]:
        return tree_leaves(self.call(self.piece, inputs))


def check_piece(spec: RunSpec, key: str, reference: str, device: torch.device) -> None:
    """`reference` is the value of `key` in the spec, whose plug-ins must be loaded."""
    file, _, name = reference.rpartition(":")
    section, _, piece_key = key.partition(".")
    piece, plugin = getattr(spec, section).piece(piece_key), spec.plugins[file]
    definition = where_defined(plugin, piece.func)
    try:
        case = _test_cases(spec, isinstance(piece.func, type))[key]
        _check_arguments(piece, len(case.given))
        if section == "loss":
            build = partial(loss_piece, spec.loss, piece_key, _STEPS)
        else:
            build = partial(piece, *case.given)
        _check(key, case, build, device, faults.uses_amp(spec, device))
    except CheckError as fault:
        text = str(fault).replace(" piece.", " ")  # the wrapper's name for it
        raise InputError(f"{definition}: {name}, as {key}, {text}") from None
    except Exception as error:
        raise InputError(
            f"{blame(plugin, error, definition)} (in {name}, as {key}){faults.advice(error)}"
        ) from None


def _check_arguments(piece: partial[Any], given: int) -> None:
    """The user's arguments against the signature, of which we fill the first few ourselves."""
    parameters = list(inspect.signature(piece.func).parameters.values())
    positional = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    free = {
        one.name: one
        for one in parameters
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
        and one.name not in positional[:given]
    }
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
    for name, value in piece.keywords.items():
        require(name not in positional[:given], f"gets `{name}` from repro. Leave that out.")
        if name in free:
            default = free[name].default
            require(
                not (isinstance(value, str) and isinstance(default, int | float)),
                f"is given the text '{value}' for `{name}`, whose default is {default}.",
            )
        elif not takes_any:
            problem = unknown("argument", name, free) if free else "takes no arguments."
            raise CheckError(f"has an {problem}" if free else problem)
    for name, parameter in free.items():
        require(
            name in piece.keywords or parameter.default is not parameter.empty,
            f"needs the argument `{name}`. Write: {{use: FILE.py:NAME, {name}: VALUE}}",
        )


def _test_cases(spec: RunSpec, is_class: bool) -> dict[str, _TestCase]:
    def feature_map(channels: int, height: int = 10, width: int = 14) -> Tensor:
        generator = torch.Generator().manual_seed(channels)
        noise = torch.randn(2, channels, height, width, generator=generator)
        return noise.contiguous(memory_format=torch.channels_last)

    # Overlapping, equal, nested, disjoint and sub-pixel xyxy; and the zeros that pad a batch.
    pred = [[0, 0, 9, 7], [1, 1, 5, 5], [3, 3, 4, 5], [0, 0, 2, 2], [1, 1, 1.1, 1.1], [0] * 4]
    gt = [[2, 1, 10, 9], [1, 1, 5, 5], [0, 0, 7, 8], [5, 6, 9, 9], [1, 1, 1.2, 1.3], [0] * 4]
    # A class of a loss is built from these two. A function is given its inputs alone.
    built_from = (spec.loss, _STEPS)
    of_boxes = _TestCase(
        given=built_from if is_class else ("boxes",),
        inputs=[torch.tensor(pred), torch.tensor(gt)],
        output_shapes=lambda _: [(len(gt),)],
        call=lambda piece, boxes: piece(BoxPairs(boxes[0], boxes[1], image_size=(640, 640))),
    )

    def call_with_matches(piece: Any, boxes: list[Tensor]) -> Any:
        return piece(BoxPairs(boxes[0], boxes[1], (640, 640), matched=boxes[1].any(dim=1)))

    logits = torch.linspace(-30, 30, 30).view(2, 5, 3)
    targets = torch.tensor([0, 0, 0.7, 0, 0, 0, 1, 0, 0, 0]).repeat(3).view_as(logits)
    neighbour_channels = 128 if spec.model.neck == "pan" else 64  # BiFPN's levels are all alike
    node = _TestCase((96, 64, 2, False), feature_map(96), lambda _: [(2, 64, 10, 14)])
    return {
        "model.node": node,
        "model.backbone_node": _TestCase((64, 64, 2, True), feature_map(64), node.output_shapes),
        "model.attention": _TestCase((64,), feature_map(64), node.output_shapes),
        "model.fusion": _TestCase(
            given=([neighbour_channels, 64], 64),
            inputs=[feature_map(neighbour_channels) + 1, feature_map(64)],
            output_shapes=lambda fusion: [(2, getattr(fusion, "width", 64), 10, 14)],
        ),
        "model.backbone": _TestCase(
            given=(spec.model,),
            inputs=feature_map(3, 64, 96).sigmoid(),
            output_shapes=lambda backbone: [
                (2, backbone.widths[index], 64 // stride, 96 // stride)
                for index, stride in enumerate((4, 8, 16, 32))
            ],
        ),
        "loss.box": replace(of_boxes, call=call_with_matches),
        "loss.overlap": of_boxes,
        "loss.classification": _TestCase(
            given=built_from if is_class else ("logits", "targets"),
            inputs=[logits, targets],
            output_shapes=lambda _: [tuple(logits.shape)],
            call=lambda piece, inputs: piece(inputs[0], inputs[1].detach()),
        ),
    }


def _check(
    key: str, case: _TestCase, build_piece: Callable[[], Any], device: torch.device, amp: bool
) -> None:
    is_loss = key.startswith("loss.")

    def build(seed: int) -> _Wrapper:
        torch.manual_seed(seed)
        module = _Wrapper(deepcopy(build_piece)(), case)  # it may change the lists that it gets
        if not is_loss:
            mark_contiguous_modules(module, [lambda copy: copy(_cloned(case.inputs))])
        return move_module(module, device, amp)

    def inputs(dtype: torch.dtype = torch.float32) -> Any:
        layout = torch.preserve_format if is_loss else memory_format(device, amp)
        return tree_map_only(
            Tensor,
            lambda x: x.to(device, dtype, copy=True, memory_format=layout).requires_grad_(),
            case.inputs,
        )

    def predict(module: nn.Module) -> list[Tensor]:
        torch.manual_seed(0)  # for a piece that is random even in eval mode
        with faults.no_new_state(module.eval()):
            return module(inputs())

    module, grad_inputs = build(0), inputs()
    with faults.no_new_state(module):
        ema = faults.ema_copy(module)
        outputs = module(_cloned(grad_inputs))
    shapes, expected = [tuple(output.shape) for output in outputs], case.output_shapes(module.piece)
    require(shapes == expected, f"gives the shapes {shapes}, where {expected} are needed.")
    require(all_finite(outputs), _NOT_FINITE.get(key, faults.NOT_FINITE))
    if key == "loss.overlap":  # the assigner takes no gradient
        _check_overlaps(outputs[0])
    else:  # a loss's second input is the truth, which needs none
        _check_gradients(module, grad_inputs[:1] if is_loss else tree_leaves(grad_inputs), outputs)

    with torch.no_grad():
        require(_allclose(build(0)(inputs()), outputs), faults.NOT_SEEDED)
        if amp and not is_loss:  # losses always get float32
            # Autocast leaves the images as they are. All other inputs come from a convolution.
            dtype = torch.float32 if key == "model.backbone" else torch.float16
            with torch.autocast(device.type):
                require(all_finite(module(inputs(dtype))), faults.NOT_FINITE_IN_AMP)
        reference, restored = predict(module), build(1)
        for copy in (restored, ema):
            copy.load_state_dict(module.state_dict())
        require(_allclose(predict(restored), reference), faults.NOT_RESTORED)
        fused = move_module(reparameterized(ema), device, amp)
        require(_allclose(predict(fused), reference), faults.NOT_FUSED)


def _check_overlaps(overlaps: Tensor) -> None:
    _, equal, _, disjoint, *_ = overlaps.tolist()
    require(
        equal > disjoint,
        f"gives {equal:.2g} for equal boxes and {disjoint:.2g} for disjoint ones. An overlap is "
        "higher for a better match: if this is a loss, return 1 minus it.",
    )
    require(
        equal > 0 and overlaps.max().item() <= 1.001,
        "must be at most 1, and over 0 for equal boxes, since it becomes the class target.",
    )


def _cloned(inputs: Any) -> Any:
    """A piece may work in place."""
    return tree_map_only(Tensor, torch.clone, inputs)


def _check_gradients(module: nn.Module, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    require(all(output.requires_grad for output in outputs), "passes no gradient back.")
    torch.stack([output.square().mean() for output in outputs]).sum().backward()
    differentiable = [("its input", tensor) for tensor in inputs]
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            differentiable.append((f"its parameter {name}", parameter))
    for name, tensor in differentiable:
        require(tensor.grad is not None, f"gives no gradient to {name}.")
        require(all_finite(tensor.grad), f"gives {name} a gradient that is NaN or infinite.")


def _allclose(outputs: list[Tensor], expected: list[Tensor]) -> bool:
    return all(
        torch.allclose(output, reference, rtol=1e-3, atol=1e-3 if output.is_cpu else 2e-2)
        for output, reference in zip(outputs, expected, strict=True)
    )
