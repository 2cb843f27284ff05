import json
import re

import pytest

from repro.errors import InputError
from repro.plugins.check import check_plugins
from repro.recipes import catalog
from tests.cuda.card import CUDA
from tests.oracle import CPU
from tests.support import QUICK, design, write

HEAD = "import random, torch\nfrom torch import nn\nfrom repro.plugins import *\n"
BLOCK = """class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        {}
    def forward(self, x):
        {}
"""


def check(home, key, source, *changes, name="Block", device=CPU):
    write(home / "mine.py", HEAD + source)
    check_plugins(design(f"{key}=mine.py:{name}", *changes), device)


@pytest.mark.parametrize(
    ("built", "forward", "message"),
    [
        ("pass", "return x[:, :3]", "line 4: Block, as model.attention, gives the shapes"),
        ("pass", "return x + oops", "mine.py, line 9: NameError"),
        ("pass", "return x +", "mine.py, line 9: SyntaxError"),
        ("pass", "return x.detach()", "no gradient"),
        ("self.idle = nn.Linear(2, 2)", "return x", "no gradient to its parameter idle.weight"),
        ("pass", "return x.sqrt()", "NaN"),
        ("pass", "return x + (x - x).sqrt()", "gradient that is NaN"),
        ("self.k = random.random()", "return x * self.k", "same seed"),
        ("self.k = torch.rand(())", "return x * self.k", "saved and loaded"),
        ("self.k = nn.Parameter(torch.ones(())) / 2", "return x * self.k", "keeps k, a tensor"),
        ("pass", "self.k = nn.Parameter(torch.ones(())); return x * self.k", "k in forward"),
        ("self.conv = nn.LazyConv2d(channels, 1)", "return self.conv(x)", "conv.weight in forward"),
    ],
)
def test_a_faulty_block_is_refused_at_its_line(built, forward, message, home):
    with pytest.raises(InputError, match=message):
        check(home, "attention", BLOCK.format(built, forward))


@pytest.mark.parametrize(
    ("built", "forward"),
    [
        (
            "from torchvision.ops import DeformConv2d; self.offset = nn.Conv2d(channels, 18, 1); "
            "self.conv = DeformConv2d(channels, channels, 3, padding=1)",
            "return self.conv(x, self.offset(x))",
        ),
        ("self.conv = nn.Conv3d(1, 1, 3, padding=1)", "return self.conv(x[:, None])[:, 0]"),
        (
            "self.w = nn.Parameter(torch.ones(channels, channels, 1, 1))",
            "return torch.conv2d(x, self.w)",
        ),
        ("pass", "return torch.fft.ifft2(torch.fft.fft2(x)).real"),
        ("pass", "return x.view(len(x) * 8, -1).softmax(1).view(x.shape)"),
        ("pass", "return nn.functional.dropout(x, 0.1)"),
    ],
    ids=["deformable", "5-d", "functional", "fft", "view", "always-random"],
)
def test_a_block_that_works_is_let_in(built, forward, home):
    check(home, "attention", BLOCK.format(built, forward))


def test_mixed_precision_is_tried_only_where_the_run_uses_it(card, home):
    block = BLOCK.format("pass", "return x * ((x * 0 + 1.0001 - 1) ** -1)")
    check(home, "attention", block)
    check(home, "attention", block, "amp=false", device=CUDA)
    with pytest.raises(InputError, match="mixed precision"):
        check(home, "attention", block, device=CUDA)


def test_a_tensor_left_on_the_cpu_is_refused_with_the_mend(card, home):
    block = BLOCK.format("self.k = torch.ones(channels, 1, 1)", "return x * self.k")
    with pytest.raises(InputError, match=r"(?s)line 9: .*register_buffer"):
        check(home, "attention", block, device=CUDA)


def test_a_faulty_block_from_an_imported_file_is_refused_in_that_file(home):
    write(home / "mods.py", f"{HEAD}\n{BLOCK.format('pass', 'return x[:, :3]')}")
    with pytest.raises(InputError, match=r"mods\.py, line 5: Block, as model\.attention, gives"):
        check(home, "attention", "from mods import Block")


def test_a_loss_must_give_a_finite_value_for_each_pair(home):
    with pytest.raises(InputError, match="shapes"):
        check(home, "loss", "def Block(boxes): return iou(boxes)[:, None]")
    with pytest.raises(InputError, match="NaN"):
        check(home, "loss", "def Block(boxes): return iou(boxes) / boxes.enclosing[:, 0]")
    with pytest.raises(InputError, match="Did you mean 'Block'"):
        check(home, "loss", "def Block(boxes): return iou(boxes)", name="block")


def test_built_in_pieces_work_as_plug_ins_and_a_run_keeps_its_source(home, repro):
    source = """
from repro.models.attention import SqueezeExcite
from repro.models.backbones import darknet
from repro.models.fusion import GatedSum
from repro.models.nodes import C2fDBB
from repro.detectors.box_losses import siou
"""
    write(home / "ideas" / "mine.py", source)
    pieces = {
        "attention": "SqueezeExcite",
        "backbone": "darknet",
        "fusion": "GatedSum",
        "node": "C2fDBB",
    }
    rows = {
        "built-in": {
            "model": {"attention": "se", "fusion": "adaptive", "node": "c2f-dbb"},
            "loss": "siou",
        },
        "mine": {
            "model": {key: f"mine.py:{name}" for key, name in pieces.items()},
            "loss": "mine.py:siou",
        },
    }
    write(home / "ideas" / "idea.yaml", json.dumps({"rows": rows}))
    command = ("run", "ideas/idea.yaml", *QUICK, "--json")
    first, second = (run["id"] for run in json.loads(repro(*command).out))
    histories = [
        (home / "results/runs" / run / "history.csv").read_text() for run in (first, second)
    ]
    assert histories[0] == histories[1]

    (home / "ideas").rename(home / "moved")
    plan = ("run", "moved/idea.yaml", *QUICK, "--json", "--dry-run")
    assert [run["state"] for run in json.loads(repro(*plan).out)] == ["done", "done"]
    write(home / "moved" / "mine.py", source.replace("import siou", "import eiou as siou"))
    assert [run["state"] for run in json.loads(repro(*plan).out)] == ["done", "pending"]
    repro("score", second, "--split", "train")


def test_the_starter_runs_and_is_never_written_over(repro, home):
    repro("new", "my idea")
    recipe = home / "my idea.yaml"
    write(recipe, re.sub(r"# (equal-cost|grid:|  loss)", r"\1", recipe.read_text()))
    table = repro("run", recipe, *QUICK, "--rows", "yolo11n,my-attention,my-loss,equal-cost").out
    assert "power_iou-1.5" in table
    assert "under ultralytics-8.4" in table
    assert catalog.load(recipe).design("yolo11n").settings.assigner == "widened"
    assert "exists already" in repro("new", "my idea", status=2).err


def test_a_box_loss_is_told_which_pairs_are_matched(home):
    source = "def loss(boxes):\n    return iou(boxes) * boxes.matched * 2 + 0 * {}"
    check(home, "loss", source.format("boxes.matched.sum()"), name="loss")
    with pytest.raises(InputError, match="NaN"):
        check(home, "loss", source.format("(1 / boxes.matched)"), name="loss")


def test_a_backbones_node_is_built_as_the_backbone_builds_it(home):
    source = BLOCK.replace("channels", "c1, c2, repeats, shortcut")
    residual = source.format("self.conv = Conv(c1, c2)", "return x + self.conv(x)")
    check(home, "backbone_node", residual)
    with pytest.raises(InputError, match="ZeroDivisionError"):
        check(home, "backbone_node", source.format("1 / (not shortcut)", "return x"))
