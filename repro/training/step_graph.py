"""Augmentation, forward, loss, backward and accumulation, as one CUDA graph."""

import math

import numpy as np
import torch
from torch import Tensor

from repro.augment.augmenter import INDUCTOR_OPTIONS, Augmenter, augment_pixels
from repro.augment.draws import Draws, draw_epoch
from repro.detectors.base import LossTerms, StaticDetector, autocast_loss, total_loss
from repro.devices import cuda_graph
from repro.devices.transfer import StaticTensors
from repro.recipes.design import Settings
from repro.training.python_state import reachable_values

_SAMPLED_BATCHES = 50  # with mosaic, and again without
_CAPACITY_MULTIPLE = 1024


class ReplayError(RuntimeError):
    """A graph that was captured and checked could not be launched."""


class StepGraph:
    """For batches of one size whose targets fit in `capacity` rows.

    The optimizer's update stays outside: it is a few kernels, and its lr and momentum change.
    """

    def __init__(
        self,
        detector: StaticDetector,
        augmenter: Augmenter,
        example: Draws,
        capacity: int,
        amp: bool,
        compiled: bool,
    ) -> None:
        """Capturing changes the detector's running statistics and gradients."""
        self.batch_size, self.capacity, self.compiled = len(example), capacity, compiled
        self._detector, self._augmenter = detector, augmenter
        self._pixels, table = augmenter.pixel_inputs(example)
        padding = detector.padding(capacity, self.batch_size, augmenter.imgsz, augmenter.imgsz)
        self._inputs = StaticTensors([*table, *padding], self._pixels.device)
        self._loss_scale = torch.ones((), device=self._pixels.device)

        static_table = self._inputs.tensors[: len(table)]
        static_targets = type(padding)(*self._inputs.tensors[len(table) :])
        weights = [weight for weight in detector.parameters() if weight.requires_grad]
        grads = [weight.grad for weight in weights if weight.grad is not None]
        augment, loss = augment_pixels, autocast_loss
        if compiled:
            torch.compiler.reset()  # earlier runs' versions would count against dynamo's limit
            augment = cuda_graph.compiled(augment, INDUCTOR_OPTIONS)
            loss = cuda_graph.compiled(loss)

        def accumulate() -> LossTerms:
            images = augment(self._pixels, static_table, augmenter.layout)
            terms = loss(detector, images, static_targets, amp)
            scaled = total_loss(terms) * self._loss_scale
            # Unlike `backward`, this adds all the gradients in a few kernels.
            batch_grads = torch.autograd.grad(scaled, weights, materialize_grads=True)
            torch._foreach_add_(grads, batch_grads)
            return {name: term.detach() for name, term in terms.items()}

        self.load(example)
        self._graph, self._terms = cuda_graph.capture(accumulate, self._pixels.device)
        # The graph holds only addresses, so keep alive what it reads: a block may drop a cached
        # tensor in an eager step.
        self._kept_alive = augment, loss, reachable_values(detector)

    def load(self, draws: Draws) -> bool:
        """Copy a batch into the graph's static inputs. Returns False if it does not fit them."""
        if len(draws) != self.batch_size:
            return False
        size = self._augmenter.imgsz
        targets = self._detector.host_targets(self._augmenter.labels(draws), size, size)
        if len(targets[0]) > self.capacity:
            return False
        pixels, table = self._augmenter.pixel_inputs(draws)
        assert pixels is self._pixels, "the images have moved since the graph was captured"
        self._inputs.fill([*table, *targets])
        return True

    def replay(self, loss_scale: Tensor) -> LossTerms:
        """Accumulate the loaded batch's scaled gradient. The next replay overwrites the terms."""
        self._loss_scale.copy_(loss_scale)
        try:
            self._graph.replay()
        except RuntimeError as error:
            raise ReplayError(str(error)) from error
        return self._terms


def choose_capacity(detector: StaticDetector, augmenter: Augmenter, settings: Settings) -> int:
    """The number of target rows to pad to, which about one batch in a thousand exceeds.

    It does not depend on the seed, so that all seeds of a recipe's row share compiled kernels.
    """
    num_images, imgsz = len(augmenter.pixels.images.split), settings.imgsz
    batch = min(settings.batch, num_images)
    batch_starts = range(0, num_images - batch + 1, batch)[:_SAMPLED_BATCHES]
    num_seeds = math.ceil(_SAMPLED_BATCHES / len(batch_starts))
    capacity = 0.0
    for epoch in (0, settings.epochs - 1):  # mosaic may be on in one and off in the other
        row_counts: list[int] = []
        for seed in range(num_seeds):
            draws = draw_epoch(settings, num_images, seed, epoch)
            for start in batch_starts:
                labels = augmenter.labels(draws[start : start + batch])
                row_counts.append(len(detector.host_targets(labels, imgsz, imgsz)[0]))
        four_sigma = float(np.mean(row_counts) + 4 * np.std(row_counts))
        capacity = max(capacity, max(row_counts), four_sigma)
    return (int(capacity) // _CAPACITY_MULTIPLE + 1) * _CAPACITY_MULTIPLE
