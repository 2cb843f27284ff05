"""The dataset, device and options that a benchmark runs with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from repro.bench.choices import network_changes
from repro.data.cache import ScaledImages, scaled_images
from repro.data.dataset import Dataset
from repro.data.export import export
from repro.devices.choose import device_name
from repro.devices.cuda_graph import can_compile
from repro.recipes.changes import merge_changes
from repro.recipes.design import Design
from repro.recipes.run_spec import RunSpec, specify
from repro.results.records import StepChoice, StepKind


def resolve_step(choice: StepChoice, device: torch.device) -> StepKind:
    """The kind of step that `--step` gives a long run."""
    if device.type == "cpu":
        return "eager"
    if choice == "auto":
        return "compiled" if can_compile(device) else "graph"
    return choice


@dataclass(frozen=True)
class BenchConfig:
    home: Path
    scratch: Path
    dataset: Dataset
    device: torch.device
    imgsz: int
    epochs: int
    rounds: int
    detections: Path | None = None
    run: str | None = None
    step: StepKind = "eager"  # repro's. Ultralytics gets `compile=True` if this is "compiled".
    weights: Path | None = None  # an ultralytics checkpoint
    modules: Path | None = None

    @property
    def device_name(self) -> str:
        return device_name(self.device)

    def design(self, network: str) -> Design:
        """A run that does the same work as ultralytics: its assigner, and mosaic to the end."""
        shared = {
            "imgsz": self.imgsz,
            "epochs": self.epochs,
            "close_mosaic": 0,
            "assigner": "widened",
        }
        return merge_changes(network_changes(network), {"settings": shared})

    def spec(self, network: str) -> RunSpec:
        return specify(self.design(network), data="", seed=0)

    def images(self, imgsz: int | None = None) -> tuple[ScaledImages, ScaledImages]:
        """The image caches of the train and val splits."""
        dataset = self.dataset
        train, val = (
            scaled_images(split, imgsz or self.imgsz, dataset.cache_folder)
            for split in dataset.training_splits()
        )
        return train, val

    @property
    def yolo_export(self) -> Path:
        """A copy of the dataset, since ultralytics rewrites images and leaves files beside them."""
        folder = self.scratch / "yolo"
        if not folder.exists():
            export(self.dataset, "yolo", folder)
            trained_on = set(self.dataset.training_splits()[0].stems)
            for file in list(folder.glob(f"*/{self.dataset.index.train}/*")):
                if file.stem not in trained_on:  # it is also in val or test, so we leave it out
                    file.unlink()
        return folder

    def stock_arguments(self, network: str, seed: int = 0) -> dict[str, Any]:
        """The arguments of `stock_side.train` and `stock_side.make_step`."""
        design = self.design(network)
        return design.settings.model_dump(include={"epochs", "imgsz", "batch"}) | {
            "model": design.model.model_dump(),
            "classes": self.dataset.index.classes,
            "data": str(self.yolo_export / "data.yaml"),
            "project": str(self.scratch / "stock"),
            "device": self.device_name,
            "seed": seed,
            "compile": self.step == "compiled",
        }
