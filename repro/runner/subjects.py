"""What can be evaluated: an epoch of a run, an ultralytics checkpoint, or a file of predictions."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from repro.data.dataset import Dataset
from repro.data.readers.base import walk_folders
from repro.data.split import Split
from repro.errors import InputError
from repro.files import digest, is_os_junk, shortened
from repro.recipes.evaluation import Inference
from repro.recipes.run_spec import file_digest
from repro.results.evaluations import Cost, Evaluated, evaluations_in
from repro.results.predictions import weights_digest
from repro.results.records import Checkpoint
from repro.results.run_folder import RunFolder
from repro.runner.trained import TrainedCheckpoint, TrainedModel, TrainedRun, trained_on
from repro.scoring.caveats import coverage_caveat
from repro.scoring.detections import Detections
from repro.scoring.result_files import Reading, read_results


class Predicted(NamedTuple):
    detections: Detections
    imgsz: int | None
    caveats: list[str]


class Subject(ABC):
    id: str  # as the user knows it
    source: str  # a digest of whatever decides its predictions
    folder: Path  # where its evaluations are kept
    file: str | None = None

    @abstractmethod
    def predict(
        self, home: Path, dataset: Dataset, split: Split, inference: Inference, device: str
    ) -> Predicted:
        """Predictions that were made before are read, with no torch."""


class ModelSubject(Subject):
    """One that has a network."""

    @abstractmethod
    def model(self, inference: Inference) -> TrainedModel: ...

    @abstractmethod
    def cost(self, imgsz: int) -> Cost: ...

    def applicable_model(self, inference: Inference) -> tuple[TrainedModel, list[str]]:
        """One NMS threshold is for a whole table, in which a model may have no NMS."""
        model = self.model(inference)
        if inference.nms_iou and model.detector.nms_iou is None:
            model.inference = model.inference.model_copy(update={"nms_iou": None})
            return model, ["it predicts without NMS, so the NMS threshold does not apply"]
        return model, []


class RunSubject(ModelSubject):
    def __init__(self, run: RunFolder, epoch: Checkpoint) -> None:
        self.run, self.epoch, self.id, self.folder = run, epoch, run.id, run.path
        self._recorded = run.result.weights.get(epoch)  # release 0.1.0 recorded none

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        return self._recorded or f"{self.epoch} at {self.run.result.finished.isoformat()}"

    def at_end_of_training(self) -> Evaluated:
        result, data = self.run.result, trained_on(self.run)
        return Evaluated(
            made=result.finished,
            source=self.source,
            dataset=data.name,
            split=data.val,
            labels=data.fingerprint,
            images=data.val_images,
            on_val=True,
            inference=Inference(),
            imgsz=self.run.spec.settings.imgsz,
            scores=result.scores[self.epoch],
            curves=result.curves.get(self.epoch, {}),
        )

    def model(self, inference: Inference) -> TrainedModel:
        here = weights_digest(self.run.weights_file(self.epoch))
        if here and self._recorded and here != self._recorded:
            raise InputError(
                f"the weights of run {self.id} are from another training than its result.json. "
                "Copy in the whole folder of one of them."
            )
        return TrainedRun(self.run, self.epoch, inference)

    def predict(
        self, home: Path, dataset: Dataset, split: Split, inference: Inference, device: str
    ) -> Predicted:
        model, caveats = self.applicable_model(inference)
        caveats += model.check(home, dataset, split)
        return Predicted(model.predictions(split, device), model.settings.imgsz, caveats)

    def cost(self, imgsz: int) -> Cost:
        from repro.runner.audited import AuditedModel

        classes = len(trained_on(self.run).classes)
        model = AuditedModel(None, self.run.row, self.run.run.spec, imgsz, classes, "the dataset")
        return model.cost(model.network())


class _FileSubject(Subject):
    """Known by its content. If it is gone, it is the last file that was evaluated at its path."""

    def __init__(self, home: Path, path: Path, read_with: list[str | None]) -> None:
        self.path, self.id = path, path.name
        self.file = shortened(path, home)
        folders = home / "results" / "evaluated"
        if path.exists():
            self.source = digest([_content_digest(path), *read_with])
        else:
            stored = (old.source for old in evaluations_in(folders, "*/") if old.file == self.file)
            if not (source := next(stored, None)):
                raise InputError(f"there is no {path}.")
            self.source = source
        self.folder = folders / self.source


class CheckpointSubject(_FileSubject, ModelSubject):
    def __init__(self, home: Path, path: Path, modules: Path | None, numbering: str | None) -> None:
        super().__init__(home, path, [_content_digest(modules) if modules else None, numbering])
        self.modules, self.numbering = modules, numbering

    def model(self, inference: Inference) -> TrainedModel:
        return TrainedCheckpoint(self.path, self.modules, inference, self.numbering)

    def predict(
        self, home: Path, dataset: Dataset, split: Split, inference: Inference, device: str
    ) -> Predicted:
        name = "-".join(filter(None, ["predictions", split.fingerprint, inference.variant]))
        file = self.folder / f"{name}.npz"
        for old in evaluations_in(self.folder) if file.exists() else ():
            is_same = (old.labels, old.inference) == (split.fingerprint, inference)
            if is_same and (stored := Detections.load(file)) is not None:
                return Predicted(stored, old.imgsz, old.caveats)
        model, caveats = self.applicable_model(inference)
        caveats += model.check(home, dataset, split)
        detections = model.predictions(split, device)
        detections.save(file)
        return Predicted(detections, model.settings.imgsz, caveats)

    def cost(self, imgsz: int) -> Cost:
        from repro.runner.audited import checkpoint_model

        model = checkpoint_model(str(self.path), self.modules, imgsz)
        return model.cost(model.network())


class PredictionsSubject(_FileSubject):
    def __init__(self, home: Path, path: Path, reading: Reading) -> None:
        annotations = reading.annotations and _content_digest(Path(reading.annotations))
        super().__init__(
            home, path, [reading.model_dump_json(exclude={"annotations"}), annotations]
        )
        self.reading = reading

    def predict(
        self, home: Path, dataset: Dataset, split: Split, inference: Inference, device: str
    ) -> Predicted:
        detections = read_results(self.path, split, self.reading)
        return Predicted(detections, None, list(filter(None, [coverage_caveat(detections, split)])))


def _content_digest(path: Path) -> str:
    if not path.exists():
        raise InputError(f"there is no {path}.")
    if path.is_file():
        return file_digest(path)
    files = (file for folder, _ in walk_folders(path) for file in folder.iterdir())
    texts = (file for file in files if file.suffix.lower() == ".txt" and not is_os_junk(file.name))
    return digest(sorted((file.name, file_digest(file)) for file in texts))
