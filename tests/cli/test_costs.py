import csv
import json

import pytest
import torch
from markdown_it import MarkdownIt

from repro.models.stock import ultralytics_attribute
from repro.results.store import Store
from tests.support import QUICK, write

MODEL = """\
nc: 3
scales: {n: [1, 0.5, 1024], s: [1, 1, 1024]}
backbone:
  - [-1, 1, Conv, [16, 3, 4]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 2, Blur, ["[red]*x*"]]
head:
  - [[2], 1, Detect, [nc]]
"""
MODULES = """\
import torch
from torch import nn

ARGUMENTS = {"Blur": "c1"}


class Blur(nn.Module):
    def __init__(self, channels, label):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(channels, channels, 5, 5) / 100)

    def forward(self, x):
        return x + nn.functional.conv2d(x, self.weight, padding=2)
"""
BLUR_GFLOPS = 2 * 2 * 80 * 80 * 16 * 16 * 25 / 1e9  # two repeats at scale n and 640 pixels
RECIPE = "rows: {mine: {model: {config: mine.yaml, modules: blocks.py}}}"
MINE = ("mine.yaml", "--modules", "blocks.py")


@pytest.fixture
def files(home):
    for name, text in {"mine.yaml": MODEL, "blocks.py": MODULES, "idea.yaml": RECIPE}.items():
        write(home / name, text)


@pytest.fixture
def printed(repro):
    return lambda *arguments: json.loads(repro(*arguments, "--json").out)


def test_model_files_are_audited_beside_recipes(files, printed):
    row, mine, stock = printed("audit", "idea.yaml", *MINE, "yolo11n.yaml")
    assert [entry["classes"] for entry in (row, mine, stock)] == [10, 3, 80]
    assert row.keys() == mine.keys()
    assert row["params"] > mine["params"]
    assert (stock["params"], stock["params_fused"]) == (2_624_080, 2_616_248)  # as it prints
    assert (mine["gflops_missed"], stock["gflops_missed"]) == pytest.approx((BLUR_GFLOPS, 0))
    (small,) = printed("audit", *MINE, "--classes", 10, "--imgsz", 320, "--latency")
    assert (small["params"], small["gflops"]) == pytest.approx((row["params"], row["gflops"] / 4))
    assert small["latency_ms"] > 0


def test_the_output_says_which_file_and_scale_a_name_gave(home, repro):
    write(home / "yolov8.yaml", MODEL)
    write(home / "blocks.py", MODULES)
    said = repro("audit", "yolov8s.yaml", "yolo11n.yaml", "--modules", "blocks.py").out
    assert "from your yolov8.yaml at scale s, with the modules in blocks.py; 3 classes" in said
    assert "from ultralytics' yolo11.yaml at scale n; 80 classes" in said
    assert "undercounts yolov8s.yaml by 0.66" in said


def test_users_text_stays_text(files, home, repro):
    (home / "mine.yaml").rename(home / "[red]*a*|b.yaml")
    arguments = ("[red]*a*|b.yaml", "--modules", "blocks.py")
    assert "'[red]*x*'" in repro("show", *arguments).out
    page = repro("audit", *arguments, "--format", "markdown").out
    assert '<td style="text-align:left">[red]*a*|b.yaml</td>' in MarkdownIt("js-default").render(
        page
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("audit table6 --classes 3", "--classes is for a model YAML"),
        ("audit --imgsz 320", "--imgsz is for a model YAML"),
        ("show idea.yaml --modules blocks.py", "--modules is for a model YAML"),
        ("audit yolo11n.yaml --imgsz 100", "multiple of 32"),
        ("audit mine.yaml --modules gone.py", "there is no file gone.py"),
        ("audit mine.yaml", "unknown module 'Blur'"),
        ("audit gone.yaml", "there is no model file gone.yaml"),
        ("audit yolo11n", "write yolo11n.yaml"),
        ("audit headless.yaml", "needs lists of `backbone` and `head`"),
        ("audit classless.yaml", "--classes"),
        ("audit misplaced.yaml", "unknown key 'backbone'"),
        ("show table6", "Choose from: baseline"),
        ("show table6 bifnp", "Did you mean 'bifpn'"),
        ("show mine.yaml row", "has no row"),
        ("run mine.yaml", "config: mine.yaml"),
        ("list yolo11n.yaml", "config: yolo11n.yaml"),
    ],
)
def test_bad_requests_name_the_mend(arguments, said, files, home, repro):
    write(home / "headless.yaml", MODEL.replace("head:", "haed:"))
    write(home / "classless.yaml", MODEL.replace("nc: 3\n", ""))
    write(home / "misplaced.yaml", "backbone: resnet18\nrows: {one: {}}")
    assert said in repro(*arguments.split(), status=2).err


def test_list_names_a_rows_files_as_the_recipe_does(files, repro):
    assert "model.config=mine.yaml model.modules=blocks.py" in repro("list", "idea.yaml").out


def test_the_built_in_baseline_shows_the_layers_of_ultralytics_yaml(printed):
    traced = printed("show", "table6", "baseline")["layers"]
    listed = printed("show", "yolov8n.yaml", "--classes", 10)["layers"]
    reference = ultralytics_attribute("nn.tasks.DetectionModel")(
        "yolov8n.yaml", nc=10, verbose=False
    )
    assert [layer["params"] for layer in listed] == [layer.np for layer in reference.model]
    for key in ("number", "inputs", "repeats", "output_shapes", "params", "gflops"):
        assert [layer[key] for layer in traced] == [layer[key] for layer in listed]
    assert (traced[0]["module"], traced[0]["arguments"]) == ("Conv", "3, 16, 3, 2")


@pytest.mark.parametrize(
    "model",
    [
        "{config: mine.yaml, modules: blocks.py}",
        "{config: yolo26n.yaml}",
        "{neck: bifpn, node: c2f-dbb, attention: se, p2: head, pooling: sppf-lska}",
        "{detector: faster-rcnn, backbone: resnet18, slim: true}",
        "{detector: centernet, backbone: resnet18, slim: true}",
    ],
)
def test_layers_add_up_to_the_audit(model, files, home, printed):
    write(home / "one.yaml", f"rows: {{one: {{model: {model}, settings: {{imgsz: 64}}}}}}")
    shown, (audited,) = printed("show", "one.yaml"), printed("audit", "one.yaml")
    for key in ("params", "gflops", "gflops_missed"):
        assert shown[key] == audited[key]
        assert sum(layer[key] for layer in shown["layers"]) == pytest.approx(audited[key])
    assert all(layer["inputs"] for layer in shown["layers"])


def test_work_between_a_plug_ins_layers_is_followed_and_shown(home, printed, repro):
    source = """\
from torch import nn


class Backbone(nn.Module):
    widths = [8, 8, 8, 8]

    def __init__(self, spec):
        super().__init__()
        self.stem, self.side = nn.Conv2d(3, 8, 4, 4), nn.Conv2d(3, 8, 4, 4)
        self.mix = nn.Conv2d(8, 8, 1)

    def forward(self, x):
        x = self.mix(self.side(x) + self.stem(x))
        x = x @ x.new_ones(x.shape[3], x.shape[3]) / x.shape[3]
        return [nn.functional.max_pool2d(x, 2**level) for level in range(4)]
"""
    write(home / "own.py", source)
    write(home / "one.yaml", "rows: {one: {model: {backbone: 'own.py:Backbone'}}}")
    shown = printed("show", "one.yaml")
    assert [(layer["name"], layer["inputs"]) for layer in shown["layers"][:4]] == [
        ("backbone.side", [-1]),
        ("backbone.stem", [-1]),
        ("backbone.mix", [0, 1]),
        ("pooling", [2]),
    ]
    assert shown["other"]["gflops"] == pytest.approx(2 * 8 * 160**3 / 1e9)
    assert "(other)" in repro("show", "one.yaml").out


def test_a_checkpoint_costs_what_its_yaml_does_and_a_fused_one_has_no_unfused_count(repro, printed):
    model = ultralytics_attribute("nn.tasks.DetectionModel")("yolo11n.yaml", nc=2, verbose=False)
    torch.save({"model": model.eval()}, "best.pt")
    torch.save({"model": model.fuse(verbose=False)}, "fused.pt")
    listed, whole, fused = printed("audit", "yolo11n.yaml", "best.pt", "fused.pt", "--classes", 2)
    for key in ("params", "gflops"):
        assert (whole[key], fused[key]) == (listed[key], None)
        assert whole[f"{key}_fused"] == fused[f"{key}_fused"] == listed[f"{key}_fused"]
    assert printed("show", "fused.pt")["gflops"] == listed["gflops_fused"]
    assert "saved fused" in repro("audit", "fused.pt").out
    assert "trained on 2 classes" in repro("audit", "best.pt", "--classes", 3, status=2).err


def test_a_report_says_in_every_format_that_gflops_are_a_floor(files, repro, printed):
    repro("run", "idea.yaml", *QUICK)
    (record,) = printed("report", "idea.yaml")
    assert (record["gflops_missed"], record["gflops_is_floor"]) == (
        pytest.approx(BLUR_GFLOPS),
        True,
    )
    (line,) = csv.DictReader(repro("report", "idea.yaml", "--format", "csv").out.splitlines())
    assert line["gflops_is_floor"] == "True"
    for options in ((), ("--format", "markdown"), ("--format", "latex")):
        assert "undercounts mine by 0.16" in repro("report", "idea.yaml", *options).out


def test_a_model_that_fails_at_640_pixels_keeps_its_run(files, home, repro, printed):
    limited = "        assert x.shape[2] < 80, 'too large'\n        return x +"
    write(home / "blocks.py", MODULES.replace("        return x +", limited))
    assert "no GFLOPs at 640 pixels" in repro("run", "idea.yaml", *QUICK).err
    (folder,) = Store(home)
    assert folder.result.gflops > 0
    assert printed("report", "idea.yaml")[0]["gflops"] is None
    assert "No GFLOPs" in repro("report", "idea.yaml").out
    repro("report", "idea.yaml", "--out", "page")
    assert "blocks.py, line 13: AssertionError: too large" in repro("audit", *MINE, status=2).err


def test_a_narrow_terminal_wraps_the_arguments_and_keeps_every_figure(files, repro, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "72")
    lines = repro("show", *MINE).out.splitlines()
    (total,) = [line for line in lines if "Total" in line]
    assert total.endswith("+0.16")
    assert len(total) == 72
