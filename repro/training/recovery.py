"""Recovery on a GPU from AMP overflow, lack of memory or a failed graph, at the same batch size."""

from collections.abc import Iterable

from repro.augment.pixels import Pixels
from repro.devices.choose import has_fatal_cuda_error
from repro.errors import first_line, is_out_of_memory
from repro.results.records import Recovery
from repro.training.diagnosis import NotFiniteError
from repro.training.step_graph import ReplayError
from repro.training.stepper import Stepper

MAX_FLOAT32_TRIES = 2  # per epoch. A GPU is not deterministic, so a second try may succeed.
MAX_OVERFLOW_EPOCHS = 3  # in a row, after which AMP stays off, as it must on a GTX 16xx


class Recoverer:
    """Changes how a step runs so that failed work can be retried, and records each recovery."""

    def __init__(self, stepper: Stepper, splits: Iterable[Pixels]) -> None:
        self.stepper, self.splits = stepper, list(splits)
        self.records: list[Recovery] = []
        self.redoing_in_float32 = False
        self._float32_failures = 0

    def begin_epoch(self) -> None:
        """Turn AMP back on after an epoch in float32, unless it keeps overflowing."""
        learner = self.stepper.learner
        learner.amp = learner.amp_configured and not self._amp_keeps_overflowing()
        if learner.amp:
            self.stepper.offload_activations = False
        self.redoing_in_float32 = False
        self._float32_failures = 0

    def recover(self, error: Exception, epoch: int) -> bool:
        """Respond to an error in training. Returns whether to redo the epoch from its start."""
        device = self.stepper.learner.device
        if device.type != "cuda" or has_fatal_cuda_error(device):
            return False
        if isinstance(error, NotFiniteError):
            return self._recover_from_not_finite(epoch)
        if is_out_of_memory(error):
            return self.free_memory(epoch) or self._offload_activations(epoch)
        if isinstance(error, ReplayError):
            self.stepper.graph = None
            self.stepper.choice = "eager"
            action = f"The CUDA graph failed ({first_line(error)}). Falling back to the eager step."
            self.record(Recovery(epoch=epoch, cause="graph", action=action))
            return True
        return False

    def free_memory(self, epoch: int) -> bool:
        """Move the images off the GPU or, failing that, drop the graph. False if both are gone."""
        if any(pixels.resident is not None for pixels in self.splits):
            for pixels in self.splits:
                pixels.resident = None
            action = "Out of GPU memory. The image cache now stays in host memory."
        elif self.stepper.graph:
            self.stepper.choice = "eager"
            action = "Out of GPU memory. Falling back from the CUDA graph to the eager step."
        else:
            return False
        self.stepper.graph = None  # it read the resident images, if there were any
        self.record(Recovery(epoch=epoch, cause="memory", action=action))
        return True

    def record(self, recovery: Recovery) -> None:
        self.records.append(recovery)
        self.stepper.report(f"Epoch {recovery.epoch}: {recovery.action}")

    def _recover_from_not_finite(self, epoch: int) -> bool:
        """Redo in float32, and eagerly, so that a second failure can be traced to its layer."""
        learner = self.stepper.learner
        if learner.amp:
            action = "AMP overflowed in float16. Redoing the epoch in float32."
            self.record(Recovery(epoch=epoch, cause="overflow", action=action))
            if self._amp_keeps_overflowing():
                self.stepper.report("AMP keeps overflowing: the rest of the run is in float32.")
        else:
            self._float32_failures += 1
            if self._float32_failures >= MAX_FLOAT32_TRIES:
                return False
            action = "The loss is not finite in float32. Redoing the epoch once more."
            self.record(Recovery(epoch=epoch, cause="divergence", action=action))
        learner.amp = False
        self.redoing_in_float32 = True
        self.stepper.graph = None
        return True

    def _offload_activations(self, epoch: int) -> bool:
        """Only after falling back to float32, which needs twice the memory that AMP was given."""
        learner = self.stepper.learner
        fell_back = learner.amp_configured and not learner.amp
        if not fell_back or self.stepper.offload_activations:
            return False
        self.stepper.offload_activations = True
        action = "Out of GPU memory in float32. Activations are now offloaded to host memory."
        self.record(Recovery(epoch=epoch, cause="memory", action=action))
        return True

    def _amp_keeps_overflowing(self) -> bool:
        epochs = [record.epoch for record in self.records if record.cause == "overflow"]
        latest = epochs[-MAX_OVERFLOW_EPOCHS:]
        return len(latest) == MAX_OVERFLOW_EPOCHS and latest[-1] - latest[0] < MAX_OVERFLOW_EPOCHS
