"""The training loop: epochs, validation, the best weights, early stopping and exact resume."""

import math
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor

from repro.augment.augmenter import Augmenter
from repro.augment.draws import draw_epoch
from repro.augment.pixels import Pixels
from repro.data.cache import ScaledImages
from repro.detectors.base import Detector
from repro.detectors.build import build_detector
from repro.devices import describe
from repro.devices.memory import release_cache
from repro.devices.transfer import to_host
from repro.devices.tuning import memory_format
from repro.errors import is_out_of_memory
from repro.inference.predictor import Predictor, batch_pixels
from repro.plugins.loading import load_plugins
from repro.progress import notice
from repro.recipes.run_spec import RunSpec
from repro.results.history import Epoch, best_of
from repro.results.records import Environment, Recovery, StepChoice
from repro.scoring.detections import Detections
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS
from repro.scoring.score import ap50_and_ap
from repro.training.checkpoint import BEST_PREFIX, Snapshot, read_tensors
from repro.training.diagnosis import NotFiniteError
from repro.training.learner import Learner
from repro.training.loss_log import LossLog
from repro.training.memory_plan import plan_memory
from repro.training.pretrained import Weights, load_weights
from repro.training.recovery import Recoverer
from repro.training.schedule import Schedule
from repro.training.stepper import Stepper

VAL_PROTOCOL = PROTOCOLS[DEFAULT_PROTOCOL]  # picks the best epoch as ultralytics 8.0 did
_MIN_LOSS_SCALE = 2**-10  # under this, the scaler is skipping every update


class Trainer:
    """One run, advanced an epoch at a time."""

    def __init__(
        self,
        spec: RunSpec,
        train: ScaledImages,
        val: ScaledImages,
        device: torch.device,
        pretrained: Weights | None = None,
        step: StepChoice = "auto",
        workers_on_device: int = 1,
        report: Callable[[str], object] = notice,
    ) -> None:
        self.spec, self.settings = spec, spec.settings
        self.num_images = len(train.split)
        self.device, self.report = device, report
        self.schedule = Schedule(spec.settings, math.ceil(self.num_images / spec.settings.batch))
        self.total_steps = self.schedule.steps_per_epoch * spec.settings.epochs
        if device.type == "cuda":
            release_cache()  # what the previous run left cached
        load_plugins(spec.plugins)  # before seeding, as only the first load runs their files
        torch.manual_seed(spec.seed)
        detector = build_detector(spec, len(train.split.classes), self.total_steps)
        self.weights_loaded = (
            load_weights(detector.network, pretrained, train.split.classes) if pretrained else 0.0
        )
        self.learner = Learner(detector, self.schedule, device)
        self.best_ema = deepcopy(self.learner.ema)
        self.train, self.val = Pixels(train, device), Pixels(val, device)
        augmenter = Augmenter(self.train, memory_format(device, self.learner.amp))
        self.stepper = Stepper(self.learner, augmenter, step, report)
        self.recoverer = Recoverer(self.stepper, [self.train, self.val])
        self.memory_need = None
        if device.type == "cuda":
            self.memory_need = plan_memory(self.stepper, [self.train, self.val], workers_on_device)
        self.val_batch_pixels = batch_pixels(spec.settings, device)

        self.history: list[Epoch] = []
        self.unvalidated_losses: dict[str, float] | None = (
            None  # the losses of an epoch still to validate
        )
        self.seconds = {"training": 0.0, "validation": 0.0}
        self.environments: list[Environment] = []
        self._announced_environment: Environment | None = None
        self._snapshot: Snapshot | None = None

    @property
    def finished(self) -> bool:
        """After the last epoch, or `patience` epochs after the best."""
        epochs_done, patience = len(self.history), self.settings.patience
        if epochs_done >= self.settings.epochs:
            return True
        if not patience or not self.history:
            return False
        return epochs_done - best_of(self.history).epoch >= patience

    def run_epoch(self, after_step: Callable[[], None] = lambda: None) -> Epoch:
        """Train and validate the next epoch."""
        started = time.perf_counter()
        if self.unvalidated_losses is None:
            self.unvalidated_losses = self._train_with_recovery(after_step)
            started = self._record_seconds("training", started)
        self._snapshot = None
        ap50, ap = self.validate()
        self._record_seconds("validation", started)
        losses, self.unvalidated_losses = self.unvalidated_losses, None
        lr = self.schedule.at(self.learner.steps - 1).lr
        epoch = Epoch(epoch=len(self.history) + 1, lr=lr, losses=losses, ap50=ap50, ap=ap)
        self.history.append(epoch)
        if best_of(self.history) is epoch:
            self.best_ema.load_state_dict(self.learner.ema.state_dict())
        return epoch

    def validate(self) -> tuple[float, float]:
        """AP50 and mAP50-95 of the EMA."""
        detections = self.predict(self.learner.ema, VAL_PROTOCOL.limit.max_det)
        return ap50_and_ap(self.val.images.split, detections, VAL_PROTOCOL)

    def predict(self, detector: Detector, max_det: int) -> Detections:
        """Predict the val split. If even one image at a time does not fit, free GPU memory."""
        epoch = len(self.history)
        if self.unvalidated_losses is not None:
            epoch += 1
        while True:
            try:
                predictor = Predictor(detector, self.settings.imgsz, max_det, self.val_batch_pixels)
                rows = predictor(self.val.__getitem__, self.val.images.split.sizes)
                break
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self.recoverer.free_memory(epoch)):
                    raise
            release_cache()
        if predictor.batch_pixels < self.val_batch_pixels:
            self.val_batch_pixels = predictor.batch_pixels
            action = "Out of GPU memory in validation. Its batch size is now smaller."
            self.recoverer.record(Recovery(epoch=epoch, cause="memory", action=action))
        return Detections.from_rows(rows)

    def _train_with_recovery(self, after_step: Callable[[], None]) -> dict[str, float]:
        """An overflow also spoils batch norm's statistics, so a redo starts from the checkpoint."""
        self.recoverer.begin_epoch()
        checkpoint = self.snapshot() if self.device.type == "cuda" else None
        while True:
            try:
                return self._train(after_step)
            except (NotFiniteError, RuntimeError) as error:
                if not self.recoverer.recover(error, len(self.history) + 1):
                    raise
            # Outside `except`, whose traceback keeps the activations alive.
            release_cache()
            assert checkpoint
            self._load_training_state(checkpoint)

    def _train(self, after_step: Callable[[], None]) -> dict[str, float]:
        epoch, batch, learner = len(self.history), self.settings.batch, self.learner
        if not self.recoverer.redoing_in_float32:
            self.stepper.capture(self.total_steps - learner.steps)
        environment = describe.environment(self.device, learner.amp, self.stepper.kind)
        if environment != self._announced_environment:
            self._announced_environment = environment
            self.report(f"Training on {environment.hardware} ({environment.method}).")

        draws = draw_epoch(self.settings, self.num_images, self.spec.seed, epoch)
        # For whatever is random inside a detector, such as dropout.
        torch.manual_seed((self.spec.seed + 1) * 1_000_003 + epoch)
        log = LossLog(self.device)
        for start in range(0, self.num_images, batch):
            log.add(self.stepper.step(draws[start : start + batch]))
            after_step()
        losses = log.means()
        if learner.scaler.get_scale() < _MIN_LOSS_SCALE:
            raise NotFiniteError("the gradient is not finite at any AMP loss scale.")
        if environment not in self.environments:
            self.environments.append(environment)
        return losses

    def _record_seconds(self, part: str, started: float) -> float:
        """Add the time since `started` to a part's total, and return the current time."""
        now = time.perf_counter()
        self.seconds[part] += now - started
        self.seconds[f"last_{part}"] = now - started
        return now

    def snapshot(self) -> Snapshot:
        """A copy on the host of all that the next epoch depends on."""
        if self._snapshot is None:
            notes = self.learner.counters() | {
                "history": [epoch.model_dump() for epoch in self.history],
                "unvalidated": self.unvalidated_losses,
                "seconds": dict(self.seconds),
                "environments": [environment.model_dump() for environment in self.environments],
                "recoveries": [record.model_dump() for record in self.recoverer.records],
            }
            self._snapshot = Snapshot(to_host(self._tensors(), self.device), notes)
        return self._snapshot

    def restore(self, path: Path) -> None:
        self._snapshot = snapshot = read_tensors(path)
        self._load_training_state(snapshot)
        notes = snapshot.notes
        self.history = [Epoch(**epoch) for epoch in notes["history"]]
        self.unvalidated_losses, self.seconds = notes.get("unvalidated"), dict(notes["seconds"])
        self.environments = [Environment(**fields) for fields in notes["environments"]]
        self.recoverer.records = [Recovery(**record) for record in notes.get("recoveries", [])]

    def _load_training_state(self, snapshot: Snapshot) -> None:
        """Load the weights, both EMAs, the optimizer's state, the loss scale and the counters."""
        for name, tensor in self._tensors().items():
            tensor.copy_(snapshot.tensors[name])
        self.learner.load_counters(snapshot.notes)

    def _tensors(self) -> dict[str, Tensor]:
        return self.learner.tensors() | self.best_ema.state_dict(prefix=BEST_PREFIX)
