"""Rows from a model YAML get the captured step and exact resume, as built-in ones do."""

import pytest
import torch

from repro.detectors.base import autocast_loss
from repro.detectors.build import build_detector
from repro.devices.tuning import move_module
from repro.training import stepper as stepper_module
from repro.training.checkpoint import write_tensors
from repro.training.python_state import PythonStateError, python_state_unchanged
from tests.cuda.runs import assert_same_state, padded_targets
from tests.oracle import CPU, smoke_batch
from tests.support import design
from tests.training.test_loop import make_trainer
from tests.users_models import AWKWARD, users_model


def row(name, folder):
    return users_model(folder, **AWKWARD) if name == "users" else (f"config={name}.yaml",)


@pytest.mark.parametrize(
    "name", ["yolo11n", "yolo12n", "yolov10n", "yolo26n", "yolov8n-p6", "users"]
)
def test_replays_give_the_eager_steps_weights_across_epochs(
    name, card, gpu_trainer, tmp_path, monkeypatch
):
    monkeypatch.setattr(stepper_module, "_CHECKED_BATCHES", 1)
    imgsz = 96 if name.endswith("p6") else 64  # which is padded to 128
    changes = (*row(name, tmp_path), f"imgsz={imgsz}", "epochs=2", "loss=wiou-v3")
    eager, replayed = (gpu_trainer(*changes, images=4, step=step) for step in ("eager", "graph"))
    for trainer in (eager, replayed):
        trainer.stepper.capture(steps_left=0)
        card.launches.clear()
        while not trainer.finished:
            trainer.run_epoch()
    assert replayed.messages == ["Training on Simulated GPU (mixed precision, CUDA graph)."]
    assert card.launches["graph"] == 2
    assert replayed.history == eager.history
    assert all(epoch.losses["box"] > 0 for epoch in replayed.history)
    assert replayed.learner.scaler.get_scale() >= 4  # so at most one update was skipped
    assert_same_state(eager, replayed)
    if name == "yolo26n":
        assert replayed.learner.detector.branch_weights.tolist() == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize("name", ["yolo26n", "users"])
def test_the_step_traces_as_one_graph(name, smoke, tmp_path):
    detector = move_module(build_detector(design(*row(name, tmp_path)), 10), CPU)
    images, labels = smoke_batch(smoke, 64)
    torch.compiler.reset()
    traced = torch.compile(autocast_loss, backend="eager", fullgraph=True, dynamic=False)
    terms = []
    for loss in (autocast_loss, traced):
        torch.manual_seed(0)
        terms.append(loss(detector, images, padded_targets(detector, labels, images), False))
    torch.testing.assert_close(*terms, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["yolo26n", "users"])
def test_a_resumed_run_equals_an_uninterrupted_one_bit_for_bit(name, smoke, tmp_path):
    changes = (*row(name, tmp_path), "epochs=3", "loss=wiou-v3", "nominal_batch=8")
    uninterrupted, resumed = (make_trainer(smoke, *changes) for _ in range(2))
    uninterrupted.run_epoch()
    write_tensors(tmp_path / "state", *uninterrupted.snapshot())
    resumed.restore(tmp_path / "state")
    for trainer in (uninterrupted, resumed):
        while not trainer.finished:
            trainer.run_epoch()
    assert resumed.history == uninterrupted.history
    assert_same_state(uninterrupted, resumed)


def test_the_ema_follows_a_buffer_that_is_assigned_anew(smoke, tmp_path):
    built = "self.register_buffer('level', torch.zeros(()))"
    forward = "self.level = self.level + self.training; return x"
    trainer = make_trainer(smoke, *users_model(tmp_path, built, forward), "nominal_batch=4")
    trainer.run_epoch()
    assert trainer.learner.ema.network.model[3].level == pytest.approx(3, abs=0.01)


def test_assigning_a_parameters_data_keeps_a_step_out_of_the_graph():
    layer = torch.nn.Linear(2, 2)
    with pytest.raises(PythonStateError, match="weight"), python_state_unchanged(layer):
        layer.weight.data = layer.weight.data.clamp(0, 1)
