"""Checking a layer list with the user's modules: a training step, then what validation does."""

from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from repro.detectors.build import build_detector, noise_images
from repro.devices.tuning import memory_format, move_module
from repro.errors import InputError
from repro.inference.letterbox import letterbox_sizes
from repro.inference.reparameterize import reparameterized
from repro.models.layer_builder import build_layer_network
from repro.models.layer_network import LayerNetwork
from repro.models.tensors import tensors_in
from repro.plugins.blame import users_error
from repro.plugins.check import faults
from repro.plugins.check.faults import CheckError, all_finite, require
from repro.plugins.check.head import check_head_decoding
from repro.plugins.check.trace import Trace
from repro.recipes.run_spec import RunSpec

_CLASSES = 10
_WIDE_IMAGE = np.array([[1920, 1080]])
_TOLERANCE = 0.02  # of the outputs' spread. A fresh network magnifies each rounding
_NOT_RESTORED = f"{faults.NOT_RESTORED} If it reads raw memory, call contiguous() first."


class _Sizes(NamedTuple):
    """Heights and widths."""

    training: tuple[int, int]
    validation: tuple[int, int]


_SMALL = _Sizes((96, 128), (160, 96))  # validation's sides are often odd multiples of 32


def check_layer_list(spec: RunSpec, device: torch.device, classes: int | None) -> None:
    """The spec's plug-ins must be loaded. With only stock modules, it is enough that it builds."""
    classes = classes or _stated_classes(spec)
    if not spec.model.modules:
        build_layer_network(spec, classes)
        return
    if spec.settings.imgsz > max(_SMALL.training):
        with suppress(_TrialError):  # a module may need larger maps, so the run's own size decides
            _Trial(spec, device, classes, _SMALL).run()
            return
    _Trial(spec, device, classes, None).run()


def _stated_classes(spec: RunSpec) -> int:
    """With no dataset to go by, a head that has a number in place of `nc` is taken at its word."""
    assert spec.layer_list
    first = next(iter(spec.layer_list.layers[-1].arguments), None)
    return first if type(first) is int and first > 0 else _CLASSES


class _TrialError(InputError):
    """A network that could be built failed when it was run."""


class _Trial:
    def __init__(
        self, spec: RunSpec, device: torch.device, classes: int, sizes: _Sizes | None
    ) -> None:
        assert spec.layer_list
        self.spec, self.device, self.classes = spec, device, classes
        self.path, self.amp = spec.layer_list.path, faults.uses_amp(spec, device)
        torch.manual_seed(0)
        self.network = cast(LayerNetwork, build_detector(spec, classes).network)
        imgsz, multiple = spec.settings.imgsz, self.network.size_multiple
        width, height = letterbox_sizes(_WIDE_IMAGE, imgsz, multiple)[0].tolist()
        self.sizes = sizes or _Sizes((imgsz, imgsz), (height, width))
        self.trace, self.doing = Trace(), "as it is set up"

    def run(self) -> None:
        try:
            self._check_seeding()
            ema = faults.ema_copy(self.network)
            move_module(self.network, self.device, self.amp)
            self._check_training(amp=False)
            if self.amp:
                self._check_training(amp=True)
            ema.load_state_dict(self.network.state_dict())
            self._check_validation(move_module(ema, self.device))
        except InputError:
            raise
        except Exception as error:  # a user's module may raise anything
            raise _TrialError(self._message(error)) from None
        check_head_decoding(ema, self.path, self.sizes.validation)

    def _rebuilt(self, seed: int) -> LayerNetwork:
        torch.manual_seed(seed)
        return build_layer_network(self.spec, self.classes)

    def _check_seeding(self) -> None:
        again = self._rebuilt(0).state_dict()
        for name, tensor in self.network.state_dict().items():
            require(name in again and torch.equal(tensor, again[name]), faults.NOT_SEEDED, name)

    def _check_training(self, amp: bool) -> None:
        self.doing = "in training on {}×{} images".format(*self.sizes.training)
        self.doing += " in mixed precision" if amp else ""
        network, trace = self.network, self.trace
        # With a fresh network's statistics the signal dies in eval mode, and any two would agree.
        for norm in network.modules():
            if isinstance(norm, nn.modules.batchnorm._BatchNorm):
                norm.momentum = 1.0
        images = self._images(2, self.sizes.training, memory_format(self.device, self.amp))
        with faults.no_new_state(network), trace.watching(network):
            with torch.autocast(self.device.type, enabled=amp):
                outputs = tensors_in(network.branches(images))
            self._require_sound(outputs, images, amp)
            torch.stack([output.float().square().mean() for output in outputs]).sum().backward()
        if amp:
            return  # the loss scaler deals with gradients that overflow
        for name, weight in reversed(list(network.named_parameters())):
            if not all_finite(weight.grad):
                trace.at = trace.spoiled_gradient
                raise CheckError("gives a gradient that is NaN or infinite.", name)

    @torch.no_grad()
    def _check_validation(self, ema: LayerNetwork) -> None:
        self.doing = "in validation on a {}×{} image".format(*self.sizes.validation)
        layout = memory_format(self.device)
        expected = self._predict(ema, layout)
        layer_outputs = self.trace.outputs

        def require_same(outputs: list[Tensor], fault: str) -> None:
            if not _close(outputs, expected):
                self.trace.blame_first(lambda index, ours: not _close(ours, layer_outputs[index]))
                raise CheckError(fault)

        restored = self._rebuilt(1).to(self.device).eval()
        restored.load_state_dict(ema.state_dict())
        # In ultralytics' layout. There a layer that is random in eval mode draws otherwise.
        if _close(self._predict(ema, layout, seed=1), expected):
            require_same(self._predict(restored, torch.contiguous_format), _NOT_RESTORED)
        self.doing = f"once fused, {self.doing}"
        fused = move_module(reparameterized(ema), self.device)
        require_same(self._predict(fused, layout), faults.NOT_FUSED)

    def _predict(
        self, network: LayerNetwork, layout: torch.memory_format, seed: int = 0
    ) -> list[Tensor]:
        images = self._images(1, self.sizes.validation, layout)
        torch.manual_seed(seed)
        with faults.no_new_state(network), self.trace.watching(network):
            outputs = list(network.logits(images))
            self._require_sound(outputs, images, amp=False)
        return outputs

    def _images(self, count: int, size: tuple[int, int], layout: torch.memory_format) -> Tensor:
        return noise_images(count, size).contiguous(memory_format=layout).to(self.device)

    def _require_sound(self, outputs: list[Tensor], images: Tensor, amp: bool) -> None:
        anchors, given = len(self.network.anchors(images)), outputs[0].shape[1]
        require(
            given == anchors,
            f"has {given:,} anchors, where its strides {self.network.strides} give {anchors:,}. "
            "Some layer's output does not follow the size of the image.",
        )
        if not all_finite(outputs):
            self.trace.blame_first(lambda _, layer_outputs: not all_finite(layer_outputs))
            raise CheckError(faults.NOT_FINITE_IN_AMP if amp else faults.NOT_FINITE)

    def _message(self, error: Exception) -> str:
        index = self.trace.at
        if index is None and isinstance(error, CheckError) and error.tensor_name:
            index = int(error.tensor_name.split(".")[1])  # model.N. ...
        subject = f"{self.path}: the network"
        if index is not None:
            subject = self.network.built[index].place(self.path)
            if index in self.trace.input_shapes:
                subject += f", given {self.trace.input_shapes[index]}"
        if isinstance(error, CheckError):
            return f"{subject}, {self.doing}, {error}"
        cause = users_error(self.spec.plugins.values(), error)
        return f"{subject}, fails {self.doing}.\n{cause}{faults.advice(error)}"


def _close(outputs: list[Tensor], expected: list[Tensor]) -> bool:
    """Against the spread about each mean over anchors, since a head's biases dwarf the rest."""
    if [output.shape for output in outputs] != [exact.shape for exact in expected]:
        return False
    for output, exact in zip(outputs, map(Tensor.float, expected), strict=True):
        spread = exact - exact.mean(1, keepdim=True) if exact.ndim == 3 else exact
        if (output - exact).norm() > _TOLERANCE * spread.norm() + 1e-5 * exact.norm():
            return False
    return True
