"""Holding a fast step to the eager one, on the device that is about to train with it.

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
from repro.devices.tuning import no_cudnn_search
from repro.training.python_state import python_state_unchanged

TRIAL_SCALE = 64.0  # of the loss: small gradients survive float16, and large ones do not overflow
_TRIAL_SEED = 0


class Outcome(NamedTuple):
    """All that a step computes, each as one vector."""

    loss: Tensor
    gradient: Tensor
    statistics: Tensor  # the change in the buffers, such as batch norm's running means


class Errors(NamedTuple):
    """Relative to float32."""

    loss: float
    gradient: float
    statistics: float

    def within(self, limits: Iterable[float]) -> bool:
        return all(error <= limit for error, limit in zip(self, limits, strict=True))

    def __str__(self) -> str:
        return ", ".join(f"{name} {error:.2%}" for name, error in self._asdict().items())


_ROUNDING_FACTOR = 2  # times the eager step's own error, on top of the floors
_FLOORS = Errors(loss=0.005, gradient=0.02, statistics=0.005)


class Reference(NamedTuple):
    """A batch's outcome in float32, and how far the eager step is from it."""

    float32: Outcome
    eager_errors: Errors


class Comparison(NamedTuple):
    fast: Errors
    eager: Errors

    @property
    def passed(self) -> bool:
        pairs = zip(self.eager, _FLOORS, strict=True)
        return self.fast.within(_ROUNDING_FACTOR * eager + floor for eager, floor in pairs)

    def __str__(self) -> str:
        return f"off float32 by {self.fast}; the eager step by {self.eager}"


def compare(outcomes: list[Outcome], references: list[Reference]) -> Comparison:
    """The fast step at its best, since rounding spoils one batch in twenty and a fault them all."""
    pairs = zip(outcomes, references, strict=True)
    errors = np.array([relative_errors(outcome, expected.float32) for outcome, expected in pairs])
    eager_errors = np.median([expected.eager_errors for expected in references], axis=0)
    return Comparison(Errors(*np.fmin.reduce(errors).tolist()), Errors(*eager_errors.tolist()))


def reference(detector: Detector, batch: Batch, amp: bool) -> Reference:
    """Worked out on a copy. Refuses a detector that a graph would freeze."""
    detector = deepcopy(detector)
    with no_cudnn_search():
        float32 = eager_outcome(detector, batch, amp=False)  # which also fills any caches
    torch.manual_seed(_TRIAL_SEED)  # as the trial will, so that only a draw changes the state
    with python_state_unchanged(detector):
        eager = eager_outcome(detector, batch, amp)
    return Reference(float32, relative_errors(eager, float32))


def eager_outcome(detector: Detector, batch: Batch, amp: bool) -> Outcome:
    def backward() -> LossTerms:
        targets = detector.targets(batch.labels, batch.images)
        terms = autocast_loss(detector, batch.images, targets, amp)
        (total_loss(terms) * TRIAL_SCALE).backward()
        return terms

    return outcome_of(backward, detector)


def outcome_of(backward: Callable[[], LossTerms], detector: Detector) -> Outcome:
    """Try a step with fixed random numbers. The buffers are put back afterwards."""
    weights = [weight for weight in detector.parameters() if weight.requires_grad]
    device = weights[0].device
    for weight in weights:
        weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.zero_()
    torch.manual_seed(_TRIAL_SEED)
    with buffers_kept(detector):
        before = _flat(detector.buffers(), device)
        terms = backward()
        return Outcome(
            loss=torch.stack(list(terms.values())).detach(),
            gradient=_flat((weight.grad for weight in weights), device),
            statistics=(_flat(detector.buffers(), device) - before).nan_to_num(),  # masks hold inf
        )


def relative_errors(outcome: Outcome, expected: Outcome) -> Errors:
    pairs = zip(outcome, expected, strict=True)
    return Errors(*(float((a - b).norm() / b.norm().clamp(min=1e-12)) for a, b in pairs))


@contextmanager
def buffers_kept(module: nn.Module) -> Iterator[None]:
    copies = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, copy in copies:
            buffer.copy_(copy)


def _flat(tensors: Iterable[Tensor | None], device: torch.device) -> Tensor:
    floats = [tensor for tensor in tensors if tensor is not None and tensor.is_floating_point()]
    return torch.cat([torch.zeros(1, device=device), *(tensor.flatten() for tensor in floats)])
