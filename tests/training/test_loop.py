import numpy as np
import pytest
import torch

from repro.augment.batch import Batch, Labels
from repro.data.cache import scaled_images
from repro.detectors.build import build_detector
from repro.errors import WorkError
from repro.inference.letterbox import letterbox_sizes
from repro.inference.predictor import Predictor
from repro.results.history import Epoch, best_of
from repro.training.checkpoint import write_tensors
from repro.training.learner import Learner
from repro.training.schedule import Schedule
from repro.training.trainer import Trainer
from tests.oracle import CPU, smoke_batch
from tests.support import design, with_trained_statistics

VISDRONE = Schedule(design().settings, steps_per_epoch=405)


def make_trainer(smoke, *changes):
    spec = design("imgsz=64", "batch=4", *changes)
    splits = (smoke.split(name).sample(10) for name in ("train", "val"))
    return Trainer(spec, *(scaled_images(split, 64, smoke.cache_folder) for split in splits), CPU)


def test_warmup_starts_from_the_recipes_values_and_lasts_three_epochs():
    assert VISDRONE.at(0) == (0, 0.1, 0.8, 1)
    lr = 0.01 * (1 - 0.99 / 300)
    assert VISDRONE.at(405) == pytest.approx((lr / 3, 0.1 + (lr - 0.1) / 3, 0.8 + 0.137 / 3, 2))
    lr = 0.01 * (1 - 0.99 * 3 / 300)
    assert VISDRONE.at(1215) == pytest.approx((lr, lr, 0.937, 4))


@pytest.mark.parametrize(("changes", "steps"), [((), 100), (("warmup_epochs=0",), 0)])
def test_a_small_dataset_still_warms_up_for_100_steps(changes, steps):
    assert Schedule(design(*changes).settings, steps_per_epoch=6).warmup_steps == steps


def test_the_lr_falls_linearly_by_epoch_to_a_hundredth():
    assert VISDRONE.at(150 * 405).lr == VISDRONE.at(151 * 405 - 1).lr == pytest.approx(0.00505)
    assert VISDRONE.at(300 * 405).lr == pytest.approx(0.0001)


def test_the_stepped_lr_falls_tenfold_twice():
    schedule = Schedule(design("schedule=steps", "epochs=24").settings, 1000)
    lrs = [schedule.at(1000 * epoch).lr for epoch in (15, 16, 21, 22)]
    assert lrs == pytest.approx([0.01, 0.001, 0.001, 0.0001])


@pytest.mark.parametrize(("batch", "accumulate"), [(4, 16), (16, 4), (18, 4), (24, 3), (128, 1)])
def test_accumulation_and_decay_follow_the_nominal_batch(batch, accumulate):
    schedule = Schedule(design(f"batch={batch}").settings, 100)
    assert schedule.at(1000).accumulate == accumulate
    assert schedule.weight_decay == pytest.approx(0.0005 * batch * accumulate / 64)


def test_only_weights_decay_and_only_biases_warm_up_from_above():
    detector = build_detector(design("neck=bifpn", "attention=se"), 10)
    names = {parameter: name for name, parameter in detector.named_parameters()}
    groups = Learner(detector, VISDRONE, CPU).optimizer.param_groups
    suffixes = {parameter: ".".join(name.split(".")[-2:]) for parameter, name in names.items()}
    endings = [{suffixes[parameter] for parameter in group["params"]} for group in groups]
    assert [group["weight_decay"] for group in groups] == [0.0005, 0, 0]
    assert endings[1:] == [{"bn.weight"}, {"bn.bias", "2.bias"}]
    assert "fusion.weights" in endings[0]


def test_the_best_epoch_is_the_last_of_greatest_fitness_and_patience_counts_from_it(smoke):
    trainer = make_trainer(smoke, "patience=2")
    for number, (ap50, ap) in enumerate([(10, 20), (50, 10), (10, 20), (0, 21)], start=1):
        trainer.history.append(Epoch(epoch=number, ap50=ap50, ap=ap))
    assert (best_of(trainer.history).epoch, trainer.finished) == (3, False)
    trainer.history.append(Epoch(epoch=5, ap50=0, ap=0))
    assert trainer.finished


@pytest.mark.parametrize(
    "changes",
    [
        ("loss=wiou-v3", "nominal_batch=8", "warmup_epochs=0"),
        ("detector=faster-rcnn", "backbone=resnet18", "slim=true", "optimizer=adam", "lr0=0.001"),
    ],
    ids=["yolo", "two-stage"],
)
def test_two_and_two_epochs_equal_four_bit_for_bit(changes, smoke, tmp_path):
    uninterrupted, first = (
        make_trainer(smoke, "epochs=4", "close_mosaic=1", *changes) for _ in range(2)
    )
    for _ in range(4):
        uninterrupted.run_epoch()
    for _ in range(2):
        first.run_epoch()
    write_tensors(tmp_path / "state", *first.snapshot())
    second = make_trainer(smoke, "epochs=4", "close_mosaic=1", *changes)
    second.restore(tmp_path / "state")
    while not second.finished:
        second.run_epoch()
    assert second.history == uninterrupted.history
    torch.testing.assert_close(
        second.learner.tensors(), uninterrupted.learner.tensors(), atol=0, rtol=0
    )


def test_a_checkpoint_with_only_the_first_releases_notes_resumes(smoke, tmp_path):
    uninterrupted, resumed = make_trainer(smoke), make_trainer(smoke)
    uninterrupted.run_epoch()
    tensors, notes = uninterrupted.snapshot()
    released = ("steps", "updates", "steps_since_update", "scaler", "history", "seconds")
    environment = uninterrupted.environments[0].model_dump(exclude={"step"})
    old_notes = {key: notes[key] for key in released} | {"environments": [environment]}
    write_tensors(tmp_path / "state", tensors, old_notes)
    resumed.restore(tmp_path / "state")
    assert resumed.run_epoch() == uninterrupted.run_epoch()
    assert [environment.step for environment in resumed.environments] == [None, "eager"]


def test_a_snapshot_leaves_the_writers_thread_no_parallel_work(smoke):
    assert all(tensor.is_contiguous() for tensor in make_trainer(smoke).snapshot().tensors.values())


def test_a_nan_stops_the_run_and_names_the_first_bad_layer(smoke):
    trainer = make_trainer(smoke)
    trainer.learner.detector.network.pooling.cv1.bn.bias.data[0] = torch.nan
    with pytest.raises(WorkError, match=r"first layer .* is network.pooling.cv1.bn \(BatchNorm\)"):
        trainer.run_epoch()


def test_losses_are_float32_under_amp(smoke):
    detector, batch = build_detector(design("loss=wiou-v3"), 10), smoke_batch(smoke, 64)
    seen = []
    detector.box_loss.register_forward_hook(lambda _, inputs, loss: seen.extend([inputs[0], loss]))
    with torch.autocast("cpu", torch.bfloat16):
        assert detector.network.logits(batch.images).box_logits.dtype == torch.bfloat16
        terms = detector.loss(batch.images, detector.targets(batch.labels, batch.images))
    pairs, box_loss = seen
    tensors = (pairs.predicted, box_loss, *terms.values())
    assert {tensor.dtype for tensor in tensors} == {torch.float32}


@pytest.mark.parametrize(
    "name", ["yolov8", "faster-rcnn", "cascade-rcnn", "retinanet", "centernet"]
)
def test_every_detector_handles_images_with_no_objects_and_with_900(name):
    backbone = [] if name == "yolov8" else ["backbone=resnet18"]
    spec = design(f"detector={name}", "slim=true", *backbone)
    torch.manual_seed(0)
    learner = Learner(build_detector(spec, 3), Schedule(spec.settings, 10), CPU)
    top_left = np.random.default_rng(0).uniform(0, 115, (900, 2))
    boxes = np.hstack([top_left, top_left + 12]).astype(np.float32)
    crowd = Labels(np.ones(900, np.int64), np.arange(900) % 3, boxes)
    images = torch.rand(2, 3, 128, 128)
    for labels in (crowd, Labels(*(column[:0] for column in crowd))):
        assert all(term.isfinite() for term in learner.step(Batch(images, labels)).values())
    assert all(weight.isfinite().all() for weight in learner.detector.parameters())

    predictor = Predictor(learner.ema, 128, 500, 128**2, 1e-6)
    (detections,) = predictor.on_images([np.zeros((50, 80, 3), np.uint8)])
    assert 0 < len(detections) <= 500
    assert set(detections[:, 5]) <= {0, 1, 2}
    assert (detections[:, :2] + detections[:, 2:4] <= (80.001, 50.001)).all()


def test_predictions_do_not_depend_on_what_else_is_in_the_batch(smoke):
    detector = build_detector(design(), 10)
    with_trained_statistics(detector.network, smoke_batch(smoke, 96).images)
    rng = np.random.default_rng(0)
    images = [
        rng.integers(0, 256, (*shape, 3), np.uint8) for shape in [(90, 160), (160, 90), (90, 160)]
    ]
    predictor = Predictor(detector, 96, 20, batch_pixels=10 * 96**2)
    for together, image in zip(predictor.on_images(images), images, strict=True):
        assert len(together) == 20
        np.testing.assert_allclose(together, predictor.on_images([image])[0], atol=0.01)


def test_visdrones_validation_letterbox_matches_ultralytics():
    assert letterbox_sizes(np.array([[1360, 765], [500, 500]]), 640).tolist() == [
        [672, 384],
        [672, 672],
    ]
