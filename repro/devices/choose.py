"""From `--device` to a device that works, or to the reason why a GPU does not."""

import os
import platform
import re
import shutil
import sys
from pathlib import Path

import torch

from repro.errors import InputError
from repro.progress import counted, notice

CPU = torch.device("cpu")

_REINSTALL = "Reinstall torch and torchvision as https://pytorch.org/get-started/locally says"
_NVIDIA_PCI_VENDOR = "0x10de"


def pick_device(name: str) -> torch.device:
    """`auto`, `cpu`, or the number of a GPU."""
    if name == "cpu":
        return CPU
    index = 0 if name == "auto" else int(name)
    problem = _gpu_problem(index)
    if problem is None:
        return torch.device("cuda", index)
    if name != "auto":
        raise InputError(f"--device {name}: {problem} Or pass --device cpu.")
    if _has_nvidia_gpu():
        notice(f"Using the CPU, although this machine has an NVIDIA GPU: {problem}", "yellow")
    elif sys.platform == "darwin" and platform.machine() == "arm64":
        notice(
            "Using the CPU: repro does not run on Apple's GPU (MPS). That will do for --smoke and "
            "for reports. Train a real table on an NVIDIA GPU, then copy results/runs here.",
            "yellow",
        )
    return CPU


def device_name(device: torch.device) -> str:
    """The device as `--device` takes it."""
    return "cpu" if device.type == "cpu" else str(device.index)


def has_fatal_cuda_error(device: torch.device) -> bool:
    """After a fatal CUDA error, such as an illegal access, every call in the process fails."""
    try:
        torch.get_device_module(device).synchronize(device)
    except RuntimeError:
        return True
    return False


def _gpu_problem(index: int) -> str | None:
    """Why this GPU cannot be used and how to fix that, or None if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA. {_REINSTALL}, with CUDA."
    try:
        torch.cuda.init()  # `device_count()` alone asks only NVML, and misses a broken CUDA
    except RuntimeError as error:
        if "too old" in str(error):
            return (
                f"the NVIDIA driver is too old for this torch, which needs CUDA "
                f"{torch.version.cuda}. Update the driver. Or: {_REINSTALL}, for a CUDA version "
                "no newer than `nvidia-smi` shows."
            )
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            return f"CUDA finds no GPU with CUDA_VISIBLE_DEVICES='{visible}'. Correct or unset it."
        cause = re.split(r"\.\s|\n", str(error))[0]
        return (
            f"CUDA did not start ({cause}). Install NVIDIA's driver, so that `nvidia-smi` lists "
            "the GPU. Docker needs --gpus all."
        )
    count = torch.cuda.device_count()
    if index >= count:
        return f"torch sees {counted(count, 'GPU')} here, numbered from 0."
    major, minor = torch.cuda.get_device_capability(index)
    if not _has_kernels(10 * major + minor):
        return (
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} "
            f"(sm_{major}{minor}). {_REINSTALL}, for a CUDA version that supports it."
        )
    return None


def _has_kernels(capability: int) -> bool:
    """Binaries (sm) serve later GPUs of their major version, and PTX (compute) all later ones."""
    builds = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # ROCm names its architectures differently
        return True
    for kind, built_for in builds:
        same_major = int(built_for) // 10 == capability // 10
        if int(built_for) <= capability and (kind == "compute" or same_major):
            return True
    return False


def _has_nvidia_gpu() -> bool:
    """The PCI bus shows a GPU that has no driver, and `nvidia-smi` one on Windows or WSL."""
    if shutil.which("nvidia-smi"):
        return True
    vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
    return any(vendor.read_text().strip() == _NVIDIA_PCI_VENDOR for vendor in vendors)
