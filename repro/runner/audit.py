"""Parameters, GFLOPs and speed beside the papers', with no data and no training."""

from pathlib import Path
from typing import Any

import torch

from repro.detectors.build import noise_images
from repro.devices.choose import CPU
from repro.devices.describe import timing_hardware
from repro.devices.tuning import configure_torch
from repro.inference.latency import CALLS_PER_TURN, before_nms, deployed, time_in_turns, turn
from repro.inference.reparameterize import reparameterized
from repro.progress import track
from repro.recipes.catalog import Recipes
from repro.recipes.consistency import rounding
from repro.recipes.metrics import METRICS
from repro.recipes.recipe import Claimed
from repro.results.latencies import Stopwatch
from repro.runner.audited import AuditedModel, recipe_row

Counts = dict[str, Any]


def audit(
    home: Path,
    recipes: Recipes,
    files: list[AuditedModel],
    stopwatch: Stopwatch,
    timed_on: torch.device | None = None,
) -> list[dict[str, Any]]:
    """One entry for each row that has a network, and each model file. Each is built once."""
    configure_torch(CPU)
    models = [
        recipe_row(home, name, recipe, row)
        for name, recipe in recipes.items()
        for row in recipe.rows
        if recipe.rows[row].origin in ("trained", "weights")
    ] + files
    distinct = {_key(model): model for model in reversed(models)}
    counts: dict[object, Counts] = {}
    turns = []
    for key, model in track(reversed(distinct.items()), "Counting", len(distinct)):
        network = model.network()
        counts[key] = model.cost(network).model_dump(exclude={"format"})
        if timed_on:
            fused = deployed(reparameterized(network), stopwatch, timed_on)
            images = noise_images(CALLS_PER_TURN * stopwatch.batch, (model.imgsz, model.imgsz))
            turns.append(turn(before_nms(fused), images, stopwatch, timed_on))
    if timed_on:
        configure_torch(timed_on)
        times = time_in_turns(turns, stopwatch.batch, timed_on)
        for count, time in zip(counts.values(), times, strict=True):
            count |= {"latency_ms": time.median, "latency_spread": time.spread}
            count |= {"fps": 1000 / time.median, "hardware": timing_hardware(timed_on)}
            count |= stopwatch.model_dump()
    entries = []
    for model in models:
        claimed = recipes[model.recipe].rows[model.row].claimed if model.recipe else Claimed()
        names = {"recipe": model.recipe, "row": model.row, "imgsz": model.imgsz}
        count = counts[_key(model)]
        entries.append(names | count | _beside(claimed, count) | model.facts())
    return entries


def _key(model: AuditedModel) -> object:
    """`spec.model` names a layer list by its digest, which covers its scale but not its classes."""
    return model.spec.model, model.imgsz, model.classes, model.loaded


def _beside(claimed: Claimed, counts: Counts) -> dict[str, Any]:
    gflops = counts["gflops"] or counts["gflops_fused"]
    return {
        "claimed_gflops": claimed.gflops,
        "gap": None if claimed.gflops is None else gflops - claimed.gflops,
        "claimed_params": claimed.params,
        "claimed_fps": claimed.fps,
        "gflops_match": _match(claimed.gflops, "gflops", counts),
        "params_match": _match(claimed.params, "params", counts),
    }


def _match(stated: float | None, key: str, counts: Counts) -> str | None:
    """Which count a stated cost is, to the digits that it is stated to."""
    if stated is None:
        return None
    forms = {"unfused": counts[key], "fused": counts[f"{key}_fused"]}
    matching = [
        form
        for form, count in forms.items()
        if count and abs(count / METRICS[key].unit - stated) <= rounding(stated)
    ]
    return "both" if matching[1:] else next(iter(matching), "neither")
