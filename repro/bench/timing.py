"""Timing repro and stock ultralytics in alternation, each in a separate process."""

import io
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import torch

from repro.devices.cpu.tuning import SPIN_COUNT
from repro.devices.timing import time_call
from repro.devices.tuning import configure_torch
from repro.errors import WorkError
from repro.workspace import CACHE_VARIABLE

Work = Callable[[], object]
_work: Work  # set only in a process that `subprocess_timer` started


@dataclass(frozen=True)
class Timing:
    part: str
    unit: str
    ours: float
    stock: float
    network: str = ""
    images_per_second: float | None = None  # repro's

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"ratio": self.stock / self.ours}


class ProcessResult(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def median_seconds(
    ours: Callable[[], float], stock: Callable[[], float], rounds: int, warmup_rounds: int = 0
) -> tuple[float, float]:
    """The median seconds that each side reports. They alternate, so that drift affects both."""
    our_seconds, stock_seconds = [], []
    for _ in range(warmup_rounds + rounds):
        our_seconds.append(ours())
        stock_seconds.append(stock())
    return (
        statistics.median(our_seconds[warmup_rounds:]),
        statistics.median(stock_seconds[warmup_rounds:]),
    )


@contextmanager
def subprocess_timer(
    setup: Callable[[], Work], device: torch.device, tuned: bool
) -> Iterator[Callable[[], float]]:
    """Call `setup` in a new process, and yield a function that times the work which it returned.

    Only a `tuned` process gets repro's malloc, OpenMP and cuDNN settings.
    """
    initializer = None if tuned else partial(os.unsetenv, SPIN_COUNT)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer) as pool:
            pool.submit(_prepare_work, setup, device, tuned).result()
            yield lambda: pool.submit(_time_work, device).result()
    except BrokenExecutor:
        raise WorkError(
            "a benchmark process was killed, probably for lack of memory. Try a smaller --imgsz."
        ) from None


def _prepare_work(setup: Callable[[], Work], device: torch.device, tuned: bool) -> None:
    global _work
    sys.stdout = io.StringIO()  # hides ultralytics' progress bars
    if tuned:
        configure_torch(device)
    elif device.type == "cuda":
        torch.cuda.set_device(device)
    torch.manual_seed(0)
    _work = setup()


def _time_work(device: torch.device) -> float:
    return time_call(_work, device)


def run_module(module: str, *arguments: object, home: Path) -> ProcessResult:
    """Run `python -m module` to its exit, and measure its wall time and peak memory."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = os.environ | {"REPRO_HOME": str(home)}
    environment.pop(SPIN_COUNT, None)  # repro's OpenMP tuning, which ultralytics must not inherit
    environment.pop(CACHE_VARIABLE, None)  # a cold cache is made in the scratch folder
    environment["PYTHONIOENCODING"] = "utf-8"
    with TemporaryFile() as output, TemporaryFile() as errors:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=errors, env=environment, cwd=home)
        peak_bytes = _wait_for_peak_bytes(child)
        elapsed = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            said = errors.read()[-2000:].decode(errors="replace")
            raise WorkError(f"{module} failed in the benchmark:\n{said}")
        return ProcessResult(elapsed, peak_bytes / 1e9, output.read().decode(errors="replace"))


def _wait_for_peak_bytes(child: subprocess.Popen[bytes]) -> int:
    """Of the largest process among the child and its own children."""
    if sys.platform == "win32":
        import psutil

        peak = 0
        while child.poll() is None:  # Windows tells this only of a process that is alive
            with suppress(psutil.Error):
                parent = psutil.Process(child.pid)
                family = (parent, *parent.children(recursive=True))
                peak = max(peak, *(process.memory_info().rss for process in family))
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.05)
        return peak
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)  # tells Popen that it has been reaped
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
