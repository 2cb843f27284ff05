"""The commands, on the simulated GPU."""

import json
import re
import threading
from contextlib import contextmanager
from functools import partial

import pytest
import torch

from repro.bench import components, selftest
from repro.devices.timing import time_call
from repro.inference.predictor import Predictor
from repro.results.store import Store
from repro.runner import estimate, train_run
from repro.training.checkpoint import read_tensors
from repro.training.step_graph import StepGraph
from repro.training.stepper import Stepper
from repro.training.trainer import Trainer
from tests.runner.processes import finish, outcomes, start
from tests.support import write_visdrone

TINY = (
    "--smoke",
    "--dataset",
    "tiny",
    "--set",
    "imgsz=64",
    "--set",
    "batch=4",
    "--set",
    "epochs=2",
)
BASELINE = ("run", "table6", "--rows", "baseline", *TINY)


@pytest.fixture
def gpu(card, repro, home):
    """The `repro` fixture on the simulated GPU, with a dataset of four images."""
    repro("data", "add", "tiny", "--from", write_visdrone(home / "source", images=4))
    return repro


@contextmanager
def fault(owner, name, when, error):
    """Make the method `owner.name` raise `error` whenever `when(self)` is true."""
    original = getattr(owner, name)

    def method(self, *arguments, **options):
        if when(self):
            raise error
        return original(self, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, method)
        yield


@pytest.mark.parametrize("row", ["full", "faster-rcnn", "cascade-rcnn", "retinanet", "centernet"])
def test_every_detector_trains_validates_resumes_predicts_and_exports(row, gpu, home):
    command = (
        "run",
        "detectors",
        "--rows",
        row,
        *TINY,
        "--set",
        "warmup_epochs=0",
        "--set",
        "epochs=8",
    )
    gpu(*command)
    uninterrupted = outcomes(home)
    gpu("remove", row)
    with fault(Trainer, "run_epoch", lambda trainer: len(trainer.history) == 7, KeyboardInterrupt):
        gpu(*command, status=130)
    stderr = gpu(*command).err
    assert "after epoch 7" in stderr
    assert outcomes(home) == uninterrupted

    (folder,) = Store(home)
    step = "graph" if row == "full" else "eager"
    (environment,) = folder.result.environments
    assert (environment.device, environment.precision, environment.step) == ("cuda", "mixed", step)
    announced = f"{row}, seed 0: Training on Simulated GPU (mixed precision, "
    assert announced in stderr
    assert announced in folder.log_file.read_text()
    assert folder.result.peak_gpu_gb > 0

    images = home / "source" / "VisDrone2019-DET-val" / "images"
    assert "in 4 images" in gpu("predict", row, images, "--min-score", 0.001).out
    gpu("export", row, "--format", "coco", "--split", "train", "--out", "train.json")
    assert isinstance(json.loads((home / "train.json").read_text()), list)
    if row == "full":
        # In another process, since torch's exporter would ask the real driver about this GPU.
        finish(start(home, "export", row, "--format", "onnx", "--out", home / "model.onnx"))


def test_latency_is_timed_on_the_gpu_after_counting_on_the_cpu(gpu, home, monkeypatch):
    monkeypatch.setattr("repro.inference.latency._TURNS", {"cuda": 2})  # it is slow to simulate
    rows = "{yolo: {}, vit: {model: {backbone: efficientvit}}, rcnn: {model: {detector: faster-rcnn, backbone: resnet18, slim: true}}}"  # noqa: E501
    (home / "few.yaml").write_text(f"settings: {{imgsz: 64}}\nrows: {rows}")
    entries = json.loads(gpu("audit", "few.yaml", "--latency", "--json").out)
    assert [entry["hardware"] for entry in entries] == ["Simulated GPU"] * 3
    assert all(entry["latency_ms"] > 0 for entry in entries)


def test_a_dry_run_times_the_graph_and_counts_fusing_once_an_epoch(gpu, card, monkeypatch):
    def fake_seconds(work, device):
        work()
        if getattr(work, "func", None) is Predictor:
            return 1.0
        return {"train_steps": 4 * 0.5, "validate": 1.0 + 4 * 0.25}[work.__name__]

    monkeypatch.setattr(estimate, "time_call", fake_seconds)
    shown = gpu(*BASELINE, "--set", "epochs=40", "--dry-run").out
    assert card.launches["graph"] > 8
    assert "about 100 s" in shown  # 40 × (0.5 + 1 + 4 × 0.25)
    assert re.search(r"baseline needs about 1\.\d GB of GPU memory .* No row needs more", shown)
    assert "compiled" not in shown
    assert "1 run will be compiled" in gpu(*BASELINE, "--set", "epochs=999", "--dry-run").out


def test_a_dry_run_names_a_batch_that_fits_when_the_recipes_does_not(gpu, card):
    card.total = 1.65e9
    command = (*BASELINE, "--set", "imgsz=640", "--dry-run")
    assert "It fits with --set batch=2" in gpu(*command).out
    assert "No row needs more" in gpu(*command, "--set", "batch=2").out


def test_an_overflow_is_in_the_record_and_in_the_report(gpu, home, monkeypatch):
    original = Stepper.step

    def step(stepper, draws):
        overflows = stepper.learner.steps == 1 and stepper.learner.amp
        terms = original(stepper, draws)
        return {name: term * torch.inf for name, term in terms.items()} if overflows else terms

    monkeypatch.setattr(Stepper, "step", step)
    output = gpu(*BASELINE)
    (folder,) = Store(home)
    (recovery,) = folder.result.recoveries
    assert (recovery.epoch, recovery.cause) == (2, "overflow")
    assert "Epoch 2: AMP overflowed" in output.err
    assert "Redone in float32 after an overflow: 1 epoch." in output.out


def test_an_epoch_whose_validation_never_fits_is_not_trained_again(gpu, home, card):
    gpu(*BASELINE)
    uninterrupted = outcomes(home)
    gpu("remove", "baseline")
    out_of_memory = torch.OutOfMemoryError("CUDA out of memory.")
    with fault(Predictor, "_detect", lambda predictor: True, out_of_memory):
        assert "out of GPU memory. Add --dry-run" in gpu(*BASELINE, status=1).err
    (folder,) = Store(home)
    assert read_tensors(folder.resume_files[0]).notes["steps"] == 1
    with fault(Trainer, "_train", lambda trainer: not trainer.history, AssertionError):
        gpu(*BASELINE)
    assert outcomes(home) == uninterrupted


def test_a_fatal_cuda_error_ends_the_worker_and_leaves_the_other_runs_pending(gpu, home, card):
    def lose_the_card(graph):
        card.lost = True

    command = ("run", "table6", "--rows", "baseline,bifpn,pan-c3", *TINY)
    with fault(StepGraph, "replay", lose_the_card, None):
        stderr = gpu(*command, status=1).err
    assert "GPU 0 had a fatal error" in stderr
    assert "Falling back" not in stderr
    assert sorted(folder.state() for folder in Store(home)) == ["failed", "pending", "pending"]


def test_the_next_epoch_trains_while_a_checkpoint_is_written(gpu, home, monkeypatch):
    gpu(*BASELINE)
    uninterrupted = outcomes(home)
    gpu("remove", "baseline")
    second_epoch_trained, write = threading.Event(), train_run.write_tensors

    def slow_write(*arguments, **options):
        assert second_epoch_trained.wait(timeout=120)
        write(*arguments, **options)

    def stop_after_training(trainer):
        if trainer.history:
            second_epoch_trained.set()
        return bool(trainer.history)

    monkeypatch.setattr(train_run, "write_tensors", slow_write)
    with fault(Trainer, "validate", stop_after_training, KeyboardInterrupt):
        gpu(*BASELINE, status=130)
    assert "after epoch 1" in gpu(*BASELINE).err
    assert outcomes(home) == uninterrupted


@pytest.fixture
def one_process(monkeypatch):
    """Time both sides in this process, the only one that has the simulated GPU."""

    @contextmanager
    def subprocess_timer(setup, device, tuned):
        yield partial(time_call, setup(), device)

    monkeypatch.setattr(components, "subprocess_timer", subprocess_timer)


def test_the_selftest_passes_on_a_working_gpu(gpu, home, one_process):
    report = json.loads(gpu("selftest", "--imgsz", 64, "--json").out)
    assert report["machine"]["GPU"].startswith("Simulated GPU (sm_86)")
    assert [(check["check"], check["passed"]) for check in report["checks"]] == [
        (name, True) for name in ("fast step", "agrees with the CPU", "trains and resumes", "speed")
    ]
    assert "(mixed precision, CUDA graph)" in report["checks"][2]["detail"]


def test_the_selftest_fails_on_a_gpu_that_computes_wrongly(gpu, card, monkeypatch):
    original = card.execute

    def execute(op, args, kwargs):
        out = original(op, args, kwargs)
        return out * 1.5 if op is torch.ops.aten.silu_backward.default else out

    monkeypatch.setattr(card, "execute", execute)
    monkeypatch.setattr(selftest.SelfTest, "trains_and_resumes", lambda self: "left out")
    monkeypatch.setattr(selftest.SelfTest, "speed", lambda self, kind: "left out")
    assert "FAILED agrees with the CPU" in gpu("selftest", "--imgsz", 64, status=1).out
