"""Parameters and GFLOPs beside the papers', with no data and no training."""

from typing import Any

import torch

from repro.devices.choose import CPU
from repro.devices.describe import hardware
from repro.devices.tuning import configure_torch
from repro.inference.latency import latency_ms
from repro.inference.reparameterize import reparameterized
from repro.models.counting import count_parameters
from repro.progress import track
from repro.recipes.catalog import Recipes
from repro.runner.audited import AuditedModel, recipe_row


def audit(
    recipes: Recipes, files: list[AuditedModel], timed_on: torch.device | None = None
) -> list[dict[str, Any]]:
    """One entry for each row and each model file. Each network is built once."""
    configure_torch(CPU)
    rows = [recipe_row(name, recipes[name], row) for name in recipes for row in recipes[name].rows]
    counts: dict[object, dict[str, Any]] = {}
    entries = []
    for model in track([*rows, *files], "Counting", len(rows) + len(files)):
        # `spec.model` names a layer list by its digest, which covers its scale but not its classes.
        if (key := (model.spec.model, model.imgsz, model.classes, model.loaded)) not in counts:
            counts[key] = _count(model, timed_on)
        claimed = recipes[model.recipe].rows[model.row].claimed.gflops if model.recipe else None
        gap = None if claimed is None else counts[key]["gflops"] - claimed
        names = {"recipe": model.recipe, "row": model.row, "imgsz": model.imgsz}
        entries.append(
            names | counts[key] | {"claimed_gflops": claimed, "gap": gap} | model.facts()
        )
    return entries


def _count(model: AuditedModel, timed_on: torch.device | None) -> dict[str, Any]:
    network = model.network()
    unfused = None if model.fused else model.flops(network)
    deployed = reparameterized(network)
    fused = model.flops(deployed)
    counts: dict[str, Any] = {
        "params": count_parameters(network) if unfused else None,
        "gflops": unfused.gflops if unfused else None,
        "params_fused": count_parameters(deployed),
        "gflops_fused": fused.gflops,
        "gflops_missed": (unfused or fused).gflops_missed,
        "gflops_missed_fused": fused.gflops_missed,
    }
    if timed_on:
        configure_torch(timed_on)
        counts |= {
            "latency_ms": latency_ms(deployed, model.imgsz, timed_on),
            "hardware": hardware(timed_on),
        }
    return counts
