"""The captured step, on the simulated GPU, and as much of compiling as a CPU can show."""

from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from repro.augment.augmenter import Augmenter, augment_pixels
from repro.augment.draws import draw_epoch
from repro.augment.pixels import Pixels
from repro.detectors.base import autocast_loss, total_loss
from repro.detectors.box_losses import BoxPairs
from repro.detectors.build import build_detector
from repro.detectors.yolo import loss_piece
from repro.devices import cuda_graph
from repro.devices.cpu.norm import LeanConv
from repro.recipes.choices import BOX_LOSSES
from repro.training import stepper as stepper_module
from repro.training.loss_log import LossLog
from repro.training.step_graph import StepGraph, choose_capacity
from repro.training.stepper import should_compile
from tests.cuda.card import CUDA
from tests.cuda.runs import assert_same_state, attention, padded_targets, small_trainer
from tests.oracle import CPU, smoke_batch
from tests.support import YOLO_ROWS, design, write_examples

FULL = ("neck=bifpn", "node=c3ghost", "attention=se", "pooling=sppf-lska", "p2=head")


@pytest.mark.parametrize("name", BOX_LOSSES)
def test_padding_changes_no_loss_gradient_or_state(name, smoke):
    batch, results = smoke_batch(smoke, 160), []
    for pad in (False, True):
        torch.manual_seed(0)
        detector = build_detector(design(f"loss={name}"), 10, steps=30)
        if pad:
            targets = padded_targets(detector, batch.labels, batch.images, rows=2048)
        else:
            targets = detector.targets(batch.labels, batch.images)
        logits = detector.network.logits(batch.images)
        terms = detector.loss_from_logits(logits, targets, (160, 160))
        gradients = torch.autograd.grad(total_loss(terms), logits)
        results.append((terms, gradients, getattr(detector.box_loss, "mean", None)))
    assert results[0][0]["box"] > 0.01
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("changes", [(), FULL], ids=["baseline", "full-p2head"])
def test_real_batches_fit_the_capacity_and_their_padding_shares_no_anchor(changes, crowded):
    spec = design(*changes)
    detector, augmenter = build_detector(spec, 10), Augmenter(Pixels(crowded(640), CPU))
    capacity = choose_capacity(detector, augmenter, spec.settings)
    pairs = []
    for epoch in range(0, 290, 7):
        draws = draw_epoch(spec.settings, 96, seed=100, epoch=epoch)
        for start in range(0, 96, 16):
            labels = augmenter.labels(draws[start : start + 16])
            pairs.append(len(detector.host_targets(labels, 640, 640).anchor_index))
    assert np.mean(np.array(pairs) > capacity) < 0.01
    assert np.mean(pairs) > capacity / 3
    assert len(detector.padding(capacity, 16, 640, 640).anchor_index.unique()) == capacity


def test_the_step_traces_as_one_graph_for_any_labels_and_computes_the_same(smoke):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    traced = torch.compile(autocast_loss, backend=backend, fullgraph=True, dynamic=False)
    batch = smoke_batch(smoke, 64)
    fewer = batch._replace(labels=type(batch.labels)(*(column[:3] for column in batch.labels)))
    results = []
    for loss in (autocast_loss, traced):
        torch.manual_seed(0)
        detector = build_detector(design(*FULL, "loss=wiou-v3"), 10, steps=30)
        for images, labels in (batch, fewer):
            targets = padded_targets(detector, labels, images)
            total_loss(loss(detector, images, targets, False)).backward()
        gradients = [weight.grad for weight in detector.parameters()]
        results.append((detector.state_dict(), gradients))
    assert len(graphs) == 1
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
def test_twenty_replays_give_the_eager_steps_weights(resident, card, gpu_trainer):
    # Five full batches and a short one to an epoch. Over these 24 steps the lr, the momentum
    # and the accumulation all warm up, the loss scale is found, and the mosaic closes.
    changes = ("epochs=4", "close_mosaic=1", "nominal_batch=64", "loss=wiou-v3")
    eager, replayed = (gpu_trainer(*changes, images=22, step=step) for step in ("eager", "graph"))
    if not resident:
        replayed.train.resident = None
    for trainer in (eager, replayed):
        trainer.learner._scaler._init_scale = 2.0**13
        trainer.stepper.capture(steps_left=0)
        card.launches.clear()
        while not trainer.finished:
            trainer.run_epoch()
    assert card.launches["graph"] == 20
    assert 5 < replayed.learner.updates < 20
    assert replayed.learner.scaler.get_scale() == eager.learner.scaler.get_scale() < 2**13
    assert replayed.history == eager.history
    assert_same_state(eager, replayed)


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
def test_todays_settings_and_a_users_losses_replay_as_they_run_eagerly(
    resident, card, gpu_trainer, home
):
    write_examples("extending.md", home)
    changes = (
        *("epochs=2", "close_mosaic=1", "mixup=0.5", "flipud=0.5"),
        *("optimizer=adamw", "schedule=cosine", "lr0=0.001"),
        *("loss=nwd.py:nwd_loss", "loss.box.constant=4", "loss.overlap=nwd.py:nwd"),
        "loss.classification=varifocal.py:varifocal",
    )
    eager, replayed = (gpu_trainer(*changes, images=12, step=step) for step in ("eager", "graph"))
    if not resident:
        replayed.train.resident = None
    for trainer in (eager, replayed):
        trainer.stepper.capture(steps_left=0)
        card.launches.clear()
        while not trainer.finished:
            trainer.run_epoch()
    assert card.launches["graph"] == 6
    assert_same_state(eager, replayed)


def weights_of(trainer):
    return torch.cat(
        [weight.detach().flatten() for weight in trainer.learner.detector.parameters()]
    )


def test_twenty_replays_learn_what_unpadded_eager_steps_learn(card, smoke):
    # In float32 and at a low lr, since training is otherwise chaotic in one rounding.
    changes = ("amp=false", "lr0=0.00001", "warmup_bias_lr=0.00001", "nominal_batch=64")
    weight_changes = []
    for step in ("eager", "graph"):
        trainer = small_trainer(smoke, *changes, images=80, step=step)
        start = weights_of(trainer)
        assert trainer.run_epoch().losses["box"] > 1
        weight_changes.append(weights_of(trainer) - start)
    assert trainer.stepper.kind == "graph"
    assert (weight_changes[1] - weight_changes[0]).norm() < 0.01 * weight_changes[0].norm()


def test_a_batch_with_too_many_pairs_takes_the_eager_step(card, gpu_trainer):
    eager, replayed = (gpu_trainer(images=16, step=step) for step in ("eager", "graph"))
    replayed.stepper.capture(steps_left=0)
    draws = draw_epoch(replayed.settings, 16, seed=0, epoch=0)
    batch_labels = [replayed.stepper.augmenter.labels(draws[n : n + 4]) for n in range(0, 16, 4)]
    host_targets = replayed.learner.detector.host_targets
    pairs = sorted(len(host_targets(labels, 64, 64).anchor_index) for labels in batch_labels)
    replayed.stepper.graph.capacity = pairs[1]
    card.launches.clear()
    for trainer in (eager, replayed):
        trainer.run_epoch()
    assert card.launches["graph"] == 2
    assert_same_state(eager, replayed)


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
def test_a_step_launches_at_most_30_kernels_beside_the_graph_and_never_waits(
    resident, card, gpu_trainer
):
    trainer, log = gpu_trainer(), LossLog(CUDA)
    if not resident:
        trainer.train.resident = None
    trainer.stepper.capture(steps_left=0)
    for draws in trainer.stepper.example_draws[:2]:  # the first step also clears the gradients
        card.launches.clear()
        card.waits.clear()
        log.add(trainer.stepper.step(draws))
    assert trainer.learner.updates == 2
    assert card.launches["graph"] == 1
    assert card.launches.total() <= 30
    assert not card.waits


@pytest.mark.parametrize("row", YOLO_ROWS)
def test_every_built_in_network_can_be_captured(row, gpu_trainer, monkeypatch):
    monkeypatch.setattr(stepper_module, "_CHECKED_BATCHES", 1)
    keys = YOLO_ROWS[row].model_dump(exclude_none=True)
    changes = [f"{key}={value}" for key, value in keys.items()]
    trainer = gpu_trainer(*changes, "batch=2", "loss=inner-mpdiou")
    trainer.stepper.capture(steps_left=0)
    assert (trainer.stepper.kind, trainer.messages) == ("graph", [])


@pytest.mark.parametrize("name", BOX_LOSSES)
def test_every_built_in_loss_can_be_captured(name, card):
    loss = loss_piece(design(f"loss={name}").loss, "box", steps=30)
    loss = loss.to(CUDA) if isinstance(loss, torch.nn.Module) else loss
    target = torch.tensor([[0.0, 0, 8, 6]], device=CUDA)
    predicted = (target + 1).requires_grad_()
    pairs = BoxPairs(predicted, target, (64, 64), matched=target[:, 0] == 0)
    graph, (gradient,) = cuda_graph.capture(
        lambda: torch.autograd.grad(loss(pairs), predicted), CUDA
    )
    graph.replay()
    assert 0 < gradient.abs().sum() < torch.inf


def test_dropout_is_drawn_afresh_in_each_replay(card, gpu_trainer, tmp_path):
    block = attention(tmp_path, "return nn.functional.dropout(x, 0.3, self.training)")
    eager, replayed = (gpu_trainer(block, step=step) for step in ("eager", "graph"))
    for trainer in (eager, replayed):
        trainer.run_epoch()
    assert replayed.stepper.kind == "graph"
    assert_same_state(eager, replayed)


def test_a_block_may_cache_a_tensor_that_the_short_last_batch_replaces(gpu_trainer, tmp_path):
    cached = "getattr(self, 'ones', x[:0]).shape == x.shape"
    forward = f"self.ones = self.ones if {cached} else torch.ones_like(x); return x * self.ones"
    run = gpu_trainer(attention(tmp_path, forward), "amp=false", images=6)
    for _ in range(2):
        run.run_epoch()
    assert [environment.step for environment in run.environments] == ["graph"]


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("return x if x.mean() > 1e3 else x / 2", "synchronizing"),
        ("return x * torch.tensor([0.5], device=x.device)", "synchronizing"),
        ("torch.cuda.synchronize(); return x", "operation failed"),
        ("self.calls += 1; return x", "changes detector.network.attention.0.calls"),
        ("self.log.append(1); return x", "attention.0.log."),
        ("self.count(); return x", "attention.0.count.calls"),
        ("self.on_cpu.add_(1); return x", "attention.0.on_cpu"),
        ("type(self).seen = x.detach(); return x", "__class__.seen"),
        ("total += 1; return x", "forward.total"),
        ("notes['calls'] += 1; return x", "forward.notes.calls"),
        ("Tally.add(); return x", "Tally.calls"),
        ("generator.random(); return x", "forward.generator"),
        ("self.level = self.level * 0.9; return x * self.level", "attention.0.level"),
        ("random.random(); return x", "draws from Python's `random`"),
        ("numpy.random.rand(); return x", "draws from `numpy.random`"),
        ("return x * (1 + torch.rand(()))", "draws from torch's generator on the CPU"),
    ],
)
def test_a_block_that_cannot_be_captured_takes_the_eager_step(
    forward, cause, card, gpu_trainer, tmp_path
):
    trainer = gpu_trainer(attention(tmp_path, forward), images=4)
    before = trainer.snapshot().tensors
    trainer.stepper.capture(steps_left=0)
    assert (trainer.stepper.kind, trainer.stepper.choice) == ("eager", "eager")
    assert cause in trainer.messages[0]
    trainer._snapshot = None
    torch.testing.assert_close(trainer.snapshot().tensors, before, atol=0, rtol=0)
    assert (card.stream, card.sync_debug_mode, card.generator_stuck) == ("default", 0, False)


def failing_compiler(function, options=None):
    def call(*arguments):
        raise RuntimeError("no compiler")

    return call


def compiler_that_wraps_loss(change):
    """A fake compiler whose loss function is `change(loss, *arguments)`."""

    def compile_(function, options=None):
        return function if function is augment_pixels else partial(change, function)

    return compile_


def larger_loss(loss, *arguments):
    return {name: 1.05 * term for name, term in loss(*arguments).items()}


def lost_gradient(loss, *arguments):
    terms = loss(*arguments)
    return terms | {"class": terms["class"].detach()}


def frozen_statistics(loss, detector, *arguments):
    norm = detector.network.pooling.cv1.bn
    norm.momentum, momentum = 0.0, norm.momentum
    try:
        return loss(detector, *arguments)
    finally:
        norm.momentum = momentum


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [
        (failing_compiler, "no compiler"),
        (compiler_that_wraps_loss(larger_loss), "relative error against float32"),
        (compiler_that_wraps_loss(lost_gradient), "relative error against float32"),
        (compiler_that_wraps_loss(frozen_statistics), "relative error against float32"),
    ],
    ids=["fails", "loss", "gradient", "statistics"],
)
def test_a_compiled_step_that_fails_or_differs_is_dropped_for_the_graph(
    compiler, cause, card, gpu_trainer, monkeypatch
):
    monkeypatch.setattr(cuda_graph, "compiled", compiler)
    eager, fallen_back = (gpu_trainer(step=step) for step in ("eager", "compiled"))
    for trainer in (eager, fallen_back):
        trainer.run_epoch()
    assert cause in fallen_back.messages[1]
    assert [environment.step for environment in fallen_back.environments] == ["graph"]
    assert_same_state(eager, fallen_back)


def test_a_graph_that_misses_its_new_inputs_is_dropped(card, gpu_trainer, monkeypatch):
    monkeypatch.setattr(StepGraph, "load", lambda self, draws: True)
    stepper = gpu_trainer().stepper
    stepper.capture(steps_left=0)
    assert stepper.kind == "eager"


def rounded_once(loss, *arguments):
    """As fused kernels do: batch norm and SiLU in float32, with no float16 between them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LeanConv, "forward", lambda m, x: m.act(m.bn(m.conv(x).float())).half())
        return loss(*arguments)


def test_a_compiled_step_that_only_rounds_differently_is_kept(card, gpu_trainer, monkeypatch):
    monkeypatch.setattr(cuda_graph, "compiled", compiler_that_wraps_loss(rounded_once))
    trainer = gpu_trainer("imgsz=96", step="compiled")
    trainer.run_epoch()
    errors, eager_errors = trainer.stepper.comparison
    assert 0 < errors.gradient != eager_errors.gradient
    assert (
        trainer.messages[-1] == "Training on Simulated GPU (mixed precision, compiled CUDA graph)."
    )


@pytest.mark.parametrize(("steps_left", "kind"), [(192, "graph"), (300 * 405, "compiled")])
def test_only_a_long_run_is_compiled(steps_left, kind, card, gpu_trainer, monkeypatch):
    monkeypatch.setattr(stepper_module, "time_call", lambda work, device: 0.008)
    stepper = gpu_trainer(step="auto").stepper
    stepper.capture(steps_left)
    assert stepper.kind == kind


@pytest.mark.parametrize("step", ["graph", "compiled"])
def test_a_chosen_step_times_no_replay_and_chooses_its_capacity_once(
    step, card, gpu_trainer, monkeypatch
):
    timer, choose = Mock(), Mock(wraps=choose_capacity)
    monkeypatch.setattr(stepper_module, "time_call", timer)
    monkeypatch.setattr(stepper_module, "choose_capacity", choose)
    stepper = gpu_trainer(step=step).stepper
    stepper.capture(steps_left=1000)
    assert (stepper.kind, timer.call_count, choose.call_count) == (step, 0, 1)


def test_without_triton_nothing_is_compiled(card, monkeypatch):
    assert should_compile("auto", 1e6, CUDA)
    assert not should_compile("graph", 1e6, CUDA)
    monkeypatch.setattr(cuda_graph, "find_spec", lambda name: None)
    assert not should_compile("auto", 1e6, CUDA)


@pytest.mark.parametrize(
    ("system", "amp", "channels_last"),
    [("linux", "true", True), ("win32", "true", False), ("linux", "false", False)],
)
def test_channels_last_is_only_for_tensor_cores_and_not_on_windows(
    system, amp, channels_last, card, gpu_trainer, monkeypatch
):
    monkeypatch.setattr("repro.devices.tuning.sys", type("sys", (), {"platform": system}))
    stepper = gpu_trainer(f"amp={amp}").stepper
    stepper.capture(steps_left=0)
    images = stepper.augmenter.batch(stepper.example_draws[0]).images
    kernel = next(stepper.learner.detector.parameters())
    assert images.is_contiguous() == kernel.is_contiguous() != channels_last
    assert stepper.kind == "graph"
