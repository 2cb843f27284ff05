"""Parameters and GFLOPs beside the papers', with no data and no training."""

import statistics
from typing import Any

import torch
from torch import nn

from repro.models import counting
from repro.models.fusing import fused
from repro.progress import track
from repro.recipes.catalog import Recipes
from repro.recipes.run_spec import RunSpec, specify
from repro.training.detectors import build_detector
from repro.training.machine import channels_last, hardware, prepare, seconds
from repro.training.plugin_check import check_plugins

CLASSES = 10
_TIMED_CALLS = 20


def audit(recipes: Recipes, timed_on: torch.device | None = None) -> list[dict[str, Any]]:
    """One entry for each row, at the row's own input size. Each network is built once."""
    prepare(torch.device("cpu"))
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
    check_plugins(spec, torch.device("cpu"))
    torch.manual_seed(0)
    network, imgsz = channels_last(build_detector(spec, CLASSES).network), spec.settings.imgsz
    deployed = channels_last(fused(network))  # fusing makes new kernels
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


@torch.inference_mode()
def _latency(network: nn.Module, imgsz: int, device: torch.device) -> float:
    """The median for one image in float32."""
    prepare(device)
    network.to(device)
    image = torch.rand(1, imgsz, imgsz, 3, device=device).permute(0, 3, 1, 2)
    times = [seconds(lambda: network(image), device) for _ in range(3 + _TIMED_CALLS)]
    return 1000 * statistics.median(times[3:])
