"""Where runs are carried out: in this process, in a process for each device, or through Slurm."""

import multiprocessing
import re
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from repro.errors import InputError, WorkError
from repro.progress import counted, notice, progress_bars, stderr_console
from repro.results.records import StepChoice
from repro.results.run_folder import RunFolder


def parse_devices(text: str) -> list[str]:
    """`auto`, `cpu` or GPU numbers, with commas between. One named twice gets two workers."""
    devices = []
    for name in text.lower().split(","):
        name = {"cuda": "0"}.get(name.strip(), name.strip().removeprefix("cuda:"))
        if not re.fullmatch(r"auto|cpu|[0-9]+", name):
            raise InputError(f"--device {text}: give auto, cpu, a GPU's number, or a list: 0,1,2.")
        devices.append(name)
    return devices


@dataclass(frozen=True)
class Worker:
    """Where and how one process trains. None of this is part of a run's identity."""

    device: str = "auto"
    threads: int | None = None
    step: StepChoice = "auto"
    sharing: int = 1  # how many workers this command puts on the device
    own_process: bool = True  # false in a notebook, or any other program that calls the API


def workers_for(devices: list[str], threads: int | None, step: StepChoice) -> list[Worker]:
    """One for each name. Imports torch, to find what `auto` stands for."""
    from repro.data.images import cpu_count
    from repro.devices.choose import device_name, pick_device

    picked = {name: device_name(pick_device(name)) for name in dict.fromkeys(devices)}
    names = [picked[name] for name in devices]
    if len(names) > 1:
        threads = threads or max(cpu_count() // len(names), 1)
    return [Worker(name, threads, step, names.count(name)) for name in names]


def execute(
    home: Path,
    folders: list[RunFolder],
    devices: list[str],
    threads: int | None,
    step: StepChoice,
    own_process: bool = True,
) -> None:
    """Finish the runs on this machine. With nothing to do, torch is never imported."""
    ids = [folder.id for folder in folders if not folder.done]
    if not ids:
        return
    from repro.devices.choose import pick_device
    from repro.runner.preflight import preflight
    from repro.runner.worker import work

    workers = workers_for(devices, threads, step)
    preflight(home, folders, pick_device(workers[0].device))
    here = replace(workers[0], own_process=own_process)
    if len(workers) == 1:
        work(home, ids, here)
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
        work(home, left, here)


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
    from repro.runner.worker import work

    try:
        work(home, ids, worker, wait=False)
    except (InputError, WorkError) as error:
        notice(f"Error: {error}", "red")
        sys.exit(1)
