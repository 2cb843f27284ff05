"""Working through runs on one device, beside any other workers that share the workspace."""

import time
import traceback
from pathlib import Path

import torch
from rich.progress import Progress, TaskID, TextColumn

from repro.devices.choose import has_fatal_cuda_error, pick_device
from repro.devices.tuning import configure_torch
from repro.errors import InputError, WorkError, is_disk_full, is_out_of_memory
from repro.files import write_text
from repro.progress import duration, notice, progress_bars, stderr_console
from repro.results.run_folder import RunFolder
from repro.results.store import Store
from repro.runner.execute import Worker
from repro.runner.train_run import train_run
from repro.scoring.protocols import DEFAULT_PROTOCOL
from repro.training.trainer import Trainer

_SECONDS_BETWEEN_LINES = 60  # where there is no terminal for bars
_BRIEFLY, _FOR_EVER = 0.2, -1  # seconds to wait for a lock. `repro status` holds one for a moment


def work(home: Path, ids: list[str], worker: Worker, wait: bool = True) -> None:
    """Finish these runs. Those that another worker holds come last, and only with `wait`."""
    device = pick_device(worker.device)
    configure_torch(device, worker.threads)
    queue = [Store(home)[run_id] for run_id in ids]
    with progress_bars(TextColumn("{task.fields[detail]}", markup=False)) as progress:
        overall = progress.add_task("All runs", total=len(queue), detail="", visible=len(queue) > 1)
        for timeout in (_BRIEFLY, _FOR_EVER) if wait else (_BRIEFLY,):
            held = []
            for folder in queue:
                if folder.removed:  # the lock would bring its folder back
                    progress.advance(overall)
                    continue
                with folder.claim(timeout) as acquired:
                    if not acquired:
                        held.append(folder)
                    elif folder.done or folder.removed or folder.failure_file.exists():
                        progress.advance(overall)
                    else:
                        display = _Display(folder, progress, overall)
                        _attempt(home, folder, device, worker, display)
                        display.close()
            queue = held
            if held and wait:
                notice(f"Waiting for {len(held)} that another command is training.")


def _attempt(
    home: Path, folder: RunFolder, device: torch.device, worker: Worker, display: "_Display"
) -> None:
    """A fault of one run is recorded, and the rest go on. A fault of the machine stops all."""
    started = time.monotonic()
    folder.log(f"Started on {device}.")
    try:
        train_run(home, folder, device, worker, display.update)
    except InputError:
        raise
    except Exception as error:
        if is_disk_full(error):
            raise WorkError(
                f"the disk that holds {home} is full. Every finished epoch is kept: make room "
                "(see `repro remove --weights`) and repeat the command."
            ) from None
        cause = _cause(error)
        folder.log(traceback.format_exc())
        write_text(folder.failure_file, cause)
        notice(f"{display.name} failed: {cause}\nIts log is {folder.log_file}", "red")
        if has_fatal_cuda_error(device):
            raise WorkError(
                f"GPU {device.index} had a fatal error, so this worker stops and leaves its other "
                "runs as they are. Repeat the command to go on. If that run fails so again, leave "
                "it out with --rows."
            ) from None
    else:
        best = folder.result.scores["best"][DEFAULT_PROTOCOL]
        took = duration(time.monotonic() - started)
        notice(folder.log(f"{display.name}: AP50 {best.ap50:.1f} in {took}"))


def _cause(error: Exception) -> str:
    if isinstance(error, WorkError):
        return str(error)
    if is_out_of_memory(error):
        return "out of GPU memory. Add --dry-run to see what it needs, and a batch that would fit."
    return f"{type(error).__name__}: {error}"


class _Display:
    """A run's bar in a terminal, or an occasional line in a log."""

    def __init__(self, folder: RunFolder, progress: Progress, overall: TaskID) -> None:
        self.name = folder.title
        self.progress, self.overall = progress, overall
        self.runs_before = progress.tasks[0].completed
        self.task: TaskID | None = None
        self.last_line = time.monotonic()

    def update(self, trainer: Trainer) -> None:
        steps, total = trainer.learner.steps, trainer.total_steps
        detail = f"epoch {len(trainer.history)}/{trainer.settings.epochs}"
        if trainer.history:
            detail += f", AP50 {trainer.history[-1].ap50:.1f}"
        if self.task is None:
            self.task = self.progress.add_task(self.name, total=total, completed=steps, detail="")
        self.progress.update(self.task, completed=steps, detail=detail)
        self.progress.update(self.overall, completed=self.runs_before + steps / total)
        if (
            not stderr_console.is_terminal
            and time.monotonic() > self.last_line + _SECONDS_BETWEEN_LINES
        ):
            self.last_line = time.monotonic()
            left = self.progress.tasks[-1].time_remaining or 0
            notice(f"{self.name}: {detail}, about {duration(left)} left")

    def close(self) -> None:
        if self.task is not None:
            self.progress.remove_task(self.task)
        self.progress.update(self.overall, completed=self.runs_before + 1)
