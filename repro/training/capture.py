"""A detector's loss, compiled and captured as a CUDA graph where that gives the same answer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from repro.progress import notice
from repro.training.detector import Detector

Terms = dict[str, Tensor]

# Of the loss, and of the gradient. Half precision rounds differently once kernels are fused.
_TOLERANCES = {False: (1e-3, 2e-2), True: (2e-2, 2e-1)}
_CALLS_TO_REPLAY = 3  # the first call warms up, and the second records


def total_of(terms: Terms) -> Tensor:
    return torch.stack(list(terms.values())).sum()


def compiled(function: Callable[..., Terms]) -> Callable[..., Terms]:
    torch.compiler.reset()  # an earlier run's graphs would hold memory, and count against limits
    return torch.compile(function, mode="reduce-overhead", fullgraph=True, dynamic=False)


class Loss:
    """The plain step, or the captured one once it has been checked against it."""

    def __init__(self, detector: Detector, mixed_precision: bool, batch: int) -> None:
        self.detector, self.mixed_precision, self.batch = detector, mixed_precision, batch
        # On a CPU, compiling takes minutes and gains nothing.
        self.may_capture = detector.static and next(detector.parameters()).is_cuda
        self.captured: Callable[..., Terms] | None = None

    def __call__(self, images: Tensor, targets: Any) -> Terms:
        # An epoch's last, smaller batch is not worth a graph of its own.
        if len(images) != self.batch or not (self.may_capture or self.captured):
            return self._plain(images, targets)
        targets = self.detector.padded(targets)
        if self.may_capture:
            self.may_capture, self.captured = False, self._checked_capture(images, targets)
        torch.compiler.cudagraph_mark_step_begin()
        return (self.captured or self._plain)(images, targets)

    def _plain(self, images: Tensor, targets: Any) -> Terms:
        with torch.autocast(images.device.type, enabled=self.mixed_precision):
            return self.detector.loss(images, targets)

    def _checked_capture(self, images: Tensor, targets: Any) -> Callable[..., Terms] | None:
        notice("Compiling the training step, which takes a minute or two.")
        expected = self._trial(self._plain, images, targets)
        try:
            captured = compiled(self._plain)
            for _ in range(_CALLS_TO_REPLAY):
                found = self._trial(captured, images, targets)
        except Exception as error:
            fault = f"failed ({type(error).__name__}: {str(error).strip().partition(chr(10))[0]})"
        else:
            errors = [
                float((a - b).norm() / b.norm()) for a, b in zip(found, expected, strict=True)
            ]
            limits = _TOLERANCES[self.mixed_precision]
            if all(error <= limit for error, limit in zip(errors, limits, strict=True)):
                return captured
            fault = "differs from the plain one (loss by {:.1%}, gradient by {:.1%})".format(
                *errors
            )
        notice(
            f"The compiled step {fault}. Going on with the plain step, which is slower.", "yellow"
        )
        return None

    def _trial(self, step: Callable[..., Terms], images: Tensor, targets: Any) -> list[Tensor]:
        """The loss and the gradient of a step, leaving the detector as it was."""
        buffers = [(buffer, buffer.clone()) for buffer in self.detector.buffers()]
        weights = [weight for weight in self.detector.parameters() if weight.requires_grad]
        try:
            torch.compiler.cudagraph_mark_step_begin()
            total = total_of(step(images, targets))
            # Scaled, so that small gradients survive half precision.
            gradients = torch.autograd.grad(total * 64, weights, materialize_grads=True)
            return [total.detach(), torch.cat([one.flatten() for one in gradients])]
        finally:
            for buffer, before in buffers:
                buffer.copy_(before)
