"""Using a trained model, from a run or an ultralytics checkpoint: its predictions on any images."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from repro.data.dataset import Dataset, DataUsed
from repro.data.images import read_image, thread_map
from repro.data.leaks import scoring_caveats
from repro.data.library import dataset_folder
from repro.data.split import Split
from repro.errors import InputError, first_few
from repro.progress import notice, track
from repro.recipes.design import Settings
from repro.recipes.evaluation import Inference
from repro.results.predictions import find_predictions, predictions_file
from repro.results.records import Checkpoint
from repro.results.run_folder import RunFolder
from repro.runner.predict import DetectFunction, HeatFunction, in_batches
from repro.scoring.class_names import ClassMatch, match_classes
from repro.scoring.detections import Detections

if TYPE_CHECKING:
    from torch import Tensor

    from repro.detectors.base import Detector
    from repro.training.checkpoint import Snapshot

DEFAULT_DATASET = "visdrone"  # of whatever was not trained here
_MEDIA_MAX_DET = 1000  # in an image that belongs to no dataset


def trained_on(folder: RunFolder) -> DataUsed:
    if not folder.done:
        raise InputError(f"run {folder.id} is {folder.state()}. Finish it with `repro run`.")
    return folder.run.requests[-1].data


def load_detector(folder: RunFolder, checkpoint: Checkpoint) -> "Detector":
    """The EMA weights of a finished run's epoch, on the CPU and ready to predict."""
    trained_on(folder)
    _refuse_foreign(folder)
    if not (weights := folder.weights_file(checkpoint)).exists():
        raise InputError(
            f"run {folder.id} has no weights here. Copy them in, or `repro remove {folder.id}` "
            "and train it again."
        )
    from repro.training.checkpoint import DamagedError, read_tensors

    try:
        return _with_weights(folder, read_tensors(weights).tensors, weights)
    except DamagedError as error:
        raise InputError(f"{error} {folder.mend}") from None


def _refuse_foreign(folder: RunFolder) -> None:
    if folder.foreign:
        raise InputError(
            f"run {folder.id} has keys that this version of repro does not know, so its network "
            "cannot be rebuilt. Use the version that trained it."
        )


def _with_weights(folder: RunFolder, tensors: dict[str, "Tensor"], file: Path) -> "Detector":
    from repro.detectors.build import build_detector

    detector = build_detector(folder.run.spec, len(folder.run.requests[-1].data.classes))
    try:
        detector.load_state_dict(tensors)
    except RuntimeError:
        raise InputError(f"{file} is of another network. {folder.mend}") from None
    return detector.eval()


class TrainedModel(ABC):
    """What `score`, `predict` and `export` take."""

    name: str
    classes: list[str]
    inference: Inference
    settings: Settings  # with the input size to predict at
    default_dataset: str
    detector: "Detector"  # on the CPU, ready to predict

    @abstractmethod
    def check(self, home: Path, dataset: Dataset, split: Split) -> list[str]:
        """Refuse a split that it cannot be scored on. Returns the caveats for one that it can."""

    def max_det(self, split: Split | None) -> int:
        from repro.inference.predictor import stored_max_det

        return _MEDIA_MAX_DET if split is None else stored_max_det(split)

    def detect_function(
        self, device: str, min_score: float | None = None, split: Split | None = None
    ) -> DetectFunction:
        """The model as a function from images to boxes."""
        detector = self.detector_with_nms_iou()
        from repro.devices.choose import pick_device
        from repro.devices.tuning import configure_torch
        from repro.inference.predictor import MIN_SCORE, Predictor, batch_pixels
        from repro.inference.slicing import SlicedPredictor
        from repro.inference.streams import TwoStreams

        configure_torch(chosen := pick_device(device))
        predictor = Predictor(
            detector.to(chosen),
            self.settings.imgsz,
            self.max_det(split),
            batch_pixels(self.settings, chosen),
            min_score or MIN_SCORE,
        )
        if self.inference.slice:
            return SlicedPredictor(predictor)
        return TwoStreams(predictor) if TwoStreams.suits(chosen) else predictor.on_images

    def heat_function(self, device: str, min_score: float) -> HeatFunction:
        network = self.detector.network
        from repro.devices.choose import pick_device
        from repro.inference.heatmap import HeatMapper
        from repro.models.yolo import YoloNetwork

        if not isinstance(network, YoloNetwork):
            raise InputError(f"--heatmap takes a YOLO network, which {self.name} is not.")
        return HeatMapper(network, self.settings.imgsz, min_score, pick_device(device))

    def detector_with_nms_iou(self) -> "Detector":
        if self.inference.nms_iou:
            if self.detector.nms_iou is None:
                raise InputError(f"{self.name} predicts without NMS, so --nms-iou cannot apply.")
            self.detector.nms_iou = self.inference.nms_iou
        return self.detector

    @abstractmethod
    def predictions(self, split: Split, device: str) -> Detections:
        """With the split's class indices."""

    def _predict(self, split: Split, device: str, min_score: float | None = None) -> Detections:
        images = thread_map(read_image, map(split.path, range(len(split))))
        predicted = in_batches(self.detect_function(device, min_score, split), images)
        return Detections.from_rows(
            [rows for _, rows in track(predicted, f"Predicting {split.name}", len(split))]
        )


class TrainedRun(TrainedModel):
    """An epoch of a finished run. Its weights are read only if they are needed."""

    def __init__(self, folder: RunFolder, epoch: Checkpoint, inference: Inference) -> None:
        self.folder, self.epoch, self.data = folder, epoch, folder.run.requests[-1].data
        self.name, self.classes, self.default_dataset = folder.id, self.data.classes, self.data.name
        settings = folder.run.spec.settings
        self.inference = inference.beside(settings.imgsz)
        self.settings = settings.model_copy(update={"imgsz": inference.imgsz or settings.imgsz})

    @cached_property
    def detector(self) -> "Detector":  # type: ignore[override]
        return load_detector(self.folder, self.epoch)

    def check(self, home: Path, dataset: Dataset, split: Split) -> list[str]:
        if split.classes != self.classes:
            raise InputError(
                f"run {self.name} detects {', '.join(self.classes)}, but {dataset.name} has "
                f"{', '.join(split.classes)}."
            )
        return scoring_caveats(dataset_folder(home, self.data.name), self.data, dataset, split)

    def max_det(self, split: Split | None) -> int:
        return self.folder.result.detecting.most

    def predictions(self, split: Split, device: str) -> Detections:
        """The stored ones. Only if there are none yet is torch imported to make them."""
        folder, variant = self.folder, self.inference.variant
        if file := find_predictions(folder, self.epoch, split, variant):
            if (stored := Detections.load(file)) is not None:
                return stored
            if not folder.weights_file(self.epoch).exists():
                raise InputError(f"{file} is damaged. {folder.mend}")
            notice(f"{file} is damaged, so the predictions are made again.", "yellow")
        detections = self._predict(split, device, folder.result.detecting.min_score)
        detections.save(file or predictions_file(folder, self.epoch, split, variant))
        return detections


class UnfinishedRun(TrainedRun):
    """The best or last epoch so far, from the state that it resumes from. Nothing is stored."""

    max_det = TrainedModel.max_det

    def __init__(self, folder: RunFolder, epoch: Checkpoint, inference: Inference) -> None:
        super().__init__(folder, epoch, inference)
        _refuse_foreign(folder)
        self._file, self._snapshot = self._latest_state()
        done = len(self._snapshot.notes["history"])
        self._caveat = f"unfinished, after {done} of {self.settings.epochs} epochs"
        notice(f"Run {folder.id} is {self._caveat}.", "yellow")

    def _latest_state(self) -> tuple[Path, "Snapshot"]:
        """The run may be replacing one file by the other just now."""
        for file in filter(Path.exists, self.folder.resume_files):
            from repro.training.checkpoint import DamagedError, read_tensors

            with suppress(FileNotFoundError, DamagedError):
                if (snapshot := read_tensors(file)).notes["history"]:
                    return file, snapshot
        raise InputError(
            f"run {self.name} is {self.folder.state()}, and has no weights of a whole epoch yet. "
            "Go on with `repro run`."
        )

    @cached_property
    def detector(self) -> "Detector":  # type: ignore[override]
        from repro.training.checkpoint import BEST_PREFIX, EMA_PREFIX

        prefix = BEST_PREFIX if self.epoch == "best" else EMA_PREFIX
        stored = self._snapshot.tensors
        tensors = {
            key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)
        }
        return _with_weights(self.folder, tensors, self._file)

    def check(self, home: Path, dataset: Dataset, split: Split) -> list[str]:
        return [f"the run is {self._caveat}", *super().check(home, dataset, split)]

    def predictions(self, split: Split, device: str) -> Detections:
        return self._predict(split, device)


class TrainedCheckpoint(TrainedModel):
    """An ultralytics checkpoint. Its classes are matched to a split's by name."""

    default_dataset = DEFAULT_DATASET

    def __init__(
        self, path: Path, modules: Path | None, inference: Inference, numbering: str | None
    ) -> None:
        from repro.runner.checkpoints import load_checkpoint

        self.detector, spec, self.classes, _ = load_checkpoint(path, modules, inference.imgsz)
        self.path, self.name, self.settings = path, path.stem, spec.settings
        self.inference, self.numbering = inference, numbering

    def check(self, home: Path, dataset: Dataset, split: Split) -> list[str]:
        match = self._match(split)
        others = [
            name for name, index in zip(self.classes, match.indices, strict=True) if index < 0
        ]
        if others and not self.numbering:
            notice(f"{self.path} also detects {first_few(others)}, which {dataset.name} lacks.")
        return [match.caveat] if match.caveat else []

    def predictions(self, split: Split, device: str) -> Detections:
        indices, detections = self._match(split).indices, self._predict(split, device)
        labels = indices[detections.label]
        return replace(detections, label=labels)[labels >= 0]

    def _match(self, split: Split) -> ClassMatch:
        return match_classes(str(self.path), self.classes, split, self.numbering)


def require_labels(data: Dataset, split: Split, run: str = "RUN") -> None:
    if not split.labelled:
        raise InputError(
            f"the {split.name} split of {data.name} has no labels to score against. Write a run's "
            f"predictions for its evaluation server with: repro export {quote(run)} --dataset "
            f"{quote(data.name)} --split {quote(split.name)} --format visdrone --out submission.zip"
        )
