"""Using a finished run: its detector, and its predictions on any split."""

from pathlib import Path
from typing import TYPE_CHECKING

from repro.data.dataset import Dataset, DataUsed
from repro.data.library import open_dataset
from repro.data.split import Split
from repro.errors import InputError
from repro.results.records import Checkpoint
from repro.results.store import RunFolder
from repro.scoring.detections import Detections

if TYPE_CHECKING:
    from repro.training.detector import Detector


def trained_on(folder: RunFolder) -> DataUsed:
    if not folder.done:
        raise InputError(f"run {folder.id} is {folder.state()}. Finish it with `repro run`.")
    return folder.run.requests[-1].data


def load_detector(folder: RunFolder, checkpoint: Checkpoint) -> "Detector":
    """The averaged weights of an epoch, on the CPU and ready to predict."""
    classes, weights = trained_on(folder).classes, folder.weights_file(checkpoint)
    if not weights.exists():
        raise InputError(
            f"run {folder.id} has no weights here. Copy them in, or `repro remove {folder.id}` "
            "and train it again."
        )
    from repro.training.checkpoint import read_tensors
    from repro.training.detectors import build_detector

    detector = build_detector(folder.run.spec, len(classes))
    detector.load_state_dict(read_tensors(weights)[0])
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
    return dataset, dataset.split(split or dataset.index.val)


def predictions(
    folder: RunFolder, checkpoint: Checkpoint, dataset: Dataset, split: Split, device: str = "auto"
) -> Detections:
    """The stored predictions. Only if there are none yet is torch imported to make them."""
    file = folder.predictions_file(checkpoint, split.fingerprint)
    if not file.exists():
        detector = load_detector(folder, checkpoint)
        from repro.data.cache import scaled_images
        from repro.training.machine import pick_device, prepare
        from repro.training.pixels import Pixels
        from repro.training.prediction import detections_kept, predict_split

        prepare(chosen := pick_device(device))
        images = scaled_images(split, folder.run.spec.settings.imgsz, dataset.cache_folder)
        predict_split(detector.to(chosen), Pixels(images, chosen), detections_kept(split)).save(file)
    return Detections.load(file)
