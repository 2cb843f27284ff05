"""The benchmark: which parts there are, and running the chosen ones."""

from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import torch

from repro.bench import components, processes
from repro.bench.setting import NETWORKS, Setting
from repro.bench.timing import Timing
from repro.devices.describe import cpu_generation, hardware
from repro.errors import InputError, unknown
from repro.progress import counted, notice


class Part(NamedTuple):
    time: Callable[..., list[Timing]]
    by_network: bool = False


PARTS = {
    "start-up": Part(processes.start_up),
    "cache": Part(processes.cache),
    "augmentation": Part(components.augmentation),
    "assigner": Part(components.assigner, by_network=True),
    "step": Part(components.step, by_network=True),
    "scoring": Part(components.scoring),
    "training": Part(processes.training, by_network=True),
    "prediction": Part(processes.prediction),
    "table": Part(processes.table, by_network=True),
}


def run_suite(setting: Setting, parts: list[str] | None, networks: list[str]) -> list[Timing]:
    """By default every part but `table`, which is long."""
    parts = parts or [part for part in PARTS if part != "table"]
    for kind, asked, valid in (("part", parts, [*PARTS]), ("network", networks, [*NETWORKS])):
        if strays := [name for name in asked if name not in valid]:
            raise InputError(unknown(kind, strays[0], valid))
    timings = []
    for name in parts:
        for network in [[one] for one in networks] if PARTS[name].by_network else [[]]:
            notice(f"Timing {' of '.join([name, *network])}.")
            timings += PARTS[name].time(setting, *network)
    return timings


def describe(setting: Setting) -> str:
    data = setting.dataset.for_training()
    caveat = f", {data.caveat}" if data.caveat else ""
    how = f"--step {setting.step}" if setting.device.type == "cuda" else cpu_generation()
    return (
        f"{data.name} ({data.train_images:,} training and {data.val_images:,} validation images"
        f"{caveat}) at {setting.imgsz} pixels, on {hardware(setting.device)} ({how}) with "
        f"{counted(torch.get_num_threads(), 'thread')}; torch {version('torch')}, ultralytics "
        f"{version('ultralytics-opencv-headless')}."
    )
