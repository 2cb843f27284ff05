"""Where runs are carried out: in this process, in a process for each device, or through Slurm."""

import multiprocessing
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from repro.errors import InputError, WorkError
from repro.progress import bars, counted, messages, notice
from repro.results.store import RunFolder

SPIN_COUNT = "GOMP_SPINCOUNT"  # how long torch's threads spin before they sleep


def spin_briefly() -> None:
    """Call before torch is imported. By default, one other busy process slows a run many times."""
    os.environ.setdefault(SPIN_COUNT, "2000")


def parse_devices(text: str) -> list[str]:
    """`auto`, `cpu` or GPU numbers, with commas between. One named twice gets two workers."""
    devices = []
    for name in text.lower().split(","):
        name = {"cuda": "0"}.get(name.strip(), name.strip().removeprefix("cuda:"))
        if not re.fullmatch(r"auto|cpu|[0-9]+", name):
            raise InputError(f"--device {text}: give auto, cpu, a GPU's number, or a list: 0,1,2.")
        devices.append(name)
    return devices


def execute(home: Path, folders: list[RunFolder], devices: list[str], threads: int | None) -> None:
    """Finish the runs on this machine. With nothing to do, torch is never imported."""
    ids = [folder.id for folder in folders if not folder.done]
    if not ids:
        return
    from repro.data.images import cores
    from repro.runner.preflight import preflight
    from repro.runner.worker import work
    from repro.training.machine import pick_device

    chosen = [pick_device(name) for name in devices]
    preflight(home, folders, chosen[0])
    if len(devices) == 1:
        work(home, ids, devices[0], threads)
        return
    threads = threads or max(cores() // len(devices), 1)
    spawn = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    workers = [spawn.Process(target=_serve, args=(home, ids, name, threads)) for name in devices]
    try:
        for worker in workers:
            worker.start()
        watch(folders, lambda: any(worker.is_alive() for worker in workers))
    finally:
        for worker in workers:
            if worker.is_alive():
                worker.terminate()
                worker.join()
    if codes := [worker.exitcode for worker in workers if worker.exitcode]:
        raise WorkError(f"a worker ended with status {codes[0]}. Repeat the command to go on.")
    work(home, [folder.id for folder in folders if not folder.done], devices[0], threads)


def watch(folders: list[RunFolder], busy: Callable[[], bool], seconds: float = 1) -> None:
    """Show the progress that other processes make, for as long as they are busy."""
    folders = [folder for folder in folders if not folder.done]
    epochs = [folder.run.spec.settings.epochs for folder in folders]
    with bars() as progress:
        task = progress.add_task(counted(len(folders), "run"), total=sum(epochs))
        while busy():
            done = (
                total if folder.done else folder.epochs_done()
                for folder, total in zip(folders, epochs, strict=True)
            )
            progress.update(task, completed=sum(done))
            time.sleep(seconds)


def _serve(home: Path, ids: list[str], device: str, threads: int) -> None:
    """A worker process. The parent draws the bar, and decides what Ctrl-C means."""
    messages.is_interactive = False
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from repro.runner.worker import work

    try:
        work(home, ids, device, threads, wait=False)
    except (InputError, WorkError) as error:
        notice(f"Error: {error}", "red")
        sys.exit(1)
