"""A network to be counted: a recipe's row, a model YAML or a checkpoint."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from repro.data.library import dataset_classes
from repro.detectors.build import build_detector
from repro.devices.choose import CPU
from repro.errors import InputError
from repro.inference.reparameterize import reparameterized
from repro.models.counting import Flops, Observer, count_flops, count_parameters
from repro.plugins.blame import users_error
from repro.plugins.check import check_plugins
from repro.plugins.loading import load_plugins
from repro.progress import notice
from repro.recipes.design import MAX_IMGSZ, MIN_IMGSZ
from repro.recipes.metrics import GFLOPS_IMGSZ
from repro.recipes.model_files import find_model_file
from repro.recipes.model_requests import ModelOptions, is_checkpoint, specify_model_yaml
from repro.recipes.recipe import Recipe
from repro.recipes.run_spec import RunSpec, specify
from repro.results.evaluations import Cost
from repro.runner.checkpoints import load_checkpoint

_UNKNOWN_CLASSES = 10  # as VisDrone has


@dataclass(frozen=True)
class AuditedModel:
    recipe: str | None
    row: str  # or a model file, as the user named it
    spec: RunSpec
    imgsz: int
    classes: int
    classes_from: str
    loaded: nn.Module | None = None  # a checkpoint's network
    fused: bool = False

    def network(self) -> nn.Module:
        if self.loaded is not None:
            load_plugins(self.spec.plugins)  # another model's may have been loaded since
            return self.loaded
        if self.recipe:
            check_plugins(self.spec, CPU)
        torch.manual_seed(0)
        return build_detector(self.spec, self.classes).network

    def flops(self, network: nn.Module, *observer: Observer) -> Flops:
        """A network that was built may still fail at this size."""
        try:
            return count_flops(network, self.imgsz, *observer)
        except Exception as error:
            cause = users_error(self.spec.plugins.values(), error)
            raise InputError(f"{self.row} fails at {self.imgsz} pixels.\n{cause}") from None

    def cost(self, network: nn.Module) -> Cost:
        unfused = None if self.fused else self.flops(network)
        deployed = reparameterized(network)
        fused = self.flops(deployed)
        return Cost(
            params=count_parameters(network) if unfused else None,
            gflops=unfused.gflops if unfused else None,
            params_fused=count_parameters(deployed),
            gflops_fused=fused.gflops,
            gflops_missed=(unfused or fused).gflops_missed,
            gflops_missed_fused=fused.gflops_missed,
        )

    def at_cost_of(self, target: "AuditedModel") -> Self:
        """At the input size whose GFLOPs, with those that thop misses, are nearest the target's."""
        wanted = sum(target.flops(target.network()))
        network = self.network()
        step = max(32, getattr(network, "size_multiple", 32))
        sizes = range(max(MIN_IMGSZ, step), MAX_IMGSZ + 1, step)

        @cache
        def cost(imgsz: int) -> float:
            return sum(replace(self, imgsz=imgsz).flops(network))

        # Most costs grow with the area, so this guess is at most a step off.
        guess = self.imgsz * (wanted / cost(self.imgsz)) ** 0.5
        imgsz = min(sizes, key=lambda size: abs(size - guess))
        while True:
            nearby = [size for size in (imgsz, imgsz - step, imgsz + step) if size in sizes]
            if (nearest := min(nearby, key=lambda size: abs(cost(size) - wanted))) == imgsz:
                return replace(self, imgsz=imgsz, spec=self.spec.at_size(imgsz))
            imgsz = nearest

    def facts(self) -> dict[str, Any]:
        """What it was built from. `file` is the one that was read, whichever was named."""
        layers, model = self.spec.layer_list, self.spec.model
        file, shipped = None, False
        if layers and self.loaded is not None:
            file = layers.path
        elif layers and (path := find_model_file(layers.path)):
            shipped = not Path(layers.path).is_absolute()
            file = path.name if shipped else str(path)
        built_in_scale = model.scale if model.detector == "yolov8" else None
        return {
            "recipe": self.recipe,
            "row": self.row,
            "imgsz": self.imgsz,
            "classes": self.classes,
            "classes_from": self.classes_from,
            "file": file,
            "shipped": shipped,
            "scale": layers.scale or None if layers else built_in_scale,
            "modules": self.spec.plugins[model.modules].path if model.modules else None,
            "fused": self.fused,
        }


def recipe_row(home: Path, name: str, recipe: Recipe, row: str) -> AuditedModel:
    """As a report counts it: with the dataset's classes, at the size that it is evaluated at."""
    design, stated, imgsz = recipe.design(row), recipe.rows[row], recipe.evaluation_of(row).imgsz
    if stated.weights:
        modules = Path(design.model.modules) if design.model.modules else None
        model = checkpoint_model(stated.weights[0], modules, imgsz)
        return replace(model, recipe=name, row=row)
    if stated.files:
        raise InputError(f"row {row} takes its figures from {stated.origin}, and has no network.")
    model = _trained_row(home, name, recipe, row)
    return replace(model, imgsz=imgsz or model.imgsz)


def _trained_row(home: Path, name: str, recipe: Recipe, row: str) -> AuditedModel:
    design, dataset = recipe.design(row), recipe.datasets[0]
    from_scratch = design.settings.model_copy(update={"init": None})
    spec = specify(design.model_copy(update={"settings": from_scratch}), "", 0)
    classes = len(dataset_classes(home, dataset))
    classes_from = f"those of {dataset}" if classes else f"assumed, since {dataset} is not here"
    model = AuditedModel(
        name, row, spec, spec.settings.imgsz, classes or _UNKNOWN_CLASSES, classes_from
    )
    target = recipe.rows[row].match_gflops
    return model.at_cost_of(_trained_row(home, name, recipe, target)) if target else model


def checkpoint_model(path: str, modules: Path | None, imgsz: int | None) -> AuditedModel:
    """By default, at the size that it was trained at."""
    detector, spec, classes, fused = load_checkpoint(Path(path).expanduser(), modules, imgsz)
    size = spec.settings.imgsz
    return AuditedModel(None, path, spec, size, len(classes), "its names", detector.network, fused)


def model_files(requests: list[str], options: ModelOptions) -> list[AuditedModel]:
    models = [_model_file(request, options) for request in dict.fromkeys(requests)]
    if options.modules and not any(model.spec.model.modules for model in models):
        notice(f"No layer takes its module from {options.modules}.", "yellow")
    return models


def _model_file(request: str, options: ModelOptions) -> AuditedModel:
    imgsz = options.imgsz or GFLOPS_IMGSZ
    if not is_checkpoint(request):
        spec, classes = specify_model_yaml(request, options)
        classes_from = "--classes" if options.classes else "the file's nc"
        return AuditedModel(None, request, spec, imgsz, classes, classes_from)
    model = checkpoint_model(request, options.modules, imgsz)
    if options.classes not in (None, model.classes):
        raise InputError(
            f"{request} was trained on {model.classes} classes, so --classes {options.classes} "
            "cannot apply to it. Leave that out, or give the model's YAML."
        )
    return model
