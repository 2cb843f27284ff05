"""The training loop: epochs, validation, the best weights, early stopping and exact resume."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor

from repro.data.cache import ScaledImages
from repro.recipes.run_spec import RunSpec
from repro.results.history import Epoch, best_of
from repro.results.records import Environment
from repro.scoring.protocols import PROTOCOLS
from repro.scoring.score import ap50_and_ap
from repro.training.augment import Augmenter
from repro.training.checkpoint import read_tensors, write_tensors
from repro.training.detectors import build_detector
from repro.training.draws import draw_epoch
from repro.training.learner import Learner
from repro.training.machine import environment
from repro.training.pixels import Pixels
from repro.training.prediction import predict_split
from repro.training.pretrained import Weights, load_weights
from repro.training.schedule import Schedule

SELECTION = PROTOCOLS["ultralytics-8.0"]  # which epoch is best is judged as it was in 2023
_COUNTERS = ("steps", "updates", "steps_since_update")


class Trainer:
    """One run, advanced an epoch at a time."""

    def __init__(
        self,
        spec: RunSpec,
        train: ScaledImages,
        val: ScaledImages,
        device: torch.device,
        start: Weights | None = None,
    ) -> None:
        self.spec, self.settings, self.images = spec, spec.settings, len(train.split)
        self.schedule = Schedule(spec.settings, math.ceil(self.images / spec.settings.batch))
        self.total_steps = self.schedule.steps_per_epoch * spec.settings.epochs
        torch.manual_seed(spec.seed)
        detector = build_detector(spec, len(train.split.classes), self.total_steps)
        self.weights_loaded = load_weights(detector.network, start) if start else 0.0
        self.learner = Learner(detector, self.schedule, device)
        self.best = deepcopy(self.learner.average)
        self.augmenter, self.val = Augmenter(Pixels(train, device)), Pixels(val, device)
        self.history: list[Epoch] = []
        self.seconds = {"training": 0.0, "validation": 0.0}
        self.environments = [environment(device, self.learner.mixed_precision)]

    @property
    def finished(self) -> bool:
        done, patience = len(self.history), self.settings.patience or math.inf
        stalled = done and done - best_of(self.history).epoch >= patience
        return done >= self.settings.epochs or bool(stalled)

    def epoch(self, after_step: Callable[[], None] = lambda: None) -> Epoch:
        """Train and validate the next epoch."""
        started = time.perf_counter()
        losses = self._train(after_step)
        trained = time.perf_counter()
        ap50, ap = self.validate()
        spent = {"training": trained - started, "validation": time.perf_counter() - trained}
        for part, seconds in spent.items():
            self.seconds |= {part: self.seconds[part] + seconds, f"last_{part}": seconds}
        rate = self.schedule.at(self.learner.steps - 1).rate
        epoch = Epoch(epoch=len(self.history) + 1, lr=rate, losses=losses, ap50=ap50, ap=ap)
        self.history.append(epoch)
        if best_of(self.history) is epoch:
            self.best.load_state_dict(self.learner.average.state_dict())
        return epoch

    def validate(self) -> tuple[float, float]:
        """AP50 and AP of the averaged weights."""
        detections = predict_split(self.learner.average, self.val, SELECTION.cap.most)
        return ap50_and_ap(self.val.images.split, detections, SELECTION)

    def _train(self, after_step: Callable[[], None]) -> dict[str, float]:
        epoch, batch = len(self.history), self.settings.batch
        draws = draw_epoch(self.settings, self.images, self.spec.seed, epoch)
        # For whatever is random inside a detector, such as dropout.
        torch.manual_seed((self.spec.seed + 1) * 1_000_003 + epoch)
        terms: dict[str, list[Tensor]] = defaultdict(list)
        for start in range(0, self.images, batch):
            step = self.learner.step(self.augmenter.batch(draws[start : start + batch]))
            for name, term in step.items():
                terms[name].append(term)
            after_step()
        self.learner.check()
        return {name: torch.stack(steps).mean().item() for name, steps in terms.items()}

    def save(self, path: Path, keep_old_as: Path | None = None) -> None:
        """Write all that the next epoch depends on."""
        notes = {name: getattr(self.learner, name) for name in _COUNTERS} | {
            "scaler": self.learner.scaler.state_dict(),
            "history": [epoch.model_dump() for epoch in self.history],
            "seconds": self.seconds,
            "environments": [one.model_dump() for one in self.environments],
        }
        write_tensors(path, self._tensors(), notes, keep_old_as)

    def restore(self, path: Path) -> None:
        tensors, notes = read_tensors(path)
        for name, tensor in self._tensors().items():
            tensor.copy_(tensors[name])
        for name in _COUNTERS:
            setattr(self.learner, name, notes[name])
        if notes["scaler"]:  # a run that began on a CPU has none
            self.learner.scaler.load_state_dict(notes["scaler"])
        self.history = [Epoch(**epoch) for epoch in notes["history"]]
        self.seconds = notes["seconds"]
        earlier = [Environment(**one) for one in notes["environments"]]
        self.environments = earlier + [one for one in self.environments if one not in earlier]

    def _tensors(self) -> dict[str, Tensor]:
        return self.learner.tensors() | self.best.state_dict(prefix="best.")
