"""Parameters and GFLOPs beside the papers', with no data and no training."""

from typing import Any

import torch

from repro.detectors.build import build_detector
from repro.devices.choose import CPU
from repro.devices.describe import hardware
from repro.devices.tuning import configure_torch, move_module
from repro.inference.latency import latency_ms
from repro.inference.reparameterize import reparameterized
from repro.models.counting import count_gflops, count_parameters
from repro.plugins.check import check_plugins
from repro.progress import track
from repro.recipes.catalog import Recipes
from repro.recipes.run_spec import RunSpec, specify

CLASSES = 10


def audit(recipes: Recipes, timed_on: torch.device | None = None) -> list[dict[str, Any]]:
    """One entry for each row, at the row's own input size. Each network is built once."""
    configure_torch(CPU)
    rows = [(name, row) for name, recipe in recipes.items() for row in recipe.rows]
    counts: dict[object, dict[str, Any]] = {}
    entries = []
    for name, row in track(rows, "Counting", len(rows)):
        design = recipes[name].design(row)
        from_scratch = design.settings.model_copy(update={"init": None})
        spec = specify(design.model_copy(update={"settings": from_scratch}), "", 0)
        if (key := (spec.model, spec.settings.imgsz)) not in counts:
            counts[key] = _count(spec, timed_on)
        claimed = recipes[name].rows[row].claimed.gflops
        gap = None if claimed is None else counts[key]["gflops"] - claimed
        entries.append(
            {"recipe": name, "row": row, **counts[key], "claimed_gflops": claimed, "gap": gap}
        )
    return entries


def _count(spec: RunSpec, timed_on: torch.device | None) -> dict[str, Any]:
    check_plugins(spec, CPU)
    torch.manual_seed(0)
    network, imgsz = move_module(build_detector(spec, CLASSES).network, CPU), spec.settings.imgsz
    deployed = move_module(reparameterized(network), CPU)  # fusing makes new kernels
    counts: dict[str, Any] = {
        "imgsz": imgsz,
        "params": count_parameters(network),
        "gflops": count_gflops(network, imgsz),
        "params_fused": count_parameters(deployed),
        "gflops_fused": count_gflops(deployed, imgsz),
    }
    if timed_on:
        configure_torch(timed_on)
        counts |= {
            "latency_ms": latency_ms(deployed, imgsz, timed_on),
            "hardware": hardware(timed_on),
        }
    return counts
