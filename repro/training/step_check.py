"""Checking a captured or compiled step against the eager one, on the device that will train.

Float16 rounding alone moves the gradient by 5 to 40%, so two correct steps do not agree closely.
Each is compared with float32, and the fast one may not be much further off than the eager one.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from repro.augment.batch import Batch
from repro.detectors.base import Detector, LossTerms, autocast_loss, total_loss
from repro.devices.tuning import no_cudnn_benchmark
from repro.training.python_state import python_state_unchanged

CHECK_LOSS_SCALE = 64.0  # small gradients survive float16, and large ones do not overflow
_CHECK_SEED = 0


class StepOutputs(NamedTuple):
    """All that a step computes, each as one vector."""

    loss: Tensor
    gradient: Tensor
    statistics: Tensor  # the change in the buffers, such as batch norm's running means


class RelativeErrors(NamedTuple):
    """`|x - x32| / |x32|` for each of a step's outputs, where `x32` is its value in float32."""

    loss: float
    gradient: float
    statistics: float

    def within(self, limits: Iterable[float]) -> bool:
        return all(error <= limit for error, limit in zip(self, limits, strict=True))

    def __str__(self) -> str:
        return (
            f"loss {self.loss:.2%}, gradient {self.gradient:.2%}, "
            f"batch norm statistics {self.statistics:.2%}"
        )


# A fast step passes if each error <= _ROUNDING_FACTOR * the eager step's error + its tolerance.
_ROUNDING_FACTOR = 2
_TOLERANCES = RelativeErrors(loss=0.005, gradient=0.02, statistics=0.005)


class Reference(NamedTuple):
    """A batch's outputs in float32, and the eager step's errors against them."""

    float32: StepOutputs
    eager_errors: RelativeErrors


class Comparison(NamedTuple):
    fast: RelativeErrors
    eager: RelativeErrors

    @property
    def passed(self) -> bool:
        pairs = zip(self.eager, _TOLERANCES, strict=True)
        return self.fast.within(_ROUNDING_FACTOR * eager + tolerance for eager, tolerance in pairs)

    def __str__(self) -> str:
        return f"relative error against float32: {self.fast}; in the eager step: {self.eager}"


def compare(all_outputs: list[StepOutputs], references: list[Reference]) -> Comparison:
    """The fast step's smallest errors over the batches, beside the eager step's median errors.

    The smallest, because rounding spoils about one batch in twenty, while a bug spoils them all.
    """
    errors = [
        relative_errors(outputs, reference.float32)
        for outputs, reference in zip(all_outputs, references, strict=True)
    ]
    fast = np.fmin.reduce(np.array(errors))  # fmin skips NaN
    eager = np.median([reference.eager_errors for reference in references], axis=0)
    return Comparison(RelativeErrors(*fast.tolist()), RelativeErrors(*eager.tolist()))


def compute_reference(detector: Detector, batch: Batch, amp: bool) -> Reference:
    """Runs on a copy of the detector. Raises `PythonStateError` if it cannot be captured."""
    detector = deepcopy(detector)
    with no_cudnn_benchmark():
        float32 = eager_outputs(detector, batch, amp=False)  # which also fills any caches
    torch.manual_seed(_CHECK_SEED)  # as the step will, so that its seeding is not seen as a draw
    with python_state_unchanged(detector):
        eager = eager_outputs(detector, batch, amp)
    return Reference(float32, relative_errors(eager, float32))


def eager_outputs(detector: Detector, batch: Batch, amp: bool) -> StepOutputs:
    def backward() -> LossTerms:
        targets = detector.targets(batch.labels, batch.images)
        terms = autocast_loss(detector, batch.images, targets, amp)
        (total_loss(terms) * CHECK_LOSS_SCALE).backward()
        return terms

    return step_outputs(backward, detector)


def step_outputs(backward: Callable[[], LossTerms], detector: Detector) -> StepOutputs:
    """Run a step from zero gradients with a fixed seed, and restore the buffers afterwards."""
    weights = [weight for weight in detector.parameters() if weight.requires_grad]
    device = weights[0].device
    for weight in weights:
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
        else:
            weight.grad.zero_()  # in place, since a CUDA graph adds into it
    torch.manual_seed(_CHECK_SEED)
    with buffers_restored(detector):
        before = _flat(detector.buffers(), device)
        terms = backward()
        return StepOutputs(
            loss=torch.stack(list(terms.values())).detach(),
            gradient=_flat((weight.grad for weight in weights), device),
            statistics=(_flat(detector.buffers(), device) - before).nan_to_num(),  # masks hold inf
        )


def relative_errors(outputs: StepOutputs, expected: StepOutputs) -> RelativeErrors:
    errors = [
        float((output - exact).norm() / exact.norm().clamp(min=1e-12))
        for output, exact in zip(outputs, expected, strict=True)
    ]
    return RelativeErrors(*errors)


@contextmanager
def buffers_restored(module: nn.Module) -> Iterator[None]:
    copies = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, copy in copies:
            buffer.copy_(copy)


def _flat(tensors: Iterable[Tensor | None], device: torch.device) -> Tensor:
    floats = [tensor for tensor in tensors if tensor is not None and tensor.is_floating_point()]
    return torch.cat([torch.zeros(1, device=device), *(tensor.flatten() for tensor in floats)])
