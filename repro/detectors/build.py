"""From a run's spec to its detector."""

from pkgutil import resolve_name

from repro.detectors.base import Detector
from repro.devices.cpu.norm import use_cpu_norms
from repro.plugins.loading import load_plugins
from repro.recipes.choices import DETECTORS
from repro.recipes.run_spec import RunSpec


def build_detector(spec: RunSpec, classes: int, steps: int = 1) -> Detector:
    """A detector with fresh weights, for a run of so many steps."""
    load_plugins(spec.plugins)
    detector = resolve_name(DETECTORS[spec.model.detector].builder)(spec, classes, steps)
    use_cpu_norms(detector)
    return detector
