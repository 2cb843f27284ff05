"""Ultralytics' own network, and augmented batches to feed to it and to ours."""

import torch

from repro.augment.augmenter import Augmenter
from repro.augment.draws import draw_epoch
from repro.augment.pixels import Pixels
from repro.bench.stock_side import as_stock_batch
from repro.data.cache import scaled_images
from repro.models.stock import ultralytics_attribute
from repro.models.stock_names import from_ultralytics
from tests.support import design

CPU = torch.device("cpu")


def ultralytics_network(name="yolov8n.yaml", classes=10):
    torch.manual_seed(1)
    ultralytics_attribute("nn.modules.Detect").legacy = False  # which the last build left changed
    network = ultralytics_attribute("nn.tasks.DetectionModel")(name, nc=classes, verbose=False)
    network.args = ultralytics_attribute("cfg.get_cfg")()
    return network


def copy_weights(reference, ours):
    ours.load_state_dict(from_ultralytics(reference.state_dict()))


def batches(images, settings, count, seed=0):
    augmenter = Augmenter(Pixels(images, CPU))
    draws = draw_epoch(settings, len(images.split), seed, epoch=0)
    starts = range(0, count * settings.batch, settings.batch)
    return [augmenter.batch(draws[start : start + settings.batch]) for start in starts]


def smoke_batch(smoke, imgsz, batch=2):
    images = scaled_images(smoke.split("train"), imgsz, smoke.cache_folder)
    return batches(images, design(f"imgsz={imgsz}", f"batch={batch}").settings, 1)[0]


def relative_error(actual, expected):
    """The L2 error of a dict of tensors, taken as one long vector."""
    assert actual.keys() == expected.keys()
    actual_vector = torch.cat([actual[key].flatten() for key in actual]).double()
    expected_vector = torch.cat([expected[key].flatten() for key in actual]).double()
    return float((actual_vector - expected_vector).norm() / expected_vector.norm())


def gradients(network):
    parameters = network.named_parameters()
    return {name: weight.grad for name, weight in parameters if weight.grad is not None}


def as_ultralytics_input(batch):
    return as_stock_batch(batch) | {"img": batch.images.contiguous()}


def with_calibrated_norms(reference, images):
    """Fresh running statistics let the signal die out, and any network would pass."""
    with torch.no_grad():
        for _ in range(3):
            for module in reference.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.momentum = 1.0
            reference.train()(images)
    return reference.eval()
