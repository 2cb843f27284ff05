"""From a run's spec to its detector."""

from functools import partial
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from repro.detectors.base import Detector
from repro.devices.cpu.norm import use_cpu_norms
from repro.devices.layout import mark_contiguous_modules
from repro.plugins.loading import load_plugins
from repro.recipes.choices import DETECTORS, is_plugin
from repro.recipes.run_spec import RunSpec

_PROBE_SIZE = (96, 160)


def build_detector(spec: RunSpec, classes: int, steps: int = 1) -> Detector:
    """A detector with fresh weights, for a run of so many steps."""
    load_plugins(spec.plugins)
    detector = resolve_name(DETECTORS[spec.model.detector].builder)(spec, classes, steps)
    use_cpu_norms(detector)
    allow_views(detector.network, spec)
    return detector


def allow_views(network: nn.Module, spec: RunSpec) -> None:
    """Keep contiguous those of the user's modules that fail on channels-last tensors."""
    if spec.model.modules or any(map(is_plugin, spec.model.model_dump().values())):
        sizes = (_PROBE_SIZE, (spec.settings.imgsz,) * 2)  # a module may need a large map
        mark_contiguous_modules(network, [partial(_probe, size) for size in sizes])


def noise_images(count: int, size: tuple[int, int]) -> Tensor:
    """Always the same, and channels-last."""
    generator = torch.Generator().manual_seed(0)
    return torch.rand(count, *size, 3, generator=generator).permute(0, 3, 1, 2)


def _probe(size: tuple[int, int], network: nn.Module) -> None:
    network(noise_images(2, size))  # with one image, more views succeed
