"""How a run takes its steps on its device: compiled, as a CUDA graph, or eagerly."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial

import torch
from torch import Tensor

from repro.augment.augmenter import Augmenter
from repro.augment.draws import Draws, draw_epoch
from repro.detectors.base import LossTerms, StaticDetector
from repro.devices.choose import has_fatal_cuda_error
from repro.devices.cuda_graph import can_compile
from repro.devices.timing import time_call
from repro.errors import first_line
from repro.results.records import StepChoice, StepKind
from repro.training.learner import Learner
from repro.training.step_check import (
    CHECK_LOSS_SCALE,
    Comparison,
    Reference,
    buffers_restored,
    compare,
    compute_reference,
    step_outputs,
)
from repro.training.step_graph import StepGraph, choose_capacity

_COMPILE_SECONDS = 180  # for one network, with a cold cache
_COMPILE_SAVING = 0.5  # of a step's time: a guess, from the memory traffic that it saves
_CHECKED_BATCHES = 3


class StepMismatchError(Exception):
    """A fast step does not give what the eager step gives."""


def should_compile(choice: StepChoice, seconds_left: float, device: torch.device) -> bool:
    """`auto` compiles if that saves more time than it takes. `seconds_left` is uncompiled time."""
    if choice == "auto":
        return can_compile(device) and _COMPILE_SAVING * seconds_left > _COMPILE_SECONDS
    return choice == "compiled"


class Stepper:
    """Augments a batch and trains on it, by the fastest kind of step that has passed its check."""

    def __init__(
        self,
        learner: Learner,
        augmenter: Augmenter,
        choice: StepChoice,
        report: Callable[[str], object],
    ) -> None:
        self.learner, self.augmenter, self.report = learner, augmenter, report
        capturable = learner.device.type == "cuda" and isinstance(learner.detector, StaticDetector)
        self.choice: StepChoice = choice if capturable else "eager"  # downgraded on failure
        self.graph: StepGraph | None = None
        self.comparison: Comparison | None = None  # the result of the graph's check
        self.offload_activations = False  # to host memory, until the backward pass

    @property
    def kind(self) -> StepKind:
        if self.graph is None:
            return "eager"
        return "compiled" if self.graph.compiled else "graph"

    def step(self, draws: Draws) -> LossTerms:
        """A batch that does not fit the graph, such as an epoch's short last one, runs eagerly."""
        if self.graph and self.graph.load(draws):
            loss_scale = self.learner.scaler.scale(self._loss_weight)
            return self.learner.step_with(partial(self.graph.replay, loss_scale))
        with torch.autograd.graph.save_on_cpu() if self.offload_activations else nullcontext():
            return self.learner.step(self.augmenter.batch(draws))

    def capture(self, steps_left: int) -> None:
        """Make the graph, if one is wanted. Call it between epochs, as it clears the gradients."""
        if self.graph or self.choice == "eager":
            return
        try:
            references = self._references()
            if not references:
                return  # float16 overflows just now, so try again at the next epoch
            self.graph = self._checked_graph(references, compiled=False)
            if self._should_compile(self.graph, steps_left):
                self.report("Compiling the step, which takes a few minutes. --step graph skips it.")
                self.graph = self._checked_graph(references, compiled=True)
        except Exception as error:  # inductor, cuDNN and plug-ins raise errors of every kind
            if has_fatal_cuda_error(self.learner.device):
                raise
            if self.graph:
                self.choice = "graph"
                failed, fallback = "compiled", "the uncompiled CUDA graph"
            else:
                self.choice = "eager"
                failed, fallback = "captured as a CUDA graph", "the eager step"
            self.report(
                f"The training step cannot be {failed} ({first_line(error)}). Falling back to "
                f"{fallback}, which is slower and computes the same."
            )

    @cached_property
    def example_draws(self) -> list[Draws]:
        """Full batches, the same for every seed: one to capture with, and the rest to check on."""
        settings = self.learner.schedule.settings
        num_images = len(self.augmenter.pixels.images.split)
        return [
            draw_epoch(settings, num_images, seed, epoch=0)[: settings.batch]
            for seed in range(1 + _CHECKED_BATCHES)
        ]

    @cached_property
    def _capacity(self) -> int:
        detector = self.learner.detector
        assert isinstance(detector, StaticDetector)
        return choose_capacity(detector, self.augmenter, self.learner.schedule.settings)

    @cached_property
    def _loss_weight(self) -> Tensor:
        weight = self.learner.detector.loss_weight(len(self.example_draws[0]))
        return torch.full((), float(weight), device=self.learner.device)

    @cached_property
    def _check_loss_scale(self) -> Tensor:
        return torch.full((), CHECK_LOSS_SCALE, device=self.learner.device)

    def _references(self) -> list[tuple[Draws, Reference]]:
        """The batches to check a graph on, without those on which the eager step overflows."""
        detector, amp = self.learner.detector, self.learner.amp
        references = []
        for draws in self.example_draws[1:]:
            reference = compute_reference(detector, self.augmenter.batch(draws), amp)
            if math.isfinite(sum(reference.eager_errors)):
                references.append((draws, reference))
        return references

    def _checked_graph(
        self, references: list[tuple[Draws, Reference]], compiled: bool
    ) -> StepGraph:
        detector, amp = self.learner.detector, self.learner.amp
        assert isinstance(detector, StaticDetector)
        with buffers_restored(detector):
            graph = StepGraph(
                detector, self.augmenter, self.example_draws[0], self._capacity, amp, compiled
            )
        all_outputs = []
        for draws, _ in references:
            loaded = graph.load(draws)
            assert loaded, "the capacity was chosen to hold these batches"
            all_outputs.append(
                step_outputs(partial(graph.replay, self._check_loss_scale), detector)
            )
        comparison = compare(all_outputs, [reference for _, reference in references])
        if not comparison.passed:
            raise StepMismatchError(str(comparison))
        self.comparison = comparison
        return graph

    def _should_compile(self, graph: StepGraph, steps_left: int) -> bool:
        """Only `auto` depends on the run's length, so only it times a replay."""
        if self.choice != "auto":
            return self.choice == "compiled"
        device = self.learner.device
        with buffers_restored(self.learner.detector):
            step_seconds = time_call(partial(graph.replay, self._check_loss_scale), device)
        return should_compile(self.choice, steps_left * step_seconds, device)
