"""Describing the hardware and software, for a run's record and for bug reports."""

import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

import repro
from repro.devices.choose import CPU
from repro.devices.cuda_graph import can_compile
from repro.files import digest
from repro.progress import counted
from repro.results.records import Environment, StepKind

_LIBRARIES = ("torch", "torchvision", "ultralytics-opencv-headless", "timm", "numpy")


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return _cpu_info("model name") or platform.processor() or platform.machine()


def timing_hardware(device: torch.device) -> str:
    """With all else that a time on a CPU depends on."""
    if device.type == "cuda":
        return hardware(device)
    return f"{hardware(CPU)} ({cpu_generation()}), {counted(torch.get_num_threads(), 'thread')}"


def cpu_generation() -> str:
    """As in "family 25, model 1, AVX2". A virtual machine's CPU often has no telling name."""
    parts = []
    for label, key in (("family", "cpu family"), ("model", "model")):
        if value := _cpu_info(key):
            parts.append(f"{label} {value}")
    return ", ".join([*parts, torch.backends.cpu.get_cpu_capability()])


def environment(device: torch.device, amp: bool, step: StepKind) -> Environment:
    return Environment(
        code=_code_version(),
        libraries=_library_versions(),
        hardware=hardware(device),
        device=device.type,
        threads=torch.get_num_threads(),
        precision="mixed" if amp else "float32",
        step=step,
    )


def machine_report(device: torch.device) -> dict[str, str]:
    """What a bug report needs. It names no user, host or path."""
    versions = ", ".join(f"{name} {number}" for name, number in _library_versions().items())
    report = {
        "repro": _code_version(),
        "System": f"{platform.system()} {platform.machine()}, {versions}",
        "CPU": timing_hardware(CPU),
    }
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        free, total = torch.cuda.mem_get_info(device)
        report["GPU"] = (
            f"{hardware(device)} (sm_{major}{minor}), {free / 1e9:.1f} of {total / 1e9:.1f} GB "
            f"free, CUDA {torch.version.cuda}, {'with' if can_compile(device) else 'no'} Triton"
        )
    return report


@cache
def _cpu_info(key: str) -> str | None:
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return None
    line = re.search(rf"^{key}\s*: (.+)", cpuinfo.read_text(), re.M)
    return line[1] if line else None


@cache
def _library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


@cache
def _code_version() -> str:
    """A digest tells edited code from released code, with or without a git checkout."""
    files = sorted(Path(repro.__file__).parent.rglob("*.py"))
    return f"{version('uav-repro')}+{digest([file.read_text('utf-8') for file in files])}"
