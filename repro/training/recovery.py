"""What a run on a GPU does about a fault that it can survive. The batch never changes."""

from collections.abc import Iterable

from repro.augment.pixels import Pixels
from repro.devices.choose import is_lost
from repro.errors import first_line, is_out_of_memory
from repro.results.records import Recovery
from repro.training.diagnosis import NotFiniteError
from repro.training.step_graph import ReplayError
from repro.training.stepper import Stepper

FLOAT32_TRIES = 2  # at one epoch. A GPU is not deterministic, so a second may go better.
OVERFLOWS_IN_A_ROW = 3  # epochs, after which float16 is given up, as it must be on a GTX 16xx


class Recoverer:
    """Changes how the work is done so that it can be tried again, and keeps the record."""

    def __init__(self, stepper: Stepper, splits: Iterable[Pixels]) -> None:
        self.stepper, self.splits = stepper, list(splits)
        self.records: list[Recovery] = []
        self.redoing_in_float32 = False
        self._float32_failures = 0

    def begin_epoch(self) -> None:
        """Go back to float16 after an epoch in float32, unless it keeps overflowing."""
        learner = self.stepper.learner
        amp = learner.schedule.settings.amp and learner.device.type == "cuda"
        learner.amp = amp and not self._float16_given_up()
        self.redoing_in_float32, self._float32_failures = False, 0
        self.stepper.offload &= not learner.amp

    def from_training_error(self, error: Exception, epoch: int) -> bool:
        """Whether the epoch is worth doing again from its start."""
        device = self.stepper.learner.device
        if device.type != "cuda" or is_lost(device):
            return False
        if isinstance(error, NotFiniteError):
            return self._from_not_finite(epoch)
        if is_out_of_memory(error):
            return self.free_memory(epoch) or self._offload(epoch)
        if isinstance(error, ReplayError):
            self.stepper.graph, self.stepper.choice = None, "eager"
            action = f"The CUDA graph failed ({first_line(error)}). Going on with the eager step."
            return self.record(Recovery(epoch=epoch, cause="graph", action=action))
        return False

    def free_memory(self, epoch: int) -> bool:
        """Give up the resident images or, failing that, the graph. False if both are gone."""
        if any(pixels.resident is not None for pixels in self.splits):
            for pixels in self.splits:
                pixels.resident = None
            action = "Out of GPU memory. The images now stay on the host."
        elif self.stepper.graph:
            self.stepper.choice = "eager"
            action = "Out of GPU memory. Going on with the eager step."
        else:
            return False
        self.stepper.graph = None  # it read the resident images, if there were any
        return self.record(Recovery(epoch=epoch, cause="memory", action=action))

    def record(self, recovery: Recovery) -> bool:
        self.records.append(recovery)
        self.stepper.report(f"Epoch {recovery.epoch}: {recovery.action}")
        return True

    def _from_not_finite(self, epoch: int) -> bool:
        """The redo is eager, so that a second failure can be traced to its layer."""
        learner = self.stepper.learner
        self._float32_failures += not learner.amp
        if self._float32_failures >= FLOAT32_TRIES:
            return False
        if learner.amp:
            action = "Float16 overflowed. Redoing the epoch in float32."
            self.record(Recovery(epoch=epoch, cause="overflow", action=action))
            if self._float16_given_up():
                self.stepper.report("Float16 keeps overflowing: the rest of the run is in float32.")
        else:
            action = "The loss is not finite in float32. Redoing the epoch once more."
            self.record(Recovery(epoch=epoch, cause="divergence", action=action))
        learner.amp, self.redoing_in_float32, self.stepper.graph = False, True, None
        return True

    def _offload(self, epoch: int) -> bool:
        """Float32 takes twice the memory that the user chose the batch for."""
        learner = self.stepper.learner
        if self.stepper.offload or learner.amp == learner.schedule.settings.amp:
            return False
        self.stepper.offload = True
        action = "Out of GPU memory in float32. Its activations now stay on the host."
        return self.record(Recovery(epoch=epoch, cause="memory", action=action))

    def _float16_given_up(self) -> bool:
        epochs = [record.epoch for record in self.records if record.cause == "overflow"]
        last = epochs[-OVERFLOWS_IN_A_ROW:]
        return len(last) == OVERFLOWS_IN_A_ROW and last[-1] - last[0] < OVERFLOWS_IN_A_ROW
