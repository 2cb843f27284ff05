"""A checkpoint is rebuilt as the network that it was, or refused."""

import pytest
import torch
from torch import nn

from repro.errors import InputError
from repro.inference.reparameterize import reparameterized
from repro.models.checkpoint_file import read_checkpoint
from repro.models.stock import Conv, Detect, ultralytics_attribute
from repro.runner.checkpoints import load_checkpoint
from tests.checkpoints import IMAGES, saved, stock_model, stock_output
from tests.oracle import ultralytics_network
from tests.support import write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "best.pt"


def assert_gives(loaded, expected):
    assert expected[:, 2:4].std(dim=0).mean() > 0.1
    with torch.no_grad():
        torch.testing.assert_close(loaded.detector.network(IMAGES), expected, rtol=1e-4, atol=1e-3)
    fused = reparameterized(loaded.detector).network(IMAGES)
    assert (fused - expected).norm() < 1e-2 * expected.norm()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "name", ["yolov8n", "yolov9t", "yolov10n", "yolo11s", "yolo12n", "yolo26n"]
)
def test_it_gives_ultralytics_outputs(path, name, fused):
    model = stock_model(f"{name}.yaml")
    model.end2end = dual = name in ("yolov10n", "yolo26n")
    if fused:
        model.fuse(verbose=False).half().float()
    loaded = load_checkpoint(saved(model, path, imgsz=[90, 70]), None)
    assert (loaded.classes, loaded.fused) == (["car", "van", "bus"], fused)
    assert (loaded.spec.settings.imgsz, loaded.detector.network.end2end) == (96, dual)
    assert_gives(loaded, stock_output(model))


def test_a_head_fused_to_its_one_to_many_branch_needs_nms(path):
    model = stock_model("yolo26n.yaml")
    model.end2end = False
    loaded = load_checkpoint(saved(model.fuse(verbose=False).half().float(), path), None)
    assert "NMS at IoU" in loaded.detector.method
    assert_gives(loaded, stock_output(model))


def depthwise_head(model):
    old, Detect.legacy = model.model[-1], False
    old.cv3 = Detect(old.nc, ch=(64, 128, 256)).cv3


def other_activations(model):
    model.model[9].cv1.act, model.model[1].act = nn.Identity(), nn.LeakyReLU(0.2)


def other_settings(model):
    model.model[0].bn.eps, model.model[2].m[0].add = 0.1, False
    model.model[9].m = nn.MaxPool2d(3, 1, 1)
    model.model[10].mode = "bilinear"
    model.model[3].conv.dilation = model.model[3].conv.padding = (2, 2)


def other_strides(model):
    model.model[0].conv.stride = (1, 1)
    model.model[-1].stride /= 2


def fine_tuned_from_more_classes(model):
    model.load(ultralytics_network(classes=80), verbose=False)
    assert model.model[-1].cv3[0][0].conv.out_channels == 80


def leftovers(model):
    model.model[1].conv.bias = nn.Parameter(torch.ones(32))
    model.model[1].register_buffer("total_ops", torch.zeros(1))
    model.yaml |= {"scale": "", "nc": 80}


@pytest.mark.parametrize(
    "edit",
    [
        depthwise_head,
        other_activations,
        other_settings,
        other_strides,
        fine_tuned_from_more_classes,
        leftovers,
    ],
)
def test_what_its_yaml_does_not_say_is_taken_from_its_modules(path, edit):
    model = stock_model(edit=edit)
    assert_gives(load_checkpoint(saved(model, path), None), stock_output(model))
    assert type(Conv.default_act) is nn.SiLU


class Bottleneck(ultralytics_attribute("nn.modules.Bottleneck")):
    """A fork's, under the name of ultralytics'."""


@pytest.mark.parametrize(
    ("owner", "name", "value", "problem"),
    [
        ("model.2.m.0", "__class__", Bottleneck, r"layer 2 \(C2f\): model.2.m.0 is a tests"),
        ("model.4", "shuffle", nn.ChannelShuffle(2), "model.4.shuffle is a ChannelShuffle that"),
        ("model.4", "gain", 0.5, "model.4 has a `gain`"),
        ("model.4", "gain", nn.Parameter(torch.ones(1)), "model.4.gain is only in the checkpoint"),
        ("model.9", "m", nn.AvgPool2d(5, 1, 2), "AvgPool2d in the checkpoint, and MaxPool2d here"),
        ("model.0", "bn", None, "model.0.bn is not in the checkpoint"),
        ("model.0.bn", "bias", None, "model.0.bn.bias is not in the checkpoint"),
        ("model.0", "conv", nn.Conv2d(3, 16, 5), "16×3×5×5 in the checkpoint, and 16×3×3×3 here"),
        ("model.22", "stride", torch.tensor([4.0, 8, 16]), r"strides of \[4, 8, 16\]"),
        ("model.11", "f", [6, -1], r"model.11 takes \[6, -1\] in the checkpoint, and \[-1, 6\]"),
        ("", "extra", nn.Linear(1, 1), "only the checkpoint has extra.weight"),
    ],
)
def test_an_edit_that_is_not_data_is_refused_at_its_layer(path, owner, name, value, problem):
    model = ultralytics_network()
    setattr(model.get_submodule(owner), name, value)
    with pytest.raises(InputError, match=problem) as refusal:
        load_checkpoint(saved(model, path), None)
    assert "--modules" in str(refusal.value)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu, self.power = nn.ReLU(), 2
        self._order, self.squash = torch.randperm(16), nn.functional.softsign
        self.register_buffer("noise", torch.rand(16, 1, 1), persistent=False)

    def forward(self, x):
        return self.squash(self.relu(x[:, self._order] * self.noise) ** self.power)


GATE = """
import torch
ARGUMENTS = {"Gate": ""}
class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.power, self._order, self.squash = 1, torch.arange(16), torch.nn.functional.softsign
        self.register_buffer("noise", torch.rand(16, 1, 1), persistent=False)
    def forward(self, x):
        return self.squash((x[:, self._order] * self.noise).relu() ** self.power)
"""


def test_a_users_module_gets_its_settings_and_its_buffers_that_are_not_persistent(
    path, tmp_path, capsys
):
    def with_a_gate(model):
        gate = model.model[1] = Gate()
        gate.i, gate.f = 1, -1
        model.yaml["backbone"][1] = [-1, 1, "Gate", []]

    document = {
        "nc": 3,
        "backbone": [[-1, 1, "Conv", [16, 3, 2]], [-1, 1, "nn.Identity", []]],
        "head": [[[1], 1, "Detect", ["nc"]]],
    }
    model = stock_model(document, edit=with_a_gate)
    with pytest.raises(InputError, match=r"layer 1 \(Gate\).*--modules"):
        load_checkpoint(saved(model, path), None)
    assert_gives(load_checkpoint(path, write(tmp_path / "gate.py", GATE)), stock_output(model))
    assert "only the saved Gate has a layer `relu`" in " ".join(capsys.readouterr().err.split())
    with pytest.raises(InputError, match="squash is softsign in the checkpoint, and tanh here"):
        load_checkpoint(path, write(tmp_path / "gate.py", GATE.replace("softsign", "tanh")))


def test_a_distilled_student_is_taken_from_beside_its_teacher(path):
    model = stock_model()
    wrapper = nn.ModuleDict({"teacher_model": stock_model("yolo11n.yaml"), "student_model": model})
    assert_gives(load_checkpoint(saved(wrapper, path), None), stock_output(model))


@pytest.mark.parametrize(
    ("kind", "name", "task"),
    [
        ("SegmentationModel", "yolov8n-seg", "segmentation"),
        ("ClassificationModel", "yolov8n-cls", "classification"),
        ("RTDETRDetectionModel", "yolov8n-rtdetr", "RT-DETR"),
    ],
)
def test_other_tasks_are_refused_by_name(path, kind, name, task):
    model = ultralytics_attribute(f"nn.tasks.{kind}")(f"{name}.yaml", verbose=False)
    with pytest.raises(InputError, match=f"is a model for {task}"):
        load_checkpoint(saved(model, path), None)


def test_weights_alone_and_diverged_weights_are_refused(path):
    model = ultralytics_network()
    torch.save(model.state_dict(), path)
    with pytest.raises(InputError, match="holds no ultralytics model"):
        load_checkpoint(path, None)
    model.model[3].bn.running_var[0] = torch.nan
    with pytest.raises(InputError, match=r"NaN in model\.3\.bn"):
        load_checkpoint(saved(model, path), None)


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_published_weights_give_ultralytics_outputs(real_data, name):
    path, model = real_data / "checkpoints" / f"{name}.pt", ultralytics_network(f"{name}.yaml", 80)
    model.load_state_dict(read_checkpoint(path).state_dict)
    assert_gives(load_checkpoint(path, None), stock_output(model.eval()))
