"""Faults injected into runs on the simulated GPU, and how its memory is budgeted."""

import numpy as np
import pytest
import torch

from repro.augment.batch import Labels
from repro.detectors.build import build_detector
from repro.errors import WorkError
from repro.inference.predictor import Predictor, batch_pixels
from repro.training import memory_plan
from repro.training.checkpoint import write_tensors
from tests.cuda.card import CUDA
from tests.cuda.graph import Graph
from tests.cuda.runs import assert_same_state
from tests.support import design

TWO_STAGE = ("detector=faster-rcnn", "backbone=resnet18", "slim=true")


def causes(trainer):
    return [(record.epoch, record.cause) for record in trainer.recoverer.records]


def overflow_switch(trainer):
    """A tensor which, set to 1, makes a layer's float16 output overflow, in a graph too."""
    switch = torch.zeros((), device=trainer.device)

    def hook(layer, inputs, output):
        if output.dtype != torch.half:
            return output
        return output * (1 + switch * 1e4) * (1 + switch * 1e4)

    convolutions = [m for m in trainer.learner.detector.modules() if type(m) is torch.nn.Conv2d]
    convolutions[5].register_forward_hook(hook)
    return switch


@pytest.mark.parametrize("changes", [(), TWO_STAGE], ids=["yolo", "two-stage"])
def test_an_overflow_redoes_its_epoch_in_float32_from_the_checkpoint(changes, card, gpu_trainer):
    run, expected = (gpu_trainer(*changes, images=12) for _ in range(2))
    switch = overflow_switch(run)
    run.run_epoch()
    run.run_epoch(after_step=lambda: switch.fill_(1))  # after the epoch has changed the weights
    switch.zero_()
    run.run_epoch()

    expected.stepper.choice = "eager"
    for amp in (True, False, True):
        expected.recoverer.begin_epoch = lambda amp=amp: setattr(expected.learner, "amp", amp)
        expected.run_epoch()
    assert causes(run) == [(2, "overflow")]
    assert [environment.precision for environment in run.environments] == ["mixed", "float32"]
    assert run.stepper.kind == ("eager" if changes else "graph")
    assert_same_state(run, expected)


def test_amp_stays_off_after_three_epochs_in_a_row_even_across_a_resume(
    card, gpu_trainer, tmp_path
):
    run = gpu_trainer(step="eager")
    overflow_switch(run).fill_(1)
    for _ in range(3):
        run.run_epoch()
    assert "the rest of the run is in float32" in " ".join(run.messages)
    write_tensors(tmp_path / "state", *run.snapshot())
    resumed = gpu_trainer()
    resumed.restore(tmp_path / "state")
    resumed.run_epoch()
    assert causes(resumed) == [(1, "overflow"), (2, "overflow"), (3, "overflow")]
    assert resumed.messages == ["Training on Simulated GPU (float32, CUDA graph)."]


def test_an_overflow_at_the_very_start_does_not_cost_the_run_its_graph(card, gpu_trainer):
    run = gpu_trainer()
    switch = overflow_switch(run).fill_(1)
    run.run_epoch()
    switch.zero_()
    run.run_epoch()
    assert (causes(run), run.stepper.kind) == ([(1, "overflow")], "graph")


def test_gradients_that_overflow_at_every_scale_count_as_an_overflow(card, gpu_trainer):
    run = gpu_trainer(step="eager")
    run.learner._scaler._init_scale = 2.0**-9
    weight = next(run.learner.detector.parameters())
    weight.register_hook(lambda gradient: gradient * torch.inf if run.learner.amp else gradient)
    run.run_epoch()
    assert causes(run) == [(1, "overflow")]


def test_a_loss_that_is_nan_in_float32_too_fails_after_three_tries_and_names_its_layer(
    card, gpu_trainer
):
    run = gpu_trainer()
    run.learner.detector.network.pooling.cv1.bn.bias.data[0] = torch.nan
    with pytest.raises(WorkError, match=r"first layer .* is network.pooling.cv1.bn"):
        run.run_epoch()
    assert causes(run) == [(1, "overflow"), (1, "divergence")]


def test_a_float32_redo_that_does_not_fit_keeps_its_activations_on_the_host(card, gpu_trainer):
    run, expected = (gpu_trainer("imgsz=256", step="eager") for _ in range(2))
    for trainer in (run, expected):
        overflow_switch(trainer).fill_(1)
    expected.run_epoch()
    run.train.resident = run.val.resident = None
    card.total = card.used + 1.1 * run.memory_need.per_image * 4
    run.run_epoch()
    assert causes(run) == [(1, "overflow"), (1, "memory")]
    assert_same_state(run, expected)


def test_a_replay_that_fails_in_mid_epoch_is_redone_eagerly(card, gpu_trainer, monkeypatch):
    def refuse(graph):
        raise RuntimeError("CUDA error: invalid argument")

    run, expected = (gpu_trainer(step=step) for step in ("graph", "eager"))
    run.run_epoch(after_step=lambda: monkeypatch.setattr(Graph, "replay", refuse))
    expected.run_epoch()
    assert causes(run) == [(1, "graph")]
    assert [environment.step for environment in run.environments] == ["eager"]
    assert_same_state(run, expected)


def test_out_of_memory_gives_up_the_images_then_the_graph_and_never_the_batch(card, gpu_trainer):
    # The short last batch is eager, so it needs memory beside the graph's.
    run, expected = (gpu_trainer("imgsz=160", images=7, step=step) for step in ("graph", "eager"))
    expected.run_epoch()
    run.stepper.capture(steps_left=0)
    card.taken_by_others = card.free - 0.3 * 4 * run.memory_need.per_image
    run.run_epoch()
    assert causes(run)[0] == (1, "memory")
    assert run.train.resident is None
    assert run.stepper.kind == "eager"
    assert_same_state(run, expected)

    card.taken_by_others += card.free - 1e6
    with pytest.raises(torch.OutOfMemoryError):
        run.run_epoch()


def limit_validation(monkeypatch, max_batch):
    """Run out of memory on a validation batch of more than `max_batch()` images."""
    real_detect = Predictor._detect

    def detect(predictor, canvases):
        if len(canvases) > max_batch():
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real_detect(predictor, canvases)

    monkeypatch.setattr(Predictor, "_detect", detect)


def test_validation_that_runs_out_of_memory_takes_fewer_images_and_finds_the_same(
    card, gpu_trainer, monkeypatch
):
    run = gpu_trainer(*TWO_STAGE)
    expected = run.predict(run.best_ema, 10)
    limit_validation(monkeypatch, lambda: 1)
    for _ in range(2):
        detections = run.predict(run.best_ema, 10)
    assert [record.cause for record in run.recoverer.records] == ["memory"]
    assert len(detections) == 40
    assert detections.boxes == pytest.approx(expected.boxes, abs=0.01)


def test_validation_takes_the_graphs_memory_if_one_image_does_not_fit(
    card, gpu_trainer, monkeypatch
):
    run = gpu_trainer()
    limit_validation(monkeypatch, lambda: 0 if run.stepper.graph else 4)
    run.run_epoch()
    assert (len(run.history), run.stepper.graph) == (1, None)


@pytest.mark.parametrize(
    ("card_gb", "others_gb", "workers", "resident", "step"),
    [
        (12, 0, 1, True, "graph"),  # a 3060, where 40% of what is free is too little
        (24, 0, 3, False, "graph"),  # where each worker would see 40% as enough
        (24, 16, 1, False, "graph"),
        (4, 0, 1, False, "eager"),
    ],
)
def test_images_are_resident_only_beside_all_that_training_needs(
    card_gb, others_gb, workers, resident, step, card, gpu_trainer, monkeypatch
):
    uploads = []
    # The sizes of the baseline on VisDrone.
    monkeypatch.setattr(memory_plan, "_bytes_per_image", lambda stepper: 1.9e9 / 4)
    monkeypatch.setattr(
        "repro.augment.pixels.Pixels.upload", lambda pixels: uploads.append(pixels.nbytes)
    )
    sizes = {8: 5.24e9, 4: 0.38e9}
    monkeypatch.setattr(
        "repro.augment.pixels.Pixels.nbytes",
        property(lambda pixels: sizes[len(pixels.images.split)]),
    )
    card.total, card.taken_by_others = card_gb * 1e9, others_gb * 1e9
    run = gpu_trainer(step="graph", workers_on_device=workers)
    assert (5.24e9 in uploads, 0.38e9 in uploads, run.stepper.choice) == (resident, True, step)


def test_a_finished_run_leaves_its_memory_to_the_next(card, gpu_trainer):
    first = gpu_trainer()
    alone = card.used
    first.run_epoch()
    first.cycle = first
    del first
    second = gpu_trainer()
    assert second.train.resident is not None
    assert card.used == alone


def test_validation_from_the_host_blocks_no_more_than_from_resident_images(card, gpu_trainer):
    run = gpu_trainer()
    counts = []
    for resident in (run.val.resident, None):
        run.val.resident = resident
        card.waits.clear()
        run.validate()
        counts.append(card.waits["blocking copy"])
    assert counts[0] == counts[1]


@pytest.mark.parametrize("name", ["faster-rcnn", "retinanet"])
def test_matching_anchors_to_900_boxes_takes_little_more_than_their_ious(name, card):
    spec = design(f"detector={name}", "backbone=resnet18", "slim=true")
    detector = build_detector(spec, 1).to(CUDA)
    images, peaks = torch.rand(1, 3, 416, 416).to(CUDA), []
    top_left = np.random.default_rng(0).uniform(0, 400, (900, 2)).astype(np.float32)
    for count in (1, 900):
        zeros, xyxy = np.zeros(count, np.int64), np.hstack([top_left, top_left + 12])[:count]
        card.peak = card.used
        detector.loss(images, detector.targets(Labels(zeros, zeros, xyxy), images))
        peaks.append(card.peak)
    anchors = (3 * 104**2 if name == "faster-rcnn" else 9 * 52**2) * 4 / 3
    assert peaks[1] - peaks[0] < 3 * (4 * 900 * anchors)  # unchunked, it is nine times


def test_the_validation_batch_follows_the_training_batch():
    for batch, images in {16: 50, 4: 25}.items():  # of VisDrone's, where 101 did not fit 12 GB
        settings = design(f"batch={batch}").settings
        assert batch_pixels(settings, CUDA) // (672 * 384) == images
