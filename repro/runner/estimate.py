"""What a plan will cost on this machine, from a few timed steps of each network."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

from repro.data.cache import cache_path, scaled_images, scaled_sizes
from repro.data.dataset import DataUsed
from repro.data.library import SMOKE, MissingDatasetError, open_dataset
from repro.data.split import Split
from repro.models.counting import parameters
from repro.progress import track
from repro.recipes.run_spec import RunSpec
from repro.results.store import Store
from repro.runner.plan import Job
from repro.training.draws import draw_epoch
from repro.training.machine import hardware, pick_device, prepare, seconds
from repro.training.plugin_check import check_plugins
from repro.training.trainer import Trainer

_CPU_PIXELS = 4 * 640 * 640  # in a timed batch: past this, a CPU's time is in proportion
_BYTES_PER_DETECTION = 16  # compressed
_DETECTIONS_PER_IMAGE = 1000


class Cost(NamedTuple):
    seconds: float
    bytes: float
    hardware: str


class _Rates(NamedTuple):
    training: float  # seconds for each image
    validation: float
    parameters: int


def estimate(home: Path, jobs: list[Job], device_name: str, threads: int | None) -> Cost:
    """Data that has not been fetched is stood in for by generated scenes."""
    prepare(device := pick_device(device_name), threads)
    rates: dict[object, _Rates] = {}
    caches: dict[object, float] = {}
    time = size = 0.0
    with TemporaryDirectory() as scratch:
        for job in track(jobs, "Timing", len(jobs)):
            spec, data, settings = job.spec, job.requests[0].data, job.spec.settings
            key = (spec.model, settings.imgsz, settings.batch, spec.data)
            if key not in rates:
                try:
                    dataset = open_dataset(home, data.name)
                except MissingDatasetError:
                    dataset = open_dataset(Path(scratch), SMOKE)
                splits = [dataset.split(name) for name in (dataset.index.train, dataset.index.val)]
                rates[key] = _time(spec, splits, device, Path(scratch))
                to_build = _cache_bytes(splits, data, settings.imgsz, dataset.cache_folder)
                caches[spec.data, settings.imgsz] = to_build
            rate, epochs = rates[key], settings.epochs - Store(home)[spec.id].epochs_done()
            time += epochs * (data.train_images * rate.training + data.val_images * rate.validation)
            # Weights and predictions, of the best epoch and of the last.
            size += 2 * 4 * rate.parameters
            size += 2 * data.val_images * _DETECTIONS_PER_IMAGE * _BYTES_PER_DETECTION
    # Up to three resume files at once, each with the weights four times over.
    working = 3 * 4 * 4 * max(rate.parameters for rate in rates.values())
    return Cost(time, size + working + sum(caches.values()), hardware(device))


def _cache_bytes(splits: list[Split], data: DataUsed, imgsz: int, folder: Path) -> float:
    return sum(
        3 * images * float(np.mean(scaled_sizes(split.sizes, imgsz).prod(axis=1)))
        for split, images in zip(splits, (data.train_images, data.val_images), strict=True)
        if not cache_path(split, imgsz, folder).exists()
    )


def _time(spec: RunSpec, splits: list[Split], device: torch.device, scratch: Path) -> _Rates:
    settings = spec.settings
    count = settings.batch
    if device.type == "cpu":
        count = min(count, max(_CPU_PIXELS // settings.imgsz**2, 2))
    train, val = (scaled_images(split.sample(count), settings.imgsz, scratch) for split in splits)
    check_plugins(spec, device)
    trainer = Trainer(spec, train, val, device)
    trainer.learner.loss.may_capture = False  # which would take minutes
    draws = draw_epoch(settings, len(train.split), seed=0, epoch=0)
    # The first try of each pays for warming up.
    step, validation = (
        min(seconds(work, device) for _ in range(2))
        for work in (lambda: trainer.learner.step(trainer.augmenter.batch(draws)), trainer.validate)
    )
    return _Rates(step / len(draws), validation / len(val.split), parameters(trainer.best))
