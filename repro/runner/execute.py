"""Carrying out runs on this machine: in this process, or in a process for each worker."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from repro.devices.guest import guest_cleanup
from repro.errors import InputError, WorkError, require_extra
from repro.progress import counted, notice, progress_bars, stderr_console
from repro.results.records import StepChoice
from repro.results.run_folder import RunFolder

_TINY_IMGSZ, _EPOCHS_THAT_REPAY_A_START, _MAX_SPREAD = 128, 48, 8


@dataclass(frozen=True)
class Worker:
    """Where and how one process trains. None of this is part of a run's identity."""

    device: str = "auto"
    threads: int | None = None
    step: StepChoice = "auto"
    sharing: int = 1  # how many workers this command puts on the device
    tensorboard: bool = False

    def __post_init__(self) -> None:
        if self.tensorboard:
            require_extra("tensorboard", "tensorboard")


def workers_for(devices: list[str], like: Worker) -> list[Worker]:
    """One for each name. Imports torch, to find what `auto` stands for."""
    from repro.data.images import cpu_count
    from repro.devices.choose import device_name, pick_device

    picked = {name: device_name(pick_device(name)) for name in dict.fromkeys(devices)}
    names = [picked[name] for name in devices]
    threads = like.threads or (max(cpu_count() // len(names), 1) if len(names) > 1 else None)
    return [
        replace(like, device=name, threads=threads, sharing=names.count(name)) for name in names
    ]


def _spread_over_cores(worker: Worker, folders: list[RunFolder]) -> list[Worker]:
    """Runs on tiny images keep few threads busy, so several at once are quicker than each alone."""
    import torch

    all_settings = [folder.run.spec.settings for folder in folders]
    count = min(torch.get_num_threads(), len(folders) // 2, _MAX_SPREAD)
    is_worth_it = (
        max(settings.imgsz for settings in all_settings) <= _TINY_IMGSZ
        and sum(settings.epochs for settings in all_settings) >= _EPOCHS_THAT_REPAY_A_START
    )
    # A spawned process would run a script that calls the API all over again.
    if worker.device != "cpu" or worker.threads or guest_cleanup.get() or count < 2:
        return [worker]
    shared = replace(worker, threads=torch.get_num_threads() // count, sharing=count)
    return [shared] * count if is_worth_it else [worker]


def execute(home: Path, folders: list[RunFolder], devices: list[str], like: Worker) -> None:
    """Finish the runs on this machine. With nothing to do, torch is never imported."""
    waiting = [folder for folder in folders if not folder.done]
    if not waiting:
        return
    from repro.devices.choose import pick_device
    from repro.runner.preflight import preflight

    workers = workers_for(devices, like)
    preflight(home, folders, pick_device(workers[0].device))
    if len(workers) == 1 and all(folder.run.requests[-1].conditions.smoke for folder in waiting):
        workers = _spread_over_cores(workers[0], waiting)
    _work_with(home, folders, workers)


def _work_with(home: Path, folders: list[RunFolder], workers: list[Worker]) -> None:
    from repro.runner.worker import work

    ids = [folder.id for folder in folders if not folder.done]
    if len(workers) == 1:
        work(home, ids, workers[0])
        return
    spawn = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    processes = [spawn.Process(target=_serve, args=(home, ids, worker)) for worker in workers]
    try:
        for process in processes:
            process.start()
        watch(folders, lambda: any(process.is_alive() for process in processes))
    finally:
        for process in processes:
            if process.is_alive():
                process.terminate()
                process.join()
    if codes := [process.exitcode for process in processes if process.exitcode]:
        raise WorkError(f"a worker ended with status {codes[0]}. Repeat the command to go on.")
    if left := [folder.id for folder in folders if not folder.done and not folder.removed]:
        work(home, left, workers[0])


def unfinished(folders: list[RunFolder]) -> list[RunFolder]:
    """What is left undone once the work has ended. A run that was removed gets only a notice."""
    for folder in folders:
        if folder.removed:
            notice(f"Skipped {folder.title}: it was removed. A repeat would train it.", "yellow")
    return [folder for folder in folders if not folder.done and not folder.removed]


def watch(folders: list[RunFolder], busy: Callable[[], bool], seconds: float = 1) -> None:
    """Show the progress that other processes make, for as long as they are busy."""
    folders = [folder for folder in folders if not folder.done]
    epochs = [folder.run.spec.settings.epochs for folder in folders]
    with progress_bars() as progress:
        task = progress.add_task(counted(len(folders), "run"), total=sum(epochs))
        while busy():
            done = (
                total if folder.done or folder.removed else folder.epochs_done()
                for folder, total in zip(folders, epochs, strict=True)
            )
            progress.update(task, completed=sum(done))
            time.sleep(seconds)


def _serve(home: Path, ids: list[str], worker: Worker) -> None:
    """A worker process. The parent draws the bar, and decides what Ctrl-C means."""
    stderr_console.is_interactive = False
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from repro.runner.worker import work

    try:
        work(home, ids, worker, wait=False)
    except (InputError, WorkError) as error:
        notice(f"Error: {error}", "red")
        sys.exit(1)


def _end_with_parent() -> None:
    """A command that is killed cannot stop its workers, which would hold their GPUs for days."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
