"""As much of the captured GPU step as a CPU can show."""

import pytest
import torch

from repro.training import capture
from repro.training.augment import Augmenter
from repro.training.box_losses import BOX_LOSSES
from repro.training.detectors import build_detector
from repro.training.draws import draw_epoch
from repro.training.learner import Learner
from repro.training.pixels import Pixels
from repro.training.schedule import Schedule
from tests.support import design
from tests.training.oracle import CPU, generated_batch

FULL = ("neck=bifpn", "node=c3ghost", "attention=se", "pooling=sppf-lska", "p2=head")


def learner(*changes, capturing=False):
    spec = design("batch=2", "nominal_batch=2", *changes)
    torch.manual_seed(0)
    built = Learner(build_detector(spec, 10, steps=30), Schedule(spec.settings, 10), CPU)
    built.loss.may_capture = capturing
    return built


@pytest.mark.parametrize("name", BOX_LOSSES)
def test_padding_changes_no_loss_gradient_or_state(name, smoke):
    batch, outcomes = generated_batch(smoke, 160), []
    for pad in (False, True):
        detector = learner(f"loss={name}").detector
        targets = detector.targets(batch.labels, batch.images)
        logits = detector.network.logits(batch.images)
        terms = detector.loss_of(logits, detector.padded(targets) if pad else targets, (160, 160))
        gradients = torch.autograd.grad(capture.total_of(terms), logits)
        outcomes.append((terms, gradients, getattr(detector.box_loss, "mean", None)))
    assert outcomes[0][0]["box"] > 0.01
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("changes", [(), FULL], ids=["baseline", "full-p2head"])
def test_real_epochs_need_at_most_two_shapes(changes, crowded):
    spec, images = design(*changes), torch.empty(16, 3, 640, 640, device="cpu")
    detector, augmenter = build_detector(spec, 10), Augmenter(Pixels(crowded(640), CPU))
    shapes = set()
    for epoch in range(0, 300, 29):
        draws = draw_epoch(spec.settings, 96, seed=0, epoch=epoch)
        for start in range(0, 96, 16):
            targets = detector.targets(augmenter.labels(draws[start : start + 16]), images)
            shapes.add(len(detector.padded(targets).cell))
    assert len(shapes) <= 2


def test_the_step_compiles_as_one_graph_for_any_labels_and_learns_the_same(smoke, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        capture,
        "compiled",
        lambda step: torch.compile(step, backend=backend, fullgraph=True, dynamic=False),
    )
    batch = generated_batch(smoke, 64)
    fewer = batch._replace(labels=type(batch.labels)(*(column[:3] for column in batch.labels)))
    plain, captured = (learner(*FULL, "loss=wiou-v3", capturing=on) for on in (False, True))
    for one in (plain, captured):
        one.step(batch)
        one.step(fewer)
    assert captured.loss.captured
    assert len(graphs) == 1
    torch.testing.assert_close(captured.tensors(), plain.tensors(), atol=1e-3, rtol=1e-3)


def broken(step):
    raise RuntimeError("no compiler")


def wrong(step):
    return lambda *inputs: {name: 1.1 * term for name, term in step(*inputs).items()}


@pytest.mark.parametrize(("compiler", "said"), [(broken, "no compiler"), (wrong, "differs")])
def test_a_captured_step_that_fails_or_differs_is_dropped_and_that_is_said(
    compiler, said, smoke, monkeypatch, capsys
):
    monkeypatch.setattr(capture, "compiled", compiler)
    plain, fallen_back = learner(), learner(capturing=True)
    for one in (plain, fallen_back):
        one.step(generated_batch(smoke, 64))
    assert fallen_back.loss.captured is None
    assert said in capsys.readouterr().err
    torch.testing.assert_close(fallen_back.tensors(), plain.tensors())
