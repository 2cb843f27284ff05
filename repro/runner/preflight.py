"""What can be found wrong in seconds is found before any run starts."""

from pathlib import Path

import torch

from repro.detectors.build import build_detector
from repro.plugins.check import check_plugins
from repro.results.run_folder import RunFolder
from repro.training.pretrained import load_weights, pretrained_weights


def preflight(home: Path, folders: list[RunFolder], device: torch.device) -> None:
    """Check each design's plug-ins and starting weights. Any download happens here, once."""
    waiting = {folder.spec.replace(seed=0).id: folder.run for folder in folders if not folder.done}
    for run in waiting.values():
        classes = len(run.requests[-1].data.classes)
        check_plugins(run.spec, device, classes)
        if start := pretrained_weights(home, run.spec):
            load_weights(build_detector(run.spec, classes).network, start)
