import pytest
import torch

from repro.detectors.build import build_detector
from repro.errors import InputError
from repro.plugins.check import check_head_decoding, check_plugins
from tests.cuda.card import CUDA
from tests.oracle import CPU
from tests.support import design, write
from tests.users_models import AWKWARD, YAML, users_model

BLOCK = r"(?s)mine\.yaml, line 6: layer 3 \(Block\)"


def check(folder, *changes, device=CPU, **parts):
    check_plugins(design(*users_model(folder, **parts), "imgsz=256", *changes), device)


@pytest.mark.parametrize(
    "parts",
    [
        AWKWARD,
        {"forward": "return x + 0 * self.conv(x).detach()"},
        {"forward": "return F.dropout(self.conv(x))"},
        {"forward": "return x + F.avg_pool2d(x, 20).mean((2, 3), keepdim=True)"},
        {"built": "self.lazy = nn.LazyConv2d(c, 1)", "forward": "return self.lazy(x)"},
        {"forward": "self.last = self.conv(x); return self.last"},
        {"head": "Head", "decode": "self.helper_of_another_release()"},
        {"classes": 3},
    ],
    ids=["awkward", "dead", "random", "large-map", "lazy", "keeps-a-map", "old-head", "literal-nc"],
)
def test_what_works_is_let_in(parts, tmp_path):
    check(tmp_path, **parts)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            {"forward": "return x + torch.zeros(32, 32)"},
            r", given 16×20×36, fails in validation on a 160×288 .*blocks\.py, line 11: Runtime",
        ),
        ({"forward": "return x.sqrt()"}, r", given 16×32×32, in training .* NaN or infinity"),
        ({"forward": "return x + (x - x).sqrt()"}, r", given .* gradient that is NaN"),
        (
            {"forward": "return x.sigmoid().mul_(2)"},
            r", given .* fails in training .* inplace operation",
        ),
        ({"built": "self.conv.bn.bias.data += random.random()"}, r".* same seed"),
        ({"built": "self.k = torch.randperm(c)", "forward": "return x[:, self.k]"}, r".* loaded"),
        ({"forward": "return x.as_strided(x.shape, torch.empty(x.shape).stride())"}, r".* raw mem"),
        ({"method": "def fused(self): return nn.Identity()"}, r".* other outputs once fused"),
        ({"built": "self.k = nn.Parameter(torch.ones(())) / 2"}, r".* keeps model\.3\.k, a tensor"),
        (
            {"forward": "self.k = nn.Parameter(torch.ones(x.shape[2:])); return x * self.k"},
            r".* parameter model\.3\.k in forward",
        ),
    ],
)
def test_a_fault_is_reported_at_its_layer(parts, message, tmp_path):
    with pytest.raises(InputError, match=BLOCK + message):
        check(tmp_path, **parts)


def test_a_layer_that_resizes_to_a_fixed_size_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not follow the size of the image"):
        check(tmp_path, forward="return F.interpolate(x, (32, 32))")


@pytest.mark.parametrize(
    ("decode", "difference"), [("boxes = boxes * 2", "boxes"), ("scores = scores + 0.1", "scores")]
)
def test_a_head_that_decodes_otherwise_is_refused(decode, difference, tmp_path):
    with pytest.raises(InputError, match=rf"line 10: layer 6 \(Head\) .* {difference} that differ"):
        check(tmp_path, head="Head", decode=decode)


def test_a_head_may_differ_only_with_trained_weights(tmp_path):
    decode = "scores = scores + self.cv3[0][0].bn.bias.sum()"
    network = build_detector(design(*users_model(tmp_path, head="Head", decode=decode)), 2).network
    check_head_decoding(network, "best.pt")
    assert all(module.training for module in network.modules())
    torch.nn.init.ones_(network.head.cv3[0][0].bn.bias)
    with pytest.raises(InputError, match=r"best\.pt, .* scores that differ"):
        check_head_decoding(network, "best.pt")


@pytest.mark.parametrize("name", ["yolov10n", "yolo26n"])
def test_a_head_with_two_branches_is_checked_too(name):
    network = build_detector(design(f"config={name}.yaml"), 2).network
    check_head_decoding(network, name, (64, 96))
    network.head.end2end, network.head.stride = False, network.head.stride * 2
    with pytest.raises(InputError, match="boxes that differ"):
        check_head_decoding(network, name, (64, 96))


def test_a_yaml_of_stock_modules_is_built_for_the_datas_classes(tmp_path):
    text = YAML.format(head="Detect", classes=3).replace("Block", "nn.Identity")
    spec = design(f"config={write(tmp_path / 'stock.yaml', text)}")
    check_plugins(spec, CPU, classes=3)
    with pytest.raises(InputError, match="3 classes for the data's 4"):
        check_plugins(spec, CPU, classes=4)


def test_on_a_gpu_mixed_precision_is_tried_if_the_run_uses_it(card, tmp_path):
    check(tmp_path, "imgsz=64", device=CUDA, **AWKWARD)
    overflowing = {"forward": "return x * 1e6 / 1e6", "device": CUDA}
    check(tmp_path, "imgsz=64", "amp=false", **overflowing)
    with pytest.raises(InputError, match=BLOCK + ".* infinity in mixed precision"):
        check(tmp_path, "imgsz=64", **overflowing)
