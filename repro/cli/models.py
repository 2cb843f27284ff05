"""The trained model that a command names: a run, or an ultralytics checkpoint."""

from pathlib import Path

from repro.cli.options import refuse
from repro.recipes.evaluation import Inference
from repro.recipes.model_requests import is_checkpoint
from repro.results.records import Checkpoint
from repro.results.store import Store
from repro.runner.trained import TrainedCheckpoint, TrainedModel, TrainedRun
from repro.workspace import workspace


def names_a_checkpoint(name: str) -> bool:
    """A grid over `init` gives its rows such names too, which stand if there is no such file."""
    if not is_checkpoint(name):
        return False
    rows = (request.row for folder in Store(workspace()) for request in folder.run.requests)
    return Path(name).expanduser().exists() or name not in rows


def open_model(
    name: str,
    epoch: Checkpoint | None,
    modules: Path | None,
    inference: Inference,
    numbering: str | None = None,
) -> TrainedModel:
    if names_a_checkpoint(name):
        refuse("with a run. A .pt file holds one epoch.", checkpoint=epoch)
        modules = modules and modules.expanduser()
        return TrainedCheckpoint(Path(name).expanduser(), modules, inference, numbering)
    refuse("with a .pt file. A run stores its modules.", modules=modules)
    refuse("with result files or a .pt file. A run knows its classes.", numbering=numbering)
    return TrainedRun(Store(workspace()).find(name), epoch or "best", inference)
