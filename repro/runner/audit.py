"""Parameters and GFLOPs beside the papers', with no data and no training."""

import statistics
from typing import Any

import torch
from torch import nn

from repro.devices.choose import CPU
from repro.devices.describe import hardware
from repro.devices.timing import seconds
from repro.devices.tuning import memory_format, place, prepare
from repro.models import counting
from repro.models.fusing import fused
from repro.progress import track
from repro.recipes.catalog import Recipes
from repro.recipes.run_spec import RunSpec, specify
from repro.training.detectors import build_detector
from repro.training.plugin_check import check_plugins

CLASSES = 10
_TIMED_CALLS = 20


def audit(recipes: Recipes, timed_on: torch.device | None = None) -> list[dict[str, Any]]:
    """One entry for each row, at the row's own input size. Each network is built once."""
    prepare(CPU)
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
    network, imgsz = place(build_detector(spec, CLASSES).network, CPU), spec.settings.imgsz
    deployed = place(fused(network), CPU)  # fusing makes new kernels
    counts: dict[str, Any] = {
        "imgsz": imgsz,
        "params": counting.parameters(network),
        "gflops": counting.gflops(network, imgsz),
        "params_fused": counting.parameters(deployed),
        "gflops_fused": counting.gflops(deployed, imgsz),
    }
    if timed_on:
        counts |= {
            "latency_ms": _latency(deployed, imgsz, timed_on),
            "hardware": hardware(timed_on),
        }
    return counts


def _latency(network: nn.Module, imgsz: int, device: torch.device) -> float:
    """The median for one image in float32."""
    prepare(device)
    place(network, device)
    image = torch.rand(1, 3, imgsz, imgsz).to(device, memory_format=memory_format(device))
    with torch.inference_mode():
        times = [seconds(lambda: network(image), device) for _ in range(3 + _TIMED_CALLS)]
    return 1000 * statistics.median(times[3:])
