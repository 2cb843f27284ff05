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
from repro.devices.choose import is_lost
from repro.devices.cuda_graph import can_compile
from repro.devices.timing import seconds
from repro.errors import first_line
from repro.results.records import StepChoice, StepKind
from repro.training.learner import Learner
from repro.training.step_check import (
    TRIAL_SCALE,
    Comparison,
    Reference,
    buffers_kept,
    compare,
    outcome_of,
    reference,
)
from repro.training.step_graph import StepGraph, choose_capacity

_COMPILE_SECONDS = 180  # for one network, with a cold cache
_COMPILE_SAVING = 0.5  # of a step's time: a guess, from the memory traffic that it saves
_CHECKED_BATCHES = 3


class StepDiffersError(Exception):
    """A fast step does not give what the eager step gives."""


def should_compile(choice: StepChoice, seconds_left: float, device: torch.device) -> bool:
    """Under `auto`, if that saves more time than it takes. `seconds_left` is without compiling."""
    if choice == "auto":
        return can_compile(device) and _COMPILE_SAVING * seconds_left > _COMPILE_SECONDS
    return choice == "compiled"


class Stepper:
    """Takes a learner from draws to new weights, by the quickest way that has passed its check."""

    def __init__(
        self,
        learner: Learner,
        augmenter: Augmenter,
        choice: StepChoice,
        report: Callable[[str], object],
    ) -> None:
        self.learner, self.augmenter, self.report = learner, augmenter, report
        capturable = learner.device.type == "cuda" and isinstance(learner.detector, StaticDetector)
        self.choice: StepChoice = choice if capturable else "eager"  # lowered by each failure
        self.graph: StepGraph | None = None
        self.checked: Comparison | None = None  # what the graph's check found
        self.offload = False  # keep the activations on the host until the backward pass

    @property
    def kind(self) -> StepKind:
        if self.graph is None:
            return "eager"
        return "compiled" if self.graph.compiled else "graph"

    def step(self, draws: Draws) -> LossTerms:
        """A batch that the graph has no room for, such as an epoch's last, goes eagerly."""
        if self.graph and self.graph.load(draws):
            replay = self.graph.replay
            return self.learner.step_with(lambda: replay(self.learner.scaler.scale(self._weight)))
        with torch.autograd.graph.save_on_cpu() if self.offload else nullcontext():
            return self.learner.step(self.augmenter.batch(draws))

    def capture(self, steps_left: int) -> None:
        """Make the graph, if one is wanted. Call it between epochs, as it clears the gradients."""
        if self.graph or self.choice == "eager":
            return
        try:
            if not (references := self._references()):
                return  # float16 overflows just now, so try again at the next epoch
            self.graph = self._checked_graph(references, compiled=False)
            seconds_left = steps_left * self._replay_seconds(self.graph)
            if should_compile(self.choice, seconds_left, self.learner.device):
                self.report("Compiling the step, which takes a few minutes. --step graph skips it.")
                self.graph = self._checked_graph(references, compiled=True)
        except Exception as error:  # inductor, cuDNN and plug-ins raise errors of every kind
            if is_lost(self.learner.device):
                raise
            self.choice = "graph" if self.graph else "eager"
            failed, kept = ("compiled", "uncompiled") if self.graph else ("captured", "eager")
            self.report(
                f"The step cannot be {failed} ({first_line(error)}). Going on with the {kept} "
                "step, which is slower and computes the same."
            )

    @cached_property
    def examples(self) -> list[Draws]:
        """Full batches, the same for every seed: one to capture with, and the rest to check on."""
        settings, images = self.learner.schedule.settings, len(self.augmenter.pixels.images.split)
        seeds = range(1 + _CHECKED_BATCHES)
        return [draw_epoch(settings, images, seed, epoch=0)[: settings.batch] for seed in seeds]

    @cached_property
    def _weight(self) -> Tensor:
        weight = self.learner.detector.loss_weight(len(self.examples[0]))
        return torch.full((), float(weight), device=self.learner.device)

    @cached_property
    def _trial_scale(self) -> Tensor:
        return torch.full((), TRIAL_SCALE, device=self.learner.device)

    def _references(self) -> list[tuple[Draws, Reference]]:
        """The batches to check a graph on, less any on which the eager step overflows."""
        detector, amp = self.learner.detector, self.learner.amp
        references = [
            (draws, reference(detector, self.augmenter.batch(draws), amp))
            for draws in self.examples[1:]
        ]
        return [pair for pair in references if math.isfinite(sum(pair[1].eager_errors))]

    def _checked_graph(
        self, references: list[tuple[Draws, Reference]], compiled: bool
    ) -> StepGraph:
        detector, settings = self.learner.detector, self.learner.schedule.settings
        assert isinstance(detector, StaticDetector)
        capacity = choose_capacity(detector, self.augmenter, settings)
        with buffers_kept(detector):
            graph = StepGraph(
                detector, self.augmenter, self.examples[0], capacity, self.learner.amp, compiled
            )
        outcomes = []
        for draws, _ in references:
            loaded = graph.load(draws)
            assert loaded, "the capacity was chosen to hold these batches"
            outcomes.append(outcome_of(partial(graph.replay, self._trial_scale), detector))
        comparison = compare(outcomes, [expected for _, expected in references])
        if not comparison.passed:
            raise StepDiffersError(str(comparison))
        self.checked = comparison
        return graph

    def _replay_seconds(self, graph: StepGraph) -> float:
        with buffers_kept(self.learner.detector):
            return seconds(partial(graph.replay, self._trial_scale), self.learner.device)
