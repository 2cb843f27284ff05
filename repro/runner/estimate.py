"""What a plan will cost on this machine, from a few timed steps of each network."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

from repro.data.cache import cache_path, scaled_images, scaled_sizes
from repro.data.dataset import DataUsed
from repro.data.library import SMOKE, MissingDatasetError, open_dataset
from repro.data.split import Split
from repro.devices.choose import pick_device
from repro.devices.describe import hardware
from repro.devices.timing import time_call
from repro.devices.tuning import configure_torch
from repro.inference.predictor import Predictor, batch_pixels
from repro.models.counting import count_parameters
from repro.plugins.check import check_plugins
from repro.progress import counted, duration, notice, track
from repro.runner.execute import Worker
from repro.runner.plan import Job
from repro.training.memory_plan import MemoryNeed
from repro.training.stepper import should_compile
from repro.training.trainer import Trainer

_CPU_PIXELS = 4 * 640 * 640  # in a timed batch: past this, a CPU's time is in proportion
_GPU_STEPS_TIMED = 4  # in a row, since the host prepares one while the GPU does another
_BYTES_PER_DETECTION = 16  # compressed
_DETECTIONS_PER_IMAGE = 1000


class RowCost(NamedTuple):
    row: str
    dataset: str
    runs: int  # that are left
    seconds: float  # for them all
    parameters: int
    memory: MemoryNeed | None


class Cost(NamedTuple):
    rows: list[RowCost]
    bytes: float
    hardware: str
    compiled_runs: int  # which are timed as they are before compiling

    def describe(self) -> list[str]:
        seconds = sum(cost.seconds for cost in self.rows)
        needs = {cost.row: cost.memory for cost in self.rows if cost.memory}
        lines = [
            f"From a short timing on {self.hardware}: about {duration(seconds)} on one "
            f"worker, if no run stops early, and {self.bytes / 1e9:.1f} GB of disk."
        ]
        if self.compiled_runs:
            runs = counted(self.compiled_runs, "run")
            lines.append(f"{runs} will be compiled, which is not timed here and should save time.")
        by_need = sorted(needs, key=lambda row: needs[row].total)
        too_large = [row for row in by_need if not needs[row].fits]
        return lines + [_memory_line(row, needs[row]) for row in too_large or by_need[-1:]]


class _Timing(NamedTuple):
    training: float  # seconds for each image
    validation: float
    validation_start: float  # seconds for each epoch, to fuse the network
    parameters: int
    captured: bool
    memory: MemoryNeed | None


def estimate(home: Path, jobs: list[Job], worker: Worker) -> Cost:
    """Generated scenes stand in for data that has not been fetched."""
    configure_torch(device := pick_device(worker.device), worker.threads)
    timings: dict[object, _Timing] = {}
    caches: dict[object, float] = {}
    rows: dict[str, RowCost] = {}  # by the id of seed 0
    result_bytes, compiled_runs = 0.0, 0
    # On Windows, its images cannot be deleted while they are mapped.
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for job in track(jobs, "Timing", len(jobs)):
            spec, data, settings = job.spec, job.requests[0].data, job.spec.settings
            key = (spec.model, settings.imgsz, settings.batch, settings.amp, spec.data)
            if key not in timings:
                try:
                    dataset = open_dataset(home, data.name)
                except MissingDatasetError:
                    dataset = open_dataset(Path(scratch), SMOKE)
                splits = list(dataset.training_splits())
                timings[key] = _time(job, splits, device, worker, Path(scratch))
                to_build = _cache_bytes(splits, data, settings.imgsz, dataset.cache_folder)
                caches[spec.data, settings.imgsz] = to_build
            timing, epochs = timings[key], settings.epochs - job.folder.epochs_done()
            training = epochs * data.train_images * timing.training
            validation = epochs * (timing.validation_start + data.val_images * timing.validation)
            first = RowCost(job.requests[0].row, data.name, 0, 0, timing.parameters, timing.memory)
            cost = rows.get(design := spec.replace(seed=0).id, first)
            seconds = cost.seconds + training + validation
            rows[design] = cost._replace(runs=cost.runs + 1, seconds=seconds)
            if timing.captured and should_compile(worker.step, training, device):
                compiled_runs += 1
            # Weights and predictions, of the best epoch and of the last.
            result_bytes += 2 * 4 * timing.parameters
            result_bytes += 2 * data.val_images * _DETECTIONS_PER_IMAGE * _BYTES_PER_DETECTION
    # Up to three resume files at once, each with the weights four times over.
    working = 3 * 4 * 4 * max(timing.parameters for timing in timings.values())
    disk = result_bytes + working + sum(caches.values())
    return Cost(list(rows.values()), disk, hardware(device), compiled_runs)


def _memory_line(row: str, need: MemoryNeed) -> str:
    line = (
        f"{row} needs about {need.total / 1e9:.1f} GB of GPU memory at batch {need.batch}, and a "
        f"worker has {need.available / 1e9:.1f} GB."
    )
    if need.fits:
        return f"{line} No row needs more."
    if not need.largest_batch:
        return f"{line} Not even one image fits: free the GPU, or lower imgsz."
    return (
        f"{line} It fits with --set batch={need.largest_batch}, which still accumulates to "
        "nominal_batch but is not the recipe's setting."
    )


def _cache_bytes(splits: list[Split], data: DataUsed, imgsz: int, folder: Path) -> float:
    return sum(
        3 * images * float(np.mean(scaled_sizes(split.sizes, imgsz).prod(axis=1)))
        for split, images in zip(splits, (data.train_images, data.val_images), strict=True)
        if not cache_path(split, imgsz, folder).exists()
    )


def _time(
    job: Job, splits: list[Split], device: torch.device, worker: Worker, scratch: Path
) -> _Timing:
    spec, settings, on_gpu = job.spec, job.spec.settings, device.type == "cuda"
    train_count = val_count = min(settings.batch, max(_CPU_PIXELS // settings.imgsz**2, 2))
    if on_gpu:
        train_count, val_count = settings.batch, batch_pixels(settings, device) // settings.imgsz**2
    train, val = (
        scaled_images(split.sample(count), settings.imgsz, scratch)
        for split, count in zip(splits, (train_count, val_count), strict=True)
    )
    check_plugins(spec, device)
    trainer = Trainer(
        spec,
        train,
        val,
        device,
        step="eager" if worker.step == "eager" else "graph",  # compiling would take minutes
        workers_on_device=worker.sharing,
        report=lambda text: notice(f"{job.requests[0].row}: {text}"),
    )
    stepper, draws, memory = trainer.stepper, trainer.stepper.example_draws[0], trainer.memory_need
    if memory and not memory.fits:
        draws = draws[: max(memory.largest_batch, 1)]
    stepper.capture(steps_left=0)
    steps = _GPU_STEPS_TIMED if stepper.graph else 1

    def train_steps() -> None:
        for _ in range(steps):
            stepper.step(draws)

    fuse = partial(Predictor, trainer.best_ema, settings.imgsz, 1, trainer.val_batch_pixels)
    # The first try of each pays for warming up.
    training, validation, start = (
        min(time_call(work, device) for _ in range(2))
        for work in (train_steps, trainer.validate, fuse)
    )
    return _Timing(
        training=training / (steps * len(draws)),
        validation=max(validation - start, 0) / len(val.split),
        validation_start=start,
        parameters=count_parameters(trainer.best_ema),
        captured=stepper.graph is not None,
        memory=memory,
    )
