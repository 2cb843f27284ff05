import random

import pytest
import torch
from torch import nn

from repro.detectors.build import build_detector
from repro.devices.cpu.norm import BatchNorm
from repro.inference.reparameterize import reparameterized
from repro.models.counting import count_parameters
from repro.models.dbb import DiverseBranchBlock
from repro.models.fusion import NormalisedSum
from repro.models.nodes import GSConv
from repro.models.yolo import YOLOv8
from repro.recipes import catalog, choices
from repro.recipes.design import ModelSpec
from tests.support import YOLO_ROWS, count_gflops, design, with_trained_statistics

# Parameters and GFLOPs with ten classes, unfused and fused, from an independent count.
COUNTS = {
    "baseline": (3_012_798, 3_007_598, 8.201, 8.092),
    "attention": (3_023_550, 3_018_350, 8.203, 8.094),
    "slimneck": (2_572_414, 2_566_926, 7.380, 7.267),
    "efficientvit": (4_013_262, 3_996_086, 9.662, 9.446),
    "bifpn-concat": (2_026_558, 2_021_934, 7.448, 7.329),
    "bifpn-adaptive": (2_050_518, 2_045_114, 7.617, 7.477),
    "bifpn-weight": (2_048_574, 2_043_182, 7.604, 7.463),
    "bifpn": (1_997_898, 1_993_274, 7.248, 7.129),
    "bifpn-dbb": (2_123_978, 1_993_274, 8.118, 7.129),
    "bifpn-c3": (1_946_698, 1_942_074, 6.913, 6.793),
    "bifpn-vovgscsp": (1_930_538, 1_925_754, 6.809, 6.685),
    "bifpn-c3ghost": (1_900_898, 1_896_354, 6.611, 6.494),
    "pan-c3": (2_756_798, 2_751_598, 7.677, 7.568),
    "pan-ghost": (2_569_910, 2_564_854, 7.299, 7.192),
    "pan-c3ghost": (2_518_710, 2_513_654, 7.194, 7.087),
    "bifpn-ghost": (1_911_138, 1_906_594, 6.678, 6.561),
    "bifpn-c3ghost-se": (1_902_434, 1_897_890, 6.612, 6.495),
    "bifpn-c3ghost-se-lska": (2_175_330, 2_170_786, 6.828, 6.711),
    "full": (2_175_330, 2_170_786, 6.828, 6.711),
    "full-p2node": (2_205_596, 2_200_812, 7.695, 7.528),
    "full-p2head": (2_358_886, 2_353_846, 15.546, 15.327),
    "full-p2head-narrow": (2_119_242, 2_114_578, 10.262, 10.090),
    "baseline-p2head": (2_927_880, 2_922_360, 12.372, 12.197),
    "ciou": (11_139_470, 11_129_454, 28.661, 28.452),
    "only LSKA": (2_173_794, 2_169_250, 6.827, 6.710),
    "C3Ghost in the backbone": (1_657_134, 1_652_758, 5.331, 5.218),
}
SPECS = {
    row: recipe.design(row).model for recipe in catalog.built_in().values() for row in recipe.rows
}
SPECS["only LSKA"] = SPECS["full"].model_copy(update={"attention": "none"})
SPECS["C3Ghost in the backbone"] = SPECS["full"].model_copy(update={"backbone_node": "c3ghost"})


def built_in_choices(spec, key):
    """The built-in names that the schema offers for a key."""
    field = spec.model_json_schema()["properties"][key]
    while "enum" not in field:
        field = field["anyOf"][0]
    return field["enum"]


def random_combination(seed):
    keys = set(ModelSpec.model_fields) - {"detector", "config", "modules", "slim"}
    chosen = {
        key: random.Random(f"{seed}{key}").choice(built_in_choices(ModelSpec, key)) for key in keys
    }
    return ModelSpec(**chosen | {"scale": "nnsm"[seed % 4]})


@pytest.mark.parametrize("row", COUNTS)
def test_parameters_and_gflops(row):
    network = YOLOv8(SPECS[row], 10)
    forms = network, reparameterized(network)
    assert tuple(map(count_parameters, forms)) == COUNTS[row][:2]
    assert tuple(map(count_gflops, forms)) == pytest.approx(COUNTS[row][2:], abs=0.001)


@pytest.mark.parametrize(
    "spec",
    [pytest.param(spec, id=row) for row, spec in YOLO_ROWS.items()]
    + [pytest.param(random_combination(seed), id=f"combination {seed}") for seed in range(16)],
)
def test_on_a_non_square_input_every_weight_learns_and_fusing_changes_nothing(spec):
    images = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    network = with_trained_statistics(YOLOv8(spec, 3), images).train()
    logits = network.logits(images)
    anchor_count = sum(64 * 96 // stride**2 for stride in network.strides)
    assert logits.class_logits.shape == (2, anchor_count, 3)
    (logits.box_logits.square().sum() + logits.class_logits.square().sum()).backward()
    without_gradient = [name for name, weight in network.named_parameters() if weight.grad is None]
    assert without_gradient == ["head.dfl.conv.weight"]

    network, images = network.double().eval(), images.double()
    deployed = reparameterized(network)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in deployed.modules())
    with torch.no_grad():
        expected, actual = network.logits(images), deployed.logits(images)
    assert expected.class_logits.std(dim=0).mean() > 1e-3
    torch.testing.assert_close(actual, expected, atol=1e-7, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "millions"),
    [("faster-rcnn", (41, 41)), ("cascade-rcnn", (69, 69)), ("retinanet", (32, 37))],
)
def test_other_detectors_have_their_published_size(name, millions):
    with torch.device("meta"):
        count = count_parameters(build_detector(design(f"detector={name}"), 10).network)
    assert 0.95 * millions[0] < count / 1e6 < 1.05 * millions[1]


def test_every_name_that_a_recipe_can_choose_has_an_implementation():
    registries = [value for value in vars(choices).values() if isinstance(value, choices.Registry)]
    assert len(registries) == 10
    assert all(callable(registry[name]) for registry in registries for name in registry)


def test_dbb_fuses_exactly_even_at_the_border():
    x = torch.randn(2, 8, 5, 7, generator=torch.Generator().manual_seed(0))
    block = with_trained_statistics(DiverseBranchBlock(8), x).double()
    torch.testing.assert_close(block.fused()(x.double()), block(x.double()), atol=1e-12, rtol=0)


def test_gsconv_puts_even_channels_first():
    block, x = GSConv(4, 8).eval(), torch.rand(1, 4, 6, 6)
    plain = torch.cat([block.dense(x), block.depthwise(block.dense(x))], dim=1)
    assert torch.equal(block(x), plain[:, [0, 2, 4, 6, 1, 3, 5, 7]])


def test_normalised_fusion_weighs_its_inputs_and_survives_negative_weights():
    fusion = NormalisedSum([1, 1, 1], 1)
    maps = [torch.full((1, 1, 1, 1), x) for x in (1.0, 2.0, 9.0)]
    fusion.weights.data = torch.tensor([1.0, 3.0, -5.0])
    assert fusion(maps).item() == pytest.approx(7 / 4.0001)
    fusion.weights.data = -torch.ones(3)
    assert fusion(maps).item() == 0


@pytest.mark.parametrize("fuse_silu", [False, True])
def test_batch_norm_is_accurate_on_large_channels_last_batches_with_a_grey_border(fuse_silu):
    generator = torch.Generator().manual_seed(0)
    x, upstream = torch.randn(2, 8, 16, 320, 320, generator=generator) * 0.3 + 1
    x[:, :, :120] = 1.447
    weight, bias = torch.randn(2, 16, generator=generator)

    def outcome(norm, layer, x):
        norm.load_state_dict({"weight": weight, "bias": bias}, strict=False)
        y = layer(norm, x.requires_grad_())
        gradients = torch.autograd.grad(y, [x, norm.weight, norm.bias], (upstream * x).detach())
        return y, *gradients, norm.running_mean, norm.running_var

    activation = nn.SiLU() if fuse_silu else nn.Identity()
    expected = outcome(nn.BatchNorm2d(16).double(), lambda norm, x: activation(norm(x)), x.double())
    channels_last_x = x.contiguous(memory_format=torch.channels_last)
    actual = outcome(BatchNorm(16), lambda norm, x: norm(x, fuse_silu), channels_last_x)
    for ours, exact in zip(actual, expected, strict=True):
        assert (ours - exact).abs().max() < 1e-4 * exact.abs().max()


# Our own outputs when these networks were first checked. A library that drops an activation, or
# reorders a block, keeps the counts above and fails here.
PINNED = {
    "efficientvit": -2.04785245,
    "slimneck": -6.97059768,
    "bifpn-dbb": 2.06506668,
    "bifpn-adaptive": -9.95165927,
    "bifpn-ghost": 2.10242775,
    "bifpn-c3": -7.40653507,
    "full-p2head": 9.73314721,
}


@pytest.mark.parametrize("row", PINNED)
def test_outputs_are_pinned(row):
    assert fingerprint(SPECS[row]) == pytest.approx(PINNED[row], rel=1e-6)


def fingerprint(spec):
    def waves(like):
        return torch.arange(like.numel(), dtype=torch.float64).square().sin().view_as(like)

    network = YOLOv8(spec, 3).double()
    with torch.no_grad():
        for parameter in network.parameters():
            mean = 0.5 if parameter.ndim == 1 else 0.0
            parameter.copy_(0.1 * waves(parameter) + mean)
        logits = network.logits(waves(torch.empty(2, 3, 64, 96))).class_logits
    return (logits * waves(logits)).sum().item()
