"""Timing two sides in turns."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import torch

from repro.errors import WorkError


@dataclass(frozen=True)
class Timing:
    part: str
    unit: str
    ours: float
    stock: float
    network: str = ""

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"ratio": self.stock / self.ours}


class Finished(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def in_turns(
    ours: Callable[[], object], stock: Callable[[], object], rounds: int, warm_up: bool = True
) -> tuple[float, float]:
    """Each side's median seconds. Turns spread the machine's moods over both."""
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(rounds + warm_up):
        for side, times in zip((ours, stock), seconds, strict=True):
            started = time.perf_counter()
            side()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times.append(time.perf_counter() - started)
    return statistics.median(seconds[0][-rounds:]), statistics.median(seconds[1][-rounds:])


def process(module: str, *arguments: object, home: Path) -> Finished:
    """Run a Python module to its end, as a user's shell would."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = os.environ | {"REPRO_HOME": str(home)}
    environment.pop("GOMP_SPINCOUNT", None)  # our tuning, which stock is not to inherit
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=errors, env=environment, cwd=home)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - started, status
        output.seek(0)
        errors.seek(0)
        if status:
            raise WorkError(f"{module} failed in the benchmark:\n{errors.read()[-2000:]}")
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        return Finished(seconds, usage.ru_maxrss * bytes_per_unit / 1e9, output.read())
