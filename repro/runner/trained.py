"""Using a finished run: its detector, and its predictions on any split."""

from pathlib import Path
from typing import TYPE_CHECKING

from repro.data.dataset import Dataset, DataUsed
from repro.data.images import read_image, thread_map
from repro.data.library import open_dataset
from repro.data.split import Split
from repro.errors import InputError
from repro.progress import notice, track
from repro.results.predictions import find_predictions, predictions_file
from repro.results.records import Checkpoint
from repro.results.run_folder import RunFolder
from repro.runner.predict import DetectFunction, in_batches
from repro.scoring.detections import Detections

if TYPE_CHECKING:
    from repro.detectors.base import Detector


def trained_on(folder: RunFolder) -> DataUsed:
    if not folder.done:
        raise InputError(f"run {folder.id} is {folder.state()}. Finish it with `repro run`.")
    return folder.run.requests[-1].data


def load_detector(folder: RunFolder, checkpoint: Checkpoint) -> "Detector":
    """The EMA weights of an epoch, on the CPU and ready to predict."""
    classes, weights = trained_on(folder).classes, folder.weights_file(checkpoint)
    if folder.foreign:
        raise InputError(
            f"run {folder.id} has keys that this version of repro does not know, so its network "
            "cannot be rebuilt. Use the version that trained it."
        )
    if not weights.exists():
        raise InputError(
            f"run {folder.id} has no weights here. Copy them in, or `repro remove {folder.id}` "
            "and train it again."
        )
    from repro.detectors.build import build_detector
    from repro.training.checkpoint import DamagedError, read_tensors

    detector = build_detector(folder.run.spec, len(classes))
    try:
        detector.load_state_dict(read_tensors(weights).tensors)
    except DamagedError as error:
        raise InputError(f"{error} {folder.mend}") from None
    except RuntimeError:
        raise InputError(f"{weights} is of another network. {folder.mend}") from None
    return detector.eval()


def open_split(
    home: Path, folder: RunFolder, dataset_name: str | None, split: str | None
) -> tuple[Dataset, Split]:
    """A split with the run's classes: by default, the one that it was validated on."""
    data = trained_on(folder)
    dataset = open_dataset(home, dataset_name or data.name)
    if dataset.index.classes != data.classes:
        raise InputError(
            f"run {folder.id} detects {', '.join(data.classes)}, but {dataset.name} has "
            f"{', '.join(dataset.index.classes)}."
        )
    return dataset, dataset.split(split or dataset.default_split)


def detect_function(
    folder: RunFolder,
    checkpoint: Checkpoint,
    device: str,
    sliced: bool,
    min_score: float | None = None,
) -> DetectFunction:
    """A run as a function from images to boxes."""
    detector = load_detector(folder, checkpoint)
    from repro.devices.choose import pick_device
    from repro.devices.tuning import configure_torch
    from repro.inference.predictor import Predictor, batch_pixels
    from repro.inference.slicing import SlicedPredictor

    configure_torch(chosen := pick_device(device))
    recorded, settings = folder.result.detecting, folder.run.spec.settings
    predictor = Predictor(
        detector.to(chosen),
        settings.imgsz,
        recorded.most,
        batch_pixels(settings, chosen),
        min_score or recorded.min_score,
    )
    return SlicedPredictor(predictor) if sliced else predictor.on_images


def predictions(
    folder: RunFolder, checkpoint: Checkpoint, split: Split, device: str, sliced: bool
) -> Detections:
    """The stored predictions. Only if there are none yet is torch imported to make them."""
    if file := find_predictions(folder, checkpoint, split, sliced):
        if (stored := Detections.load(file)) is not None:
            return stored
        if not folder.weights_file(checkpoint).exists():
            raise InputError(f"{file} is damaged. {folder.mend}")
        notice(f"{file} is damaged, so the predictions are made again.", "yellow")
    images = thread_map(read_image, map(split.path, range(len(split))))
    predicted = in_batches(detect_function(folder, checkpoint, device, sliced), images)
    detections = Detections.from_rows(
        [rows for _, rows in track(predicted, f"Predicting {split.name}", len(split))]
    )
    detections.save(file or predictions_file(folder, checkpoint, split, sliced))
    return detections
