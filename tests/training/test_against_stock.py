"""The network, the loss and whole optimizer steps, beside stock ultralytics."""

from copy import deepcopy

import pytest
import torch

from repro.bench.stock_side import as_stock_batch
from repro.data.export import export
from repro.detectors.build import build_detector
from repro.models.stock import ultralytics_attribute
from repro.models.stock_names import from_stock
from repro.models.yolo import YOLOv8
from repro.training.learner import Learner
from repro.training.schedule import Schedule
from tests.oracle import CPU, batches, copy_weights, stock_network
from tests.support import design

NETWORKS = {
    "yolov8n.yaml": (),
    "yolov8s.yaml": ("scale=s",),
    "yolov8m.yaml": ("scale=m",),
    "yolov8n-p2.yaml": ("p2=head",),
}


def relative_error(found, expected):
    """Over all the tensors together, as one long vector."""
    assert found.keys() == expected.keys()
    flat = [torch.cat([one[key].flatten() for key in found]).double() for one in (found, expected)]
    return float((flat[0] - flat[1]).norm() / flat[1].norm())


def as_stock_input(batch):
    return as_stock_batch(batch) | {"img": batch.images.contiguous()}


def with_lifelike_norms(stock, images):
    """Fresh running statistics let the signal die out, and any network would pass."""
    with torch.no_grad():
        for _ in range(3):
            for module in stock.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.momentum = 1.0
            stock.train()(images)
    return stock.eval()


@pytest.mark.parametrize("name", NETWORKS)
def test_same_weights_give_stocks_outputs(name):
    images = torch.rand(2, 3, 96, 160, generator=torch.Generator().manual_seed(0))
    stock = with_lifelike_norms(stock_network(name), images)
    ours = YOLOv8(design(*NETWORKS[name]).model, 10).eval()
    copy_weights(stock, ours)
    with torch.no_grad():
        expected = stock(images)[0]
        assert expected[:, 2:4].std(dim=0).mean() > 1
        torch.testing.assert_close(ours(images), expected)


def test_fresh_weights_are_drawn_as_stock_draws_them():
    stock = from_stock(stock_network().state_dict())
    torch.manual_seed(1)
    for key, ours in YOLOv8(design().model, 10).state_dict().items():
        torch.testing.assert_close(ours, stock[key], msg=key)


@pytest.mark.parametrize("name", ["yolov8n.yaml", "yolov8n-p2.yaml"])
def test_real_crowded_batches_give_stocks_loss_and_gradients(name, crowded):
    plan = design("assigner=widened", "batch=4", *NETWORKS[name])
    (batch,) = batches(crowded(640), plan.settings, 1)
    stock, ours = stock_network(name).train(), build_detector(plan, 10)
    for branch in stock.model[-1].cv2:  # small boxes, so that many anchors get real weight
        branch[-1].bias.data = -torch.arange(16.0).repeat(4)
    copy_weights(stock, ours.network)
    ours.to(memory_format=torch.channels_last)

    expected, _ = stock(as_stock_input(batch))
    expected.sum().backward()
    terms = ours.loss(batch.images, ours.targets(batch.labels, batch.images))
    found = torch.stack(list(terms.values())) * ours.loss_weight(4)
    found.sum().backward()

    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    gradients = [
        {key: weight.grad for key, weight in network.named_parameters() if weight.grad is not None}
        for network in (ours.network, stock)
    ]
    assert relative_error(gradients[0], from_stock(gradients[1])) < 1e-3


def test_predictions_are_stocks_after_its_nms(crowded):
    (batch,) = batches(crowded(320), design("batch=2", "imgsz=320").settings, 1)
    stock, ours = stock_network(), build_detector(design(), 10).eval()
    for branch in stock.model[-1].cv3:
        branch[-1].bias.data[:] = -6
    copy_weights(with_lifelike_norms(stock, batch.images), ours.network)
    with torch.no_grad():
        suppress = ultralytics_attribute("utils.nms.non_max_suppression")
        expected = suppress(stock(batch.images)[0], 0.001, 0.7, multi_label=True, max_time_img=99)
        found = ours.predict(batch.images, 300, 0.001)
    for own, theirs in zip(found, expected, strict=True):
        assert own.shape == theirs.shape == (300, 6)
        assert torch.cdist(own.double(), theirs.double()).amin(dim=1).max() < 0.01


def stock_training(network, data, fed, epochs_run, **arguments):
    """Stock's own trainer on given batches. Returns its weights and their average."""
    kept = {}

    class Loader(list):
        dataset, sampler, num_workers = [None] * 96, range(96), 0
        batch_size, drop_last = arguments["batch"], False

        def __iter__(self):
            return (dict(batch) for batch in super().__iter__())

    class EnoughError(Exception):
        pass

    class Trainer(ultralytics_attribute("models.yolo.detect.DetectionTrainer")):
        def get_dataloader(self, path, batch_size, rank, mode):
            real = super().get_dataloader(path, batch_size, rank, mode)
            Loader.dataset = Loader.dataset if mode == "val" else real.dataset
            return real if mode == "val" else Loader(map(as_stock_batch, fed))

        def save_metrics(self, metrics):
            if self.epoch + 1 == epochs_run:
                kept.update(weights=self.model.state_dict(), average=self.ema.ema.state_dict())
                kept["updates"] = self.ema.updates
                raise EnoughError

    settings = {"model": "yolov8n.yaml", "data": str(data), "project": str(data.parent / "runs")}
    settings |= {"optimizer": "SGD", "device": "cpu", "close_mosaic": 0, "deterministic": False}
    settings |= dict.fromkeys(("val", "save", "plots", "amp"), False)
    threads = torch.get_num_threads()
    trainer = Trainer(overrides=settings | arguments)
    torch.set_num_threads(threads)
    trainer.model = deepcopy(network)
    with pytest.raises(EnoughError):
        trainer.train()
    return kept


@pytest.mark.parametrize(
    ("warmup_epochs", "nominal_batch", "epochs_run"),
    [(10, 4, 2), (0, 8, 4)],
    ids=["warming up", "accumulating"],
)
def test_twenty_optimizer_steps_give_stocks_weights_and_average(
    warmup_epochs, nominal_batch, epochs_run, crowded, visdrone, tmp_path
):
    # Ten epochs of ten batches make both recipes warm up for 100 steps. The rate is low because
    # at 0.01 training is chaotic: stock parts from itself if its weights move by one rounding.
    # The decay is high so that it shows.
    plan = design(
        *("assigner=widened", "imgsz=256", "batch=4", "epochs=12", "lr0=0.00001"),
        "weight_decay=0.05",
        *(f"warmup_epochs={warmup_epochs}", f"nominal_batch={nominal_batch}"),
    )
    fed, stock = batches(crowded(256), plan.settings, 10), stock_network()
    for branch in stock.model[-1].cv2:
        branch[-1].bias.data = -torch.arange(16.0).repeat(4)
    start = from_stock(deepcopy(stock.state_dict()))
    export(visdrone, "yolo", tmp_path / "data")
    expected = stock_training(
        stock,
        tmp_path / "data" / "data.yaml",
        fed,
        epochs_run,
        batch=4,
        imgsz=256,
        nbs=nominal_batch,
        epochs=12,
        warmup_epochs=warmup_epochs,
        lr0=0.00001,
        weight_decay=0.05,
    )

    detector = build_detector(plan, 10)
    detector.network.load_state_dict(start)
    learner = Learner(detector, Schedule(plan.settings, len(fed)), CPU)
    for batch in fed * epochs_run:
        learner.step(batch)

    assert learner.updates == expected["updates"] == 20
    names = [name for name, _ in detector.network.named_parameters()]
    for ours, theirs in ((learner.detector, "weights"), (learner.ema, "average")):
        states = ours.network.state_dict(), from_stock(expected[theirs])
        # What was learnt, and not the weights themselves, most of which is the common start.
        learnt = [{name: state[name] - start[name] for name in names} for state in states]
        assert relative_error(*learnt) < 0.02
        assert relative_error(*states) < 1e-4
