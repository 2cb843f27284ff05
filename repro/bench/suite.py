"""Running the chosen parts of the benchmark."""

from importlib.metadata import version
from pkgutil import resolve_name

import torch

from repro.bench.choices import PARTS
from repro.bench.config import BenchConfig
from repro.bench.timing import Timing
from repro.devices.describe import cpu_generation, hardware
from repro.errors import InputError, unknown
from repro.progress import counted, notice


def run_suite(config: BenchConfig, parts: list[str] | None, networks: list[str]) -> list[Timing]:
    parts = parts or [name for name, part in PARTS.items() if part.by_default]
    for name in parts:
        if name not in PARTS:
            raise InputError(unknown("part", name, PARTS))
    for network in networks:
        config.spec(network)  # so that a wrong name is refused before anything is timed
    timings: list[Timing] = []
    for name in parts:
        time_part = resolve_name(PARTS[name].function)
        if PARTS[name].per_network:
            for network in networks:
                notice(f"Timing {name} of {network}.")
                timings += time_part(config, network)
        else:
            notice(f"Timing {name}.")
            timings += time_part(config)
    return timings


def describe(config: BenchConfig) -> str:
    data = config.dataset.for_training()
    caveat = f", {data.caveat}" if data.caveat else ""
    detail = f"--step {config.step}" if config.device.type == "cuda" else cpu_generation()
    return (
        f"{data.name} ({data.train_images:,} training and {data.val_images:,} validation images"
        f"{caveat}) at {config.imgsz} pixels, on {hardware(config.device)} ({detail}) with "
        f"{counted(torch.get_num_threads(), 'thread')}; torch {version('torch')}, ultralytics "
        f"{version('ultralytics-opencv-headless')}."
    )
