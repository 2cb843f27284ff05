import pytest
import torch

from repro.devices import choose
from repro.devices.choose import CPU, pick_device
from repro.devices.tuning import configure_torch
from repro.errors import InputError
from repro.runner.execute import Worker, workers_for
from tests.cuda.card import CUDA


def raising(message):
    def init():
        raise RuntimeError(message)

    return init


OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update"
FAULTS = {
    "built without CUDA": {"torch.backends.cuda.is_built": lambda: False},
    "Update the driver": {"torch.cuda.init": raising(OLD_DRIVER)},
    "Install NVIDIA's driver": {"torch.cuda.init": raising("Found no NVIDIA driver. Please")},
    "CUDA_VISIBLE_DEVICES=''": {
        "torch.cuda.init": raising("No CUDA GPUs are available"),
        "os.environ": {"CUDA_VISIBLE_DEVICES": ""},
    },
    r"no kernels for the Simulated GPU (sm_61)": {
        "torch.cuda.get_device_capability": lambda index: (6, 1),
        "torch.cuda.get_arch_list": lambda: ["sm_75", "sm_90a", "compute_90"],
    },
}


@pytest.mark.parametrize("advice", FAULTS)
def test_a_gpu_that_cannot_be_used_is_reported_with_advice(advice, card, capsys):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        patch.setattr(choose.shutil, "which", lambda name: "/usr/bin/nvidia-smi")
        for target, value in FAULTS[advice].items():
            patch.setattr(target, value)
        assert [worker.device for worker in workers_for(["auto", "auto"], Worker(threads=1))] == [
            "cpu"
        ] * 2
        stderr = capsys.readouterr().err
        with pytest.raises(InputError, match="--device 0") as refusal:
            pick_device("0")
    assert stderr.count("Using the CPU, although this machine has an NVIDIA GPU") == 1
    assert advice in stderr
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("builds", "capability", "usable"),
    [
        (["sm_80", "sm_86", "sm_90"], 89, True),
        (["sm_80", "sm_90"], 120, False),
        (["sm_80", "compute_90"], 120, True),
        (["sm_75", "compute_75"], 70, False),
        (["gfx90a"], 90, True),
    ],
)
def test_which_builds_serve_which_gpus(builds, capability, usable, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    assert choose._has_kernels(capability) == usable


@pytest.mark.parametrize(("system", "machine"), [("darwin", "arm64"), ("linux", "x86_64")])
def test_without_an_nvidia_gpu_only_apple_silicon_gets_a_warning(
    system, machine, monkeypatch, capsys
):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(choose, "_has_nvidia_gpu", lambda: False)
    monkeypatch.setattr(choose, "sys", type("sys", (), {"platform": system}))
    monkeypatch.setattr(choose.platform, "machine", lambda: machine)
    assert pick_device("auto") == CPU
    stderr = capsys.readouterr().err
    if system == "darwin":
        assert "Apple's GPU" in stderr
    else:
        assert stderr == ""


def test_workers_know_how_many_share_their_gpu(card):
    assert [worker.sharing for worker in workers_for(["0", "auto", "cpu"], Worker(threads=1))] == [
        2,
        2,
        1,
    ]
    with pytest.raises(InputError, match="sees 1 GPU here"):
        pick_device("1")


def test_float32_is_not_tf32(card):
    assert torch.backends.cudnn.allow_tf32
    configure_torch(CUDA)
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
