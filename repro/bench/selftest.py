"""Does this machine train correctly, and how fast? The checks, most important first."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

import torch

from repro.augment.augmenter import Augmenter
from repro.augment.pixels import Pixels
from repro.bench import components
from repro.bench.setting import Setting
from repro.devices.choose import CPU, is_lost
from repro.devices.cuda_graph import can_compile
from repro.devices.memory import release_cache
from repro.errors import WorkError, first_line
from repro.recipes import catalog
from repro.recipes.recipe import Conditions
from repro.recipes.run_spec import RunSpec, specify
from repro.results.records import StepKind
from repro.training.checkpoint import write_tensors
from repro.training.step_check import Errors, Outcome, eager_outcome, relative_errors
from repro.training.trainer import Trainer

_FLOAT32_LIMITS = Errors(loss=0.001, gradient=0.05, statistics=0.001)
_FLOAT16_LIMITS = Errors(loss=0.05, gradient=0.5, statistics=0.05)
_MEAN_PIXEL_ERROR = 0.1  # of 255
_LEAST_AP50 = 10  # of the baseline's smoke run
_OTHER_DETECTORS = ("faster-rcnn", "cascade-rcnn", "retinanet", "centernet")


class Verdict(NamedTuple):
    check: str
    passed: bool
    detail: str
    seconds: float


@dataclass(frozen=True)
class SelfTest:
    """Each check returns what it measured, or raises."""

    setting: Setting

    def run(self, full: bool) -> Iterator[Verdict]:
        for name, check in self.checks(full).items():
            started = perf_counter()
            try:
                passed, detail = True, check()
            except Exception as error:
                passed = False
                detail = str(error) if isinstance(error, WorkError) else first_line(error)
            yield Verdict(name, passed, detail, perf_counter() - started)
            if is_lost(self.setting.device):
                return

    def checks(self, full: bool) -> dict[str, Callable[[], str]]:
        on_gpu = self.setting.device.type == "cuda"
        checks: dict[str, Callable[[], str]] = {
            "fast step": partial(self.graph_step, "graph") if on_gpu else self.cpu_step
        }
        if on_gpu:
            checks["agrees with the CPU"] = self.same_as_cpu
        checks["trains and resumes"] = self.trains_and_resumes
        checks["speed"] = partial(self.speed, "graph" if on_gpu else "eager")
        if full and can_compile(self.setting.device):
            checks["compiled step"] = partial(self.graph_step, "compiled")
            checks["compiled speed"] = partial(self.speed, "compiled")
        if full:
            checks |= {name: partial(self.learns, name) for name in _OTHER_DETECTORS}
        return checks

    def graph_step(self, kind: StepKind) -> str:
        """The check that every run makes at its start, and that float16 itself is sound here."""
        said: list[str] = []
        stepper = self._trainer(self.setting.spec("baseline"), kind, said.append).stepper
        stepper.capture(steps_left=0)
        if stepper.kind != kind or not stepper.checked:
            raise WorkError(said[-1] if said else "float16 gives NaN or infinity on this GPU")
        return _require(stepper.checked.fast.within(_FLOAT16_LIMITS), str(stepper.checked))

    def cpu_step(self) -> str:
        """Channels-last with our batch norm, against torch's own kernels in its usual layout."""
        stepper = self._trainer(self.setting.spec("baseline")).stepper
        detector, batch = stepper.learner.detector, stepper.augmenter.batch(stepper.examples[0])
        plain = deepcopy(detector).to(memory_format=torch.contiguous_format)
        expected = eager_outcome(plain, batch._replace(images=batch.images.contiguous()), amp=False)
        errors = relative_errors(eager_outcome(detector, batch, amp=False), expected)
        return _require(errors.within(_FLOAT32_LIMITS), f"off plain float32 by {errors}")

    def same_as_cpu(self) -> str:
        """A batch from resident images and from the host, and its step in float32."""
        trainer = self._trainer(self._smoke_spec("table6", "baseline"), "eager")
        draws, images = trainer.stepper.examples[0], trainer.train.images
        expected = Augmenter(Pixels(images, CPU)).batch(draws)
        streamed, resident = (Pixels(images, trainer.device) for _ in range(2))
        resident.upload()
        batches = [Augmenter(pixels).batch(draws) for pixels in (streamed, resident)]
        pixel_error = max(
            255 * float((batch.images.cpu() - expected.images).abs().mean()) for batch in batches
        )
        on_device = expected._replace(images=expected.images.to(trainer.device))
        outcome = eager_outcome(trainer.learner.detector, on_device, amp=False)
        on_cpu = eager_outcome(deepcopy(trainer.learner.detector).cpu(), expected, amp=False)
        errors = relative_errors(Outcome(*(part.cpu() for part in outcome)), on_cpu)
        passed = pixel_error < _MEAN_PIXEL_ERROR and errors.within(_FLOAT32_LIMITS)
        return _require(passed, f"pixels differ by {pixel_error:.3f} of 255, {errors}")

    def trains_and_resumes(self) -> str:
        """The baseline's smoke run, stopped half way and taken up from its checkpoint file."""
        spec, file = self._smoke_spec("table6", "baseline"), self.setting.scratch / "resume"
        first = self._trainer(spec)
        for _ in range(spec.settings.epochs // 2):
            first.epoch()
        write_tensors(file, *first.snapshot())
        second = self._trainer(spec)
        second.restore(file)
        pairs = zip(
            first.learner.tensors().values(), second.learner.tensors().values(), strict=True
        )
        exact = all(torch.equal(*pair) for pair in pairs)
        if not exact or first.learner.counters() != second.learner.counters():
            raise WorkError("the resumed state is not the one that was saved")
        while not second.finished:
            second.epoch()
        ap50 = second.history[-1].ap50
        return _require(ap50 > _LEAST_AP50, f"exact state, {_outcome(second)}")

    def speed(self, kind: StepKind) -> str:
        """Nothing is required of it. Stock compiles where we do."""
        release_cache()  # each side is timed in a process of its own
        (timing,) = components.step(replace(self.setting, step=kind), "baseline")
        batch = self.setting.spec("baseline").settings.batch
        return (
            f"a step of YOLOv8n on {batch} images of {self.setting.imgsz} pixels takes "
            f"{timing.ours:,.1f} ms, and {timing.stock:,.1f} ms in stock ultralytics: "
            f"{timing.stock / timing.ours:.2f}x"
        )

    def learns(self, row: str) -> str:
        trainer = self._trainer(self._smoke_spec("table3", row))
        while not trainer.finished:
            trainer.epoch()
        return _require(trainer.history[-1].ap50 > 1, _outcome(trainer))

    def _trainer(
        self,
        spec: RunSpec,
        step: StepKind = "graph",
        report: Callable[[str], object] = lambda text: None,
    ) -> Trainer:
        train, val = self.setting.images(spec.settings.imgsz)
        return Trainer(spec, train, val, self.setting.device, step=step, report=report)

    def _smoke_spec(self, table: str, row: str) -> RunSpec:
        recipe = catalog.built_in()[f"zhang2025/{table}"]
        return specify(recipe.design(row, Conditions(smoke=True)), data="", seed=0)


def _outcome(trainer: Trainer) -> str:
    """The score, how it was trained, and anything that went wrong on the way."""
    ways = " and ".join(used.method for used in trainer.environments)
    faults = "".join(f"; epoch {it.epoch}: {it.action}" for it in trainer.recoverer.records)
    return (
        f"AP50 {trainer.history[-1].ap50:.1f} after {len(trainer.history)} epochs ({ways}){faults}"
    )


def _require(passed: bool, detail: str) -> str:
    if not passed:
        raise WorkError(detail)
    return detail
