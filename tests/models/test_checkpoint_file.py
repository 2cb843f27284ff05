import pickle
import sys
import zipfile
from argparse import Namespace
from pathlib import Path, PureWindowsPath
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from repro.errors import InputError
from repro.models import torch_file
from repro.models.checkpoint_file import read_checkpoint


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "last.pt"


def small():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).half()


@pytest.mark.parametrize("protocol", [2, 4])
def test_an_interrupted_run_gives_its_ema_whatever_lies_beside_it(path, protocol):
    ema = small().to(memory_format=torch.channels_last)
    ema.args = SimpleNamespace(imgsz=320, data=PureWindowsPath("a/b.yaml"))
    ema.register_buffer("cache", torch.ones(2), persistent=False)
    optimizer = {"param_groups": [{"lr": np.float64(0.01)}], "state": np.zeros(3)}
    beside = {"optimizer": optimizer, "tags": {1, 2}, "options": Namespace(a=b"\xff")}
    for model in (None, small()):
        torch.save({"model": model, "ema": ema, **beside}, path, pickle_protocol=protocol)
        checkpoint = read_checkpoint(path)
        torch.testing.assert_close(checkpoint.state_dict, ema.state_dict(), rtol=0, atol=0)
        assert checkpoint.train_args["imgsz"] == 320


def test_the_sets_that_dill_writes_are_read(path, monkeypatch):
    def _load_type(name):
        raise AssertionError("it must not be called")

    _load_type.__module__, _load_type.__qualname__ = "dill._dill", "_load_type"
    for name in ("dill", "dill._dill"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    sys.modules["dill._dill"]._load_type = _load_type

    class SetType(Call):
        def __call__(self): ...

    model = small()
    expected = model.state_dict()
    model.register_buffer("cache", torch.ones(2))
    model._non_persistent_buffers_set = Call(SetType(_load_type, "set"), ["cache"])
    torch.save({"model": model}, path)
    torch.testing.assert_close(read_checkpoint(path).state_dict, expected)


def test_nothing_in_a_file_runs(path, tmp_path):
    model, touched = small(), tmp_path / "touched"
    model.first = Call(Path.touch, touched)
    model.second = Call(exec, f"open({str(touched)!r}, 'w').close()")
    torch.save({"model": model}, path)
    assert read_checkpoint(path).state_dict.keys() == model.state_dict().keys()
    assert not touched.exists()
    pickle.loads(pickle.dumps(model.second))
    assert touched.exists()


@pytest.mark.parametrize("kind", ["module", "list", "doubling"])
def test_objects_without_end_are_refused(path, kind):
    model = small()
    model.notes = []
    if kind == "module":
        model[0]._modules["parent"] = model
    elif kind == "list":
        model.notes.append(model.notes)
    else:
        for _ in range(40):
            model.notes = [model.notes, model.notes]
    torch.save({"model": model}, path)
    with pytest.raises(InputError, match="contain themselves, or pass the limit"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    "opcodes",
    [
        b"})" + b"\x85" * 200_000 + b"Ns",  # a key of tuples within tuples
        b"})" + b"2\x86" * 60 + b"Ns",  # one that doubles sixty times
        b"".join(b"cm\nn%d\n" % number for number in range(5000)),
    ],
    ids=["deep", "doubling", "classes"],
)
def test_a_small_pickle_that_would_never_finish_is_refused(path, opcodes):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("last/data.pkl", opcodes + b".")
    with pytest.raises(InputError, match="which is the limit"):
        read_checkpoint(path)


def test_sizes_past_the_limits_are_refused(path, monkeypatch):
    torch.save({"weight": torch.zeros(1).expand(2**20, 2**20)}, path)
    with pytest.raises(InputError, match="over 4 GB of weights"):
        read_checkpoint(path)
    torch.save({"weight": torch.zeros(1000)}, path)
    monkeypatch.setattr(torch_file, "MAX_TENSOR_BYTES", 3999)
    with pytest.raises(InputError, match="GB of weights"):
        read_checkpoint(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("last/data.pkl", bytes(torch_file.MAX_PICKLE_BYTES + 1))
    with pytest.raises(InputError, match="MB of pickled objects"):
        read_checkpoint(path)


def test_a_damaged_file_is_refused_or_reads_the_same(path):
    torch.save({"model": small()}, path)
    content, expected = path.read_bytes(), read_checkpoint(path).state_dict
    for position in range(0, len(content), 37):
        path.write_bytes(content[:position])
        with pytest.raises(InputError, match=r"cut short|not a checkpoint"):
            read_checkpoint(path)
        flipped = bytes([content[position] ^ 0x55])
        path.write_bytes(content[:position] + flipped + content[position + 1 :])
        try:
            state_dict = read_checkpoint(path).state_dict
        except InputError:
            continue
        torch.testing.assert_close(state_dict, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b"<html>", "not a checkpoint"), (b"version https://git-lfs.github.com/spec/v1", "lfs pull")],
)
def test_a_failed_download_is_named(path, content, problem):
    path.write_bytes(content)
    with pytest.raises(InputError, match=problem):
        read_checkpoint(path)
