"""Training one run to its end, from scratch or from its checkpoint, and storing its result."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import torch

from repro.data.cache import scaled_images
from repro.data.library import open_dataset
from repro.devices.memory import peak_gb
from repro.errors import WorkError, first_line, is_out_of_memory
from repro.files import BackgroundWriter, remove_drafts, replace_file
from repro.inference.predictor import MIN_SCORE, stored_max_det
from repro.models.counting import count_flops, count_parameters
from repro.progress import notice
from repro.recipes.metrics import GFLOPS_IMGSZ
from repro.results.history import Epoch, best_of, write_history
from repro.results.predictions import predictions_file, weights_digest
from repro.results.records import Checkpoint, Pace, PredictSettings, Result
from repro.results.run_folder import RunFolder
from repro.runner.execute import Worker
from repro.runner.tensorboard import tensorboard_log
from repro.schema import write_stored
from repro.scoring.score import mean_precision_curve, score_all
from repro.training.checkpoint import DamagedError, Snapshot, write_tensors
from repro.training.pretrained import pretrained_weights
from repro.training.trainer import Trainer


def train_run(
    home: Path,
    folder: RunFolder,
    device: torch.device,
    worker: Worker,
    on_step: Callable[[Trainer], None],
) -> None:
    """Train, predict and score a run whose lock the caller holds. `on_step` sees every step."""
    spec, data = folder.run.spec, folder.run.requests[-1].data
    dataset = open_dataset(home, data.name)
    if dataset.for_training().fingerprint != spec.data:
        raise WorkError(f"{data.name} has changed since this run was planned. Repeat the command.")
    train, val = (
        scaled_images(split, spec.settings.imgsz, dataset.cache_folder)
        for split in dataset.training_splits()
    )
    trainer = Trainer(
        spec,
        train,
        val,
        device,
        pretrained_weights(home, spec),
        worker.step,
        worker.sharing,
        report=lambda text: notice(folder.log(f"{folder.title}: {text}")),
    )
    if spec.settings.init:
        share = f"{trainer.weights_loaded:.0%} of its weights"
        notice(folder.log(f"{folder.row} takes {share} from {spec.settings.init}."))
    _resume(trainer, folder)
    silent = nullcontext(lambda epoch: None)
    with tensorboard_log(folder, trainer.history) if worker.tensorboard else silent as on_epoch:
        _train(trainer, folder, on_step, on_epoch)
    _score_and_store(trainer, folder)
    for file in (*folder.resume_files, folder.progress_file, folder.pace_file):
        with suppress(PermissionError):  # on Windows, while `repro status` reads it
            file.unlink(missing_ok=True)


def _train(
    trainer: Trainer,
    folder: RunFolder,
    on_step: Callable[[Trainer], None],
    on_epoch: Callable[[Epoch], None],
) -> None:
    """Each epoch's checkpoint is written by another thread, while the next epoch trains."""
    latest, previous = folder.resume_files

    def write(snapshot: Snapshot, history: list[Epoch]) -> None:
        write_tensors(latest, *snapshot, keep_old_as=previous)
        if history:
            write_history(folder.progress_file, history)
            seconds = snapshot.notes["seconds"]
            pace = seconds.get("last_training", 0) + seconds.get("last_validation", 0)
            write_stored(folder.pace_file, Pace(epoch_seconds=pace))

    with BackgroundWriter() as writer:
        while not trainer.finished:
            try:
                on_epoch(trainer.run_epoch(after_step=lambda: on_step(trainer)))
            except RuntimeError as error:
                # Save a trained epoch, so that a repeat need only validate it.
                if is_out_of_memory(error) and trainer.unvalidated_losses:
                    writer.submit(partial(write, trainer.snapshot(), [*trainer.history]))
                raise
            writer.submit(partial(write, trainer.snapshot(), [*trainer.history]))
            on_step(trainer)


def _resume(trainer: Trainer, folder: RunFolder) -> None:
    remove_drafts(folder.path, "*.safetensors")
    for file in filter(Path.exists, folder.resume_files):
        try:
            trainer.restore(file)
        except DamagedError as error:
            replace_file(file, file.with_suffix(".damaged"))
            notice(folder.log(f"{error} Going back to the state before it."), "yellow")
        else:
            notice(folder.log(f"Resuming {folder.row} after epoch {len(trainer.history)}."))
            return


def _score_and_store(trainer: Trainer, folder: RunFolder) -> None:
    split, best_epoch = trainer.val.images.split, best_of(trainer.history).epoch
    max_det = stored_max_det(split)
    scores, curves = {}, {}
    checkpoints: tuple[Checkpoint, ...] = ("last", "best")
    for name, detector in zip(checkpoints, (trainer.learner.ema, trainer.best_ema), strict=True):
        # If the best epoch is the last, its predictions serve for both.
        if name == "last" or best_epoch < len(trainer.history):
            detections = trainer.predict(detector, max_det)
            epoch_scores = score_all(split, detections)
            epoch_curves = {
                protocol: mean_precision_curve(split, detections, protocol)
                for protocol in epoch_scores
            }
        write_tensors(folder.weights_file(name), detector.state_dict(), {})
        detections.save(predictions_file(folder, name, split))
        scores[name], curves[name] = epoch_scores, epoch_curves

    network = trainer.best_ema.network
    imgsz = trainer.settings.imgsz
    flops = {size: _flops_if_countable(network, size, folder) for size in {imgsz, GFLOPS_IMGSZ}}
    write_history(folder.history_file, trainer.history)
    result = Result(
        finished=datetime.now(UTC).replace(microsecond=0),
        environments=trainer.environments,
        recoveries=trainer.recoverer.records,
        peak_gpu_gb=peak_gb(trainer.device),
        seconds={part: round(seconds, 3) for part, seconds in trainer.seconds.items()},
        epochs=len(trainer.history),
        best_epoch=best_epoch,
        params=count_parameters(network),
        gflops=flops[imgsz][0],
        gflops_at_640=flops[GFLOPS_IMGSZ][0],
        gflops_missed=flops[imgsz][1],
        gflops_missed_at_640=flops[GFLOPS_IMGSZ][1],
        weights_loaded=trainer.weights_loaded,
        weights={name: weights_digest(folder.weights_file(name)) for name in checkpoints},
        detecting=PredictSettings(
            min_score=MIN_SCORE, most=max_det, method=trainer.best_ema.method
        ),
        scores=scores,
        curves=curves,
    )
    write_stored(folder.result_file, result)


def _flops_if_countable(
    network: torch.nn.Module, imgsz: int, folder: RunFolder
) -> tuple[float, float] | tuple[None, None]:
    """A user's module may work only at the size it trained at, which must not lose the run."""
    try:
        return count_flops(network, imgsz)
    except Exception as error:
        problem = f"{folder.row} has no GFLOPs at {imgsz} pixels, where it fails"
        notice(folder.log(f"{problem}: {first_line(error)}"), "yellow")
        return None, None
