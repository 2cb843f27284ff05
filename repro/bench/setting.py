"""What a benchmark runs on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from repro.data.cache import ScaledImages, scaled_images
from repro.data.dataset import Dataset
from repro.data.export import export
from repro.devices.choose import device_name
from repro.devices.cuda_graph import can_compile
from repro.recipes.design import Changes, merge_changes
from repro.recipes.run_spec import RunSpec, specify
from repro.results.records import StepChoice, StepKind

_PROPOSED = {"neck": "bifpn", "node": "c3ghost", "attention": "se", "pooling": "sppf-lska"}
NETWORKS: dict[str, Changes] = {
    "baseline": {},
    "bifpn-c3ghost": {"model": {"neck": "bifpn", "node": "c3ghost"}},
    "full-p2head": {"model": _PROPOSED | {"p2": "head"}},
    "yolov8s": {"model": {"scale": "s"}, "settings": {"batch": 4}},
}


def step_of_a_long_run(choice: StepChoice, device: torch.device) -> StepKind:
    if device.type == "cpu":
        return "eager"
    if choice == "auto":
        return "compiled" if can_compile(device) else "graph"
    return choice


@dataclass(frozen=True)
class Setting:
    home: Path
    scratch: Path
    dataset: Dataset
    device: torch.device
    imgsz: int
    epochs: int
    rounds: int
    detections: Path | None = None
    run: str | None = None
    step: StepKind = "eager"  # ours. Stock compiles if we do.

    @property
    def device_name(self) -> str:
        return device_name(self.device)

    def spec(self, network: str) -> RunSpec:
        """So that both sides do the same: stock's assigner, and mosaic to the end."""
        shared = {
            "imgsz": self.imgsz,
            "epochs": self.epochs,
            "close_mosaic": 0,
            "assigner": "widened",
        }
        return specify(merge_changes(NETWORKS[network], {"settings": shared}), data="", seed=0)

    def images(self, imgsz: int | None = None) -> tuple[ScaledImages, ScaledImages]:
        """Of train and of val."""
        dataset = self.dataset
        train, val = (
            scaled_images(dataset.split(name), imgsz or self.imgsz, dataset.cache_folder)
            for name in (dataset.index.train, dataset.index.val)
        )
        return train, val

    @property
    def exported(self) -> Path:
        """A copy of the data for stock, which rewrites images and leaves files beside them."""
        if not (folder := self.scratch / "yolo").exists():
            export(self.dataset, "yolo", folder)
        return folder

    def stock_arguments(self, network: str, seed: int = 0) -> dict[str, Any]:
        """For stock's trainer."""
        spec = self.spec(network)
        return spec.settings.model_dump(include={"epochs", "imgsz", "batch"}) | {
            "model": spec.model.model_dump(),
            "classes": self.dataset.index.classes,
            "data": str(self.exported / "data.yaml"),
            "project": str(self.scratch / "stock"),
            "device": self.device_name,
            "seed": seed,
            "compile": self.step == "compiled",
        }
