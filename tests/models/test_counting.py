import pytest
import thop
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.ops import DeformConv2d

from repro.detectors.build import build_detector
from repro.devices.cpu.norm import LeanConv, use_cpu_norms
from repro.inference.reparameterize import reparameterized
from repro.models.counting import count_flops
from repro.models.stock import Conv, ultralytics_attribute
from tests.support import design

SIZE = 8
PIXELS = SIZE * SIZE
CONV_MACS = PIXELS * 5 * 3 * 3 * 3  # of a 3×3 convolution from 3 channels to 5


def macs(network, imgsz=SIZE):
    return tuple(round(gflops * 1e9 / 2) for gflops in count_flops(network, imgsz))


def thop_macs(network, imgsz=SIZE):
    return thop.profile(network, (torch.zeros(1, 3, imgsz, imgsz),), verbose=False)[0]


class Block(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer
        self.weight = nn.Parameter(torch.ones(5, 3, 3, 3))

    def forward(self, x):
        return self.function(self, x)


class CentralDifference(nn.Conv2d):
    def forward(self, x):
        return super().forward(x) - F.conv2d(x, self.weight.sum((2, 3), keepdim=True))


class TwoOutputs(nn.Conv2d):
    def forward(self, x):
        return super().forward(x), x


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def attention(_, x):
    return F.scaled_dot_product_attention(*[tokens(x)[None].contiguous()] * 3)


def deformable(block, x):
    return block.layer(x, torch.zeros(1, 18, SIZE, SIZE))


@pytest.mark.parametrize(
    ("network", "missed"),
    [
        (Block(lambda m, x: F.conv2d(x, m.weight, padding=1)), CONV_MACS),
        (Block(lambda m, x: F.conv_transpose2d(x, m.weight.transpose(0, 1), stride=2)), CONV_MACS),
        (Block(lambda m, x: m.layer.forward(x), nn.Conv2d(3, 5, 3, padding=1)), CONV_MACS),
        (Block(deformable, DeformConv2d(3, 5, 3, padding=1)), CONV_MACS),
        (CentralDifference(3, 5, 3, padding=1), CONV_MACS // 9),
        (Block(lambda m, x: torch.mm(tokens(x)[0], m.weight[0, 0])), PIXELS * 9),
        (Block(lambda m, x: torch.baddbmm(tokens(x), tokens(x), m.weight[0, :1])), PIXELS * 9),
        (Block(lambda m, x: torch.einsum("ij,jk,kl->il", *m.weight[0])), 2 * 27),
        # thop sees these itself, so they must not be counted twice.
        (Block(lambda m, x: tokens(x) @ x.flatten(2)), 0),
        (Block(lambda m, x: torch.einsum("bchw,oc->bohw", x, m.weight[..., 0, 0])), 0),
        (Block(lambda m, x: F.linear(tokens(x), m.weight[0, 0])), 0),
        (Block(attention), 0),
        (Block(lambda m, x: m.layer(*[tokens(x)] * 3), nn.MultiheadAttention(3, 1)), 0),
        (Block(lambda m, x: m.layer(input=m.layer(x)), nn.Conv2d(3, 3, 1)), 0),
        (nn.ConvTranspose2d(3, 6, 2, 2, groups=3), 0),
    ],
)
def test_gflops_are_thops_and_the_rest_is_counted_apart(network, missed):
    assert macs(network) == (thop_macs(network), missed)
    assert sum(macs(network)) > 0


def test_a_module_on_which_thop_fails_is_counted_as_missed():
    network = TwoOutputs(3, 5, 3, padding=1)
    with pytest.raises(AttributeError):
        thop_macs(network)
    assert macs(network) == (0, CONV_MACS)


@pytest.mark.parametrize("read", [lambda x: x.sum() > 0, lambda x: x.sum().tolist() > 0])
def test_a_network_that_branches_on_values_is_really_run(read):
    def gated(block, x):
        return block.layer(x) if read(F.conv2d(x + 1, block.weight)) else x

    assert macs(Block(gated, nn.Conv2d(3, 5, 3, padding=1)))[0] == CONV_MACS


def test_the_layers_tuned_for_a_cpu_cost_what_the_plain_ones_do():
    network = nn.Sequential(Conv(3, 5, 3))
    plain = thop_macs(network)
    use_cpu_norms(network)
    assert isinstance(network[0], LeanConv)
    assert macs(network) == (plain, 0)
    assert plain > CONV_MACS


@pytest.mark.parametrize("name", ["yolo11n.yaml", "yolo12n.yaml", "yolov10n.yaml", "yolo26n.yaml"])
def test_stock_models_cost_what_ultralytics_prints(name):
    get_flops = ultralytics_attribute("utils.torch_utils.get_flops")
    reference = ultralytics_attribute("nn.tasks.DetectionModel")(name, verbose=False).eval()
    network = build_detector(design(f"config={name}"), 80).network
    assert count_flops(network) == pytest.approx((get_flops(reference), 0))
    fused = get_flops(reference.fuse(verbose=False))
    assert count_flops(reparameterized(network)) == pytest.approx((fused, 0))


def test_a_two_stage_detector_is_counted_with_its_real_proposals():
    spec = design("detector=faster-rcnn", "backbone=resnet18", "slim=true")
    network = build_detector(spec, 3).network
    assert macs(network, 64) == (thop_macs(network, 64), 0)


def test_a_network_on_a_gpu_costs_what_it_does_on_a_cpu(card):
    network = build_detector(design("config=yolo11n.yaml"), 3).network
    on_cpu = macs(network, 64)
    assert macs(network.to("cuda"), 64) == on_cpu
