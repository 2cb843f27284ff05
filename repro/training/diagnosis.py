"""Tracing a NaN or infinite loss to the layer that caused it."""

from functools import partial

import torch
from torch import Tensor, nn

from repro.augment.batch import Batch
from repro.detectors.base import Detector, LossTerms
from repro.errors import WorkError


class NotFiniteError(WorkError):
    """Training gave NaN or infinity."""


def diagnose(detector: Detector, batch: Batch, terms: LossTerms) -> NotFiniteError:
    """Run the batch again in float32, and name the first layer that gives NaN or infinity."""
    bad_layers: list[str] = []

    def check(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and not output.isfinite().all():
            bad_layers.append(f"{name} ({type(layer).__name__})")

    hooks = [
        layer.register_forward_hook(partial(check, name))
        for name, layer in detector.named_modules()
    ]
    with torch.no_grad():
        detector.loss(batch.images, detector.targets(batch.labels, batch.images))
    for hook in hooks:
        hook.remove()
    bad_terms = " and ".join(name for name, term in terms.items() if not term.isfinite())
    if bad_layers:
        cause = f"The first layer to give NaN or infinity is {bad_layers[0]}."
    else:
        cause = "Every layer's output is finite, so the loss itself is at fault."
    return NotFiniteError(f"the {bad_terms or 'total'} loss is not finite in float32. {cause}")
