import numpy as np
import pytest
import torch
from torch import nn

from repro.detectors.build import build_detector
from repro.devices.cpu.conv_silu import fuse_conv_silu
from repro.inference.predictor import Predictor
from repro.inference.reparameterize import reparameterized
from repro.inference.streams import TwoStreams
from repro.models.stock import Conv
from tests.support import design, with_trained_statistics


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("change", ["node=c3ghost", "config=yolo11n.yaml"])
def test_two_streams_find_the_boxes_that_one_does_in_the_same_images(change, count, two_threads):
    torch.manual_seed(0)
    detector = build_detector(design(change), 3)
    with_trained_statistics(detector.network, torch.rand(4, 3, 96, 96))
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (60 + 20 * n, 90, 3), np.uint8) for n in range(count)]
    one, two = (Predictor(detector.eval(), 96, 5, 10**6, min_score=1e-6) for _ in range(2))
    for actual, expected in zip(TwoStreams(two)(images), one.on_images(images), strict=True):
        assert len(expected) == 5
        np.testing.assert_allclose(actual, expected, atol=0.01)
    assert torch.get_num_threads() == 2


@torch.inference_mode()
def test_only_a_plain_convolution_and_silu_become_one_kernel():
    torch.manual_seed(0)
    blocks = [
        Conv(8, 8, 3, 2, g=4, d=2),
        Conv(8, 8, act=nn.ReLU()),
        Conv(8, 8, 3),
        Conv(8, 8, act=nn.SiLU()),
    ]
    blocks[2].conv.padding_mode = "reflect"
    network = reparameterized(nn.Sequential(*blocks))
    network[3].act.register_forward_hook(lambda module, inputs, output: output + 1)
    x = torch.randn(2, 8, 20, 20)
    expected = network(x)
    fuse_conv_silu(network)
    assert ["forward" in vars(block) for block in network] == [True, False, False, False]
    torch.testing.assert_close(network(x), expected)
