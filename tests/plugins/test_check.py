import json

import pytest

from repro.errors import InputError
from repro.plugins.check import check_plugins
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


def check(home, key, source, name="Block"):
    write(home / "mine.py", HEAD + source)
    check_plugins(design(f"{key}=mine.py:{name}"), CPU)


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
        ("pass", "return x * ((x * 0 + 1.001 - 1) ** -1)", "mixed precision"),
        ("self.k = random.random()", "return x * self.k", "same seed"),
        ("self.k = torch.rand(())", "return x * self.k", "saved and loaded"),
        (
            "self.w = nn.Parameter(torch.ones(channels, channels, 1, 1))",
            "return torch.conv2d(x, self.w)",
            "thop counts",
        ),
    ],
)
def test_a_faulty_block_is_refused_at_its_line(built, forward, message, home):
    with pytest.raises(InputError, match=message):
        check(home, "attention", BLOCK.format(built, forward))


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


def test_the_starter_runs_and_is_never_written_over(repro):
    repro("new", "my idea")
    assert "my-loss" in repro("run", "my idea.yaml", *QUICK, "--rows", "my-attention,my-loss").out
    assert "exists already" in repro("new", "my idea", status=2).err
