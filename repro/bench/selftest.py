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
from repro.bench.config import BenchConfig
from repro.devices.choose import CPU, has_fatal_cuda_error
from repro.devices.cuda_graph import can_compile
from repro.devices.memory import release_cache
from repro.errors import WorkError, first_line
from repro.recipes import catalog
from repro.recipes.recipe import Conditions
from repro.recipes.run_spec import RunSpec, specify
from repro.results.records import StepKind
from repro.training.checkpoint import write_tensors
from repro.training.step_check import RelativeErrors, StepOutputs, eager_outputs, relative_errors
from repro.training.trainer import Trainer

_FLOAT32_LIMITS = RelativeErrors(loss=0.001, gradient=0.05, statistics=0.001)
_FLOAT16_LIMITS = RelativeErrors(loss=0.05, gradient=0.5, statistics=0.05)
_MAX_MEAN_PIXEL_ERROR = 0.1  # of 255
_MIN_AP50 = 10  # of the baseline's smoke run
_OTHER_DETECTORS = ("faster-rcnn", "cascade-rcnn", "retinanet", "centernet")


class CheckResult(NamedTuple):
    check: str
    passed: bool
    detail: str
    seconds: float


@dataclass(frozen=True)
class SelfTest:
    """Each check returns what it measured, or raises."""

    config: BenchConfig

    def run(self, full: bool) -> Iterator[CheckResult]:
        for name, check in self.checks(full).items():
            started = perf_counter()
            try:
                passed, detail = True, check()
            except Exception as error:
                passed = False
                detail = str(error) if isinstance(error, WorkError) else first_line(error)
            yield CheckResult(name, passed, detail, perf_counter() - started)
            if has_fatal_cuda_error(self.config.device):
                return

    def checks(self, full: bool) -> dict[str, Callable[[], str]]:
        on_gpu = self.config.device.type == "cuda"
        checks: dict[str, Callable[[], str]] = {
            "fast step": partial(self.graph_step, "graph") if on_gpu else self.cpu_step
        }
        if on_gpu:
            checks["agrees with the CPU"] = self.same_as_cpu
        checks["trains and resumes"] = self.trains_and_resumes
        checks["speed"] = partial(self.speed, "graph" if on_gpu else "eager")
        if full and on_gpu:
            checks["YOLO26's fast step"] = partial(self.graph_step, "graph", "yolo26n")
        if full and can_compile(self.config.device):
            checks["compiled step"] = partial(self.graph_step, "compiled")
            checks["compiled speed"] = partial(self.speed, "compiled")
        if full:
            checks |= {name: partial(self.learns, name) for name in _OTHER_DETECTORS}
        return checks

    def graph_step(self, kind: StepKind, network: str = "baseline") -> str:
        """The check that every run makes of its graph, plus absolute limits on AMP's error."""
        messages: list[str] = []
        stepper = self._trainer(self.config.spec(network), kind, messages.append).stepper
        stepper.capture(steps_left=0)
        comparison = stepper.comparison
        if stepper.kind != kind or not comparison:
            raise WorkError(messages[-1] if messages else "AMP gives NaN or infinity on this GPU")
        return _require(comparison.fast.within(_FLOAT16_LIMITS), str(comparison))

    def cpu_step(self) -> str:
        """Channels-last with our batch norm, against torch's own kernels in its usual layout."""
        stepper = self._trainer(self.config.spec("baseline")).stepper
        detector, batch = (
            stepper.learner.detector,
            stepper.augmenter.batch(stepper.example_draws[0]),
        )
        plain = deepcopy(detector).to(memory_format=torch.contiguous_format)
        expected = eager_outputs(plain, batch._replace(images=batch.images.contiguous()), amp=False)
        errors = relative_errors(eager_outputs(detector, batch, amp=False), expected)
        return _require(
            errors.within(_FLOAT32_LIMITS), f"relative error against plain PyTorch: {errors}"
        )

    def same_as_cpu(self) -> str:
        """Compare an augmented batch, GPU-resident or streamed, and a float32 step with the CPU."""
        trainer = self._trainer(self._smoke_spec("table6", "baseline"), "eager")
        draws, images = trainer.stepper.example_draws[0], trainer.train.images
        expected = Augmenter(Pixels(images, CPU)).batch(draws)
        streamed, resident = (Pixels(images, trainer.device) for _ in range(2))
        resident.upload()
        batches = [Augmenter(pixels).batch(draws) for pixels in (streamed, resident)]
        pixel_error = max(
            255 * float((batch.images.cpu() - expected.images).abs().mean()) for batch in batches
        )
        on_device = expected._replace(images=expected.images.to(trainer.device))
        outputs = eager_outputs(trainer.learner.detector, on_device, amp=False)
        on_cpu = eager_outputs(deepcopy(trainer.learner.detector).cpu(), expected, amp=False)
        errors = relative_errors(StepOutputs(*(part.cpu() for part in outputs)), on_cpu)
        passed = pixel_error < _MAX_MEAN_PIXEL_ERROR and errors.within(_FLOAT32_LIMITS)
        return _require(
            passed, f"pixels differ by {pixel_error:.3f} of 255; relative error: {errors}"
        )

    def trains_and_resumes(self) -> str:
        """The baseline's smoke run, stopped half way and resumed from its checkpoint file."""
        spec, file = self._smoke_spec("table6", "baseline"), self.config.scratch / "resume"
        stopped = self._trainer(spec)
        for _ in range(spec.settings.epochs // 2):
            stopped.run_epoch()
        write_tensors(file, *stopped.snapshot())
        resumed = self._trainer(spec)
        resumed.restore(file)
        saved, restored = stopped.learner.tensors(), resumed.learner.tensors()
        exact = all(torch.equal(tensor, restored[name]) for name, tensor in saved.items())
        if not exact or stopped.learner.counters() != resumed.learner.counters():
            raise WorkError("the resumed state differs from the checkpoint")
        while not resumed.finished:
            resumed.run_epoch()
        ap50 = resumed.history[-1].ap50
        return _require(ap50 > _MIN_AP50, f"resumed exactly, {_summary(resumed)}")

    def speed(self, kind: StepKind) -> str:
        """Passes at any speed. Ultralytics compiles whenever repro does."""
        release_cache()  # each side is timed in a process of its own
        (timing,) = components.step(replace(self.config, step=kind), "baseline")
        batch = self.config.spec("baseline").settings.batch
        return (
            f"a step of YOLOv8n on {batch} images of {self.config.imgsz} pixels takes "
            f"{timing.ours:,.1f} ms, and {timing.stock:,.1f} ms in stock ultralytics: "
            f"{timing.stock / timing.ours:.2f}x"
        )

    def learns(self, row: str) -> str:
        trainer = self._trainer(self._smoke_spec("table3", row))
        while not trainer.finished:
            trainer.run_epoch()
        return _require(trainer.history[-1].ap50 > 1, _summary(trainer))

    def _trainer(
        self,
        spec: RunSpec,
        step: StepKind = "graph",
        report: Callable[[str], object] = lambda text: None,
    ) -> Trainer:
        train, val = self.config.images(spec.settings.imgsz)
        return Trainer(spec, train, val, self.config.device, step=step, report=report)

    def _smoke_spec(self, table: str, row: str) -> RunSpec:
        recipe = catalog.built_in()[f"zhang2025/{table}"]
        return specify(recipe.design(row, Conditions(smoke=True)), data="", seed=0)


def _summary(trainer: Trainer) -> str:
    """The AP50, the precision and kind of step, and any recoveries."""
    methods = " and ".join(environment.method for environment in trainer.environments)
    summary = f"AP50 {trainer.history[-1].ap50:.1f} after {len(trainer.history)} epochs ({methods})"
    for recovery in trainer.recoverer.records:
        summary += f"; epoch {recovery.epoch}: {recovery.action}"
    return summary


def _require(passed: bool, detail: str) -> str:
    if not passed:
        raise WorkError(detail)
    return detail
