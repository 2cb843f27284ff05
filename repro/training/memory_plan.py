"""Budgeting GPU memory: the training step first, then the CUDA graph, then the image cache."""

from collections.abc import Iterable
from copy import deepcopy
from typing import NamedTuple

from repro.augment.pixels import Pixels
from repro.devices.memory import available_bytes, bytes_needed, used_bytes
from repro.errors import is_out_of_memory
from repro.training.step_check import eager_outputs
from repro.training.stepper import Stepper

_RESERVE_BYTES = 0.7e9  # for the most crowded image, and for validation at a small batch size


class MemoryNeed(NamedTuple):
    """The minimum GPU memory of a run, in bytes: an eager step, with the images on the host."""

    batch: int
    per_image: float
    overhead: float  # the CUDA context, the weights, the optimizer, and the reserve
    available: float  # to this worker, including what it has already allocated

    @property
    def total(self) -> float:
        return self.overhead + self.batch * self.per_image

    @property
    def fits(self) -> bool:
        return self.total <= self.available

    @property
    def largest_batch(self) -> int:
        """The batch size, halved until it fits. 0 if not even one image does."""
        batch = self.batch
        while batch and not self._replace(batch=batch).fits:
            batch //= 2
        return batch


def plan_memory(stepper: Stepper, splits: Iterable[Pixels], workers: int) -> MemoryNeed:
    """Drop the graph if it does not fit, and upload each split that fits in what is left."""
    device, per_image = stepper.learner.device, _bytes_per_image(stepper)
    available = available_bytes(device, workers) + used_bytes(device)
    batch = len(stepper.example_draws[0])
    need = MemoryNeed(batch, per_image, used_bytes(device) + _RESERVE_BYTES, available)
    spare = available - need.total
    # A graph keeps its memory, so an eager batch or validation needs as much again.
    if stepper.choice != "eager":
        graph_bytes = batch * per_image
        if graph_bytes <= spare:
            spare -= graph_bytes
        else:
            stepper.choice = "eager"
            stepper.report(
                f"With a CUDA graph this run needs {(need.total + graph_bytes) / 1e9:.1f} GB of "
                f"GPU memory, and {available / 1e9:.1f} GB is available. Falling back to the "
                "eager step, which is slower."
            )
    for pixels in splits:
        if pixels.nbytes <= spare:
            try:
                pixels.upload()
            except RuntimeError as error:  # another process may have taken the memory since
                if not is_out_of_memory(error):
                    raise
            spare -= pixels.nbytes
    return need


def _bytes_per_image(stepper: Stepper) -> float:
    """An eager step's peak, measured on a copy of the detector, halving the batch until it fits."""
    learner, draws = stepper.learner, stepper.example_draws[0]
    detector = deepcopy(learner.detector)

    def step() -> None:
        eager_outputs(detector, stepper.augmenter.batch(draws), learner.amp)

    while True:
        try:
            return bytes_needed(step, learner.device) / len(draws)
        except RuntimeError as error:
            if len(draws) == 1 or not is_out_of_memory(error):
                raise
            draws = draws[: len(draws) // 2]
