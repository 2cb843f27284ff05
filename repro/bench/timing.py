"""Timing two sides in turns."""

import io
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import torch

from repro.devices.cpu.tuning import SPIN_COUNT
from repro.devices.timing import seconds
from repro.devices.tuning import configure_torch
from repro.errors import WorkError

Work = Callable[[], object]
_work: Work  # of a process that `apart` started


@dataclass(frozen=True)
class Timing:
    part: str
    unit: str
    ours: float
    stock: float
    network: str = ""
    images_per_second: float | None = None  # of our side

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"ratio": self.stock / self.ours}


class Finished(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def in_turns(
    ours: Callable[[], float], stock: Callable[[], float], rounds: int, warm_ups: int = 0
) -> tuple[float, float]:
    """The median of the seconds that each side reports. Turns spread the machine's moods."""
    ours_took, stock_took = zip(*[(ours(), stock()) for _ in range(warm_ups + rounds)], strict=True)
    return statistics.median(ours_took[warm_ups:]), statistics.median(stock_took[warm_ups:])


@contextmanager
def apart(
    set_up: Callable[[], Work], device: torch.device, tuned: bool
) -> Iterator[Callable[[], float]]:
    """Keep work ready in a process of its own, so that our tuning of a process stays ours."""
    untune = None if tuned else partial(os.unsetenv, SPIN_COUNT)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), untune) as pool:
            pool.submit(_make_ready, set_up, device, tuned).result()
            yield lambda: pool.submit(_take_turn, device).result()
    except BrokenExecutor:
        raise WorkError(
            "a side of the benchmark was killed, probably for memory. Try a smaller --imgsz."
        ) from None


def _make_ready(set_up: Callable[[], Work], device: torch.device, tuned: bool) -> None:
    global _work
    sys.stdout = io.StringIO()  # where stock draws its bars
    if tuned:
        configure_torch(device)
    elif device.type == "cuda":
        torch.cuda.set_device(device)
    torch.manual_seed(0)
    _work = set_up()


def _take_turn(device: torch.device) -> float:
    return seconds(_work, device)


def process(module: str, *arguments: object, home: Path) -> Finished:
    """Run a Python module to its end, as a user's shell would."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = os.environ | {"REPRO_HOME": str(home)}
    environment.pop(SPIN_COUNT, None)  # our tuning, which stock is not to inherit
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=errors, env=environment, cwd=home)
        _, status, usage = os.wait4(child.pid, 0)
        took, child.returncode = time.perf_counter() - started, status
        output.seek(0)
        errors.seek(0)
        if status:
            raise WorkError(f"{module} failed in the benchmark:\n{errors.read()[-2000:]}")
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        return Finished(took, usage.ru_maxrss * bytes_per_unit / 1e9, output.read())
