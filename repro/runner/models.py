"""The trained model that a command names, and predicting with it."""

from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from repro.data.source_guard import outside_sources
from repro.devices.names import one_device
from repro.errors import refuse
from repro.recipes.evaluation import Inference
from repro.recipes.model_requests import is_checkpoint
from repro.results.records import Checkpoint
from repro.results.store import Store
from repro.runner.predict import fresh_folder, media_in, predict_media
from repro.runner.trained import TrainedCheckpoint, TrainedModel, TrainedRun, UnfinishedRun


def names_a_checkpoint(home: Path, name: str) -> bool:
    """A grid over `init` gives its rows such names too, which stand if there is no such file."""
    if not is_checkpoint(name):
        return False
    rows = (request.row for folder in Store(home) for request in folder.run.requests)
    return Path(name).expanduser().exists() or name not in rows


class ModelRequest(Inference):
    """The options of every command that takes a run or an ultralytics checkpoint."""

    checkpoint: Checkpoint | None = None
    modules: Path | None = None
    device: Annotated[str, BeforeValidator(str)] = "auto"

    def open(self, home: Path, name: str, numbering: str | None = None) -> TrainedModel:
        if names_a_checkpoint(home, name):
            refuse("with a run. A .pt file holds one epoch.", checkpoint=self.checkpoint)
            modules = self.modules and self.modules.expanduser()
            return TrainedCheckpoint(Path(name).expanduser(), modules, self.inference, numbering)
        refuse("with a .pt file. A run stores its modules.", modules=self.modules)
        refuse("with result files or a .pt file. A run knows its classes.", numbering=numbering)
        folder = Store(home).find(name)
        kind = TrainedRun if folder.done else UnfinishedRun
        return kind(folder, self.checkpoint or "best", self.inference)


class Found(NamedTuple):
    folder: Path
    images: int
    objects: int


class PredictRequest(ModelRequest):
    out: Path | None = None
    min_score: float = Field(0.25, ge=0.001, le=0.999)
    heatmap: bool = False

    def predict(self, home: Path, name: str, sources: list[Path]) -> Found:
        if self.heatmap:
            refuse("without --heatmap, which is of the whole image.", slice=self.slice)
        model, media, device = self.open(home, name), media_in(sources), one_device(self.device)
        out = self.out.expanduser() if self.out else fresh_folder(home / "predictions", model.name)
        with outside_sources(home, out):
            heat = model.heat_function(device, self.min_score) if self.heatmap else None
            detect = model.detect_function(device, self.min_score)
            return Found(out, *predict_media(detect, model.classes, media, out, heat))
