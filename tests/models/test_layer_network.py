"""Users' own modules and heads in a layer list, and what they are told when one is wrong."""

import pytest
import torch
from torch import nn

from repro.detectors.build import build_detector
from repro.errors import InputError
from repro.inference.reparameterize import reparameterized
from repro.models.counting import count_parameters
from repro.models.stock import Conv, Detect
from repro.plugins.check import check_plugins
from tests.models.layer_files import model_yaml, network_of, spec_of
from tests.oracle import CPU, relative_error, smoke_batch, ultralytics_network
from tests.support import design, with_trained_statistics

RECORDER = """
class Mine(nn.Module):
    def __init__(self, *arguments):
        super().__init__()
        self.arguments = list(arguments)

    def forward(self, x):
        return x[0] if isinstance(x, list) else x
"""


@pytest.mark.parametrize(
    ("entry", "inputs", "arguments", "copies"),
    [
        ('"c1, c2"', -1, [32, 64, 5], 2),
        ('"c1,c2,n"', -1, [32, 64, 2, 5], 1),
        ('""', -1, [256, 5], 2),
        ('"c1"', -1, [32, 256, 5], 2),
        ('"channels"', [2, 1], [[32, 16], 256, 5], 2),
        ('"head"', [2, 1], [256, 5, [32, 16]], 2),
        ("lambda c, args, n, width: [c, width(args[0]), n]", -1, [32, 64, 2], 1),
        ("lambda c, args, n, width: [len(c), args[0] * width]", [2, 1], [2, 64], 2),
    ],
)
def test_each_entry_gives_its_arguments(entry, inputs, arguments, copies, tmp_path):
    modules = f"{RECORDER}\nARGUMENTS = {{'Mine': {entry}}}"
    layer = network_of(tmp_path, model_yaml(f"[{inputs}, 4, Mine, [256, 5]]"), modules).model[3]
    blocks = list(layer) if isinstance(layer, nn.Sequential) else [layer]
    assert [block.arguments for block in blocks] == [arguments] * copies


def test_a_subclass_or_a_namesake_of_a_stock_module_needs_no_entry(tmp_path):
    modules = RECORDER.replace("Mine", "SPPF") + "class Faster(C2f):\n    pass\n"
    yaml = model_yaml("[-1, 4, Faster, [256, True]]", "[-1, 1, SPPF, [256, 5]]")
    faster, namesake = network_of(tmp_path, yaml, modules).model[3:5]
    assert (len(faster.m), faster.cv2.conv.out_channels) == (2, 64)
    assert namesake.arguments == [64, 64, 5]


@pytest.mark.parametrize(
    ("line", "kind"), [("pass", nn.SiLU), ("self.cv1.act = nn.ReLU()", nn.ReLU)]
)
def test_a_subclass_of_sppf_has_the_activation_that_it_had_before_yolo26(line, kind, tmp_path):
    modules = f"""
    from ultralytics.nn.modules import SPPF
    class Mine(SPPF):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            {line}
    """
    network = network_of(tmp_path, model_yaml("[-1, 1, Mine, [128, 5]]"), modules)
    assert type(network.model[3].cv1.act) is kind


def test_variables_and_literals_are_filled_in(tmp_path):
    yaml = model_yaml(
        "[-1, 1, node, [mode, wide, None, 1e-3, '(1, 3)', nearest, nc, 'nn.LeakyReLU(0.2)']]",
        top="node: Mine\nmode: bifpn\nwide: 256\n",
    )
    *plain, activation = (
        network_of(tmp_path, yaml, RECORDER + "ARGUMENTS = {'Mine': ''}").model[3].arguments
    )
    assert plain == ["bifpn", 256, None, 0.001, (1, 3), "nearest", 3]
    assert activation.negative_slope == 0.2


def test_a_module_with_no_entry_is_refused_with_a_line_that_works(tmp_path):
    modules = """
    class Wide(nn.Conv2d):
        def __init__(self, c1, c2):
            super().__init__(c1, c2, 1)
    """
    yaml = model_yaml("[-1, 1, Wide, [256]]")
    with pytest.raises(InputError, match=r"model.yaml, line 7: layer 3 \(Wide\)") as refusal:
        network_of(tmp_path, yaml, modules)
    (line,) = [line for line in str(refusal.value).splitlines() if line.startswith("ARGUMENTS")]
    assert network_of(tmp_path, yaml, f"{modules}{line}").model[3].out_channels == 64


def test_a_shape_error_names_the_layer_its_inputs_and_the_users_line(tmp_path):
    modules = """
    class Add(nn.Module):
        def forward(self, x):
            return x[0] + x[1]
    ARGUMENTS = {"Add": ""}
    """
    with pytest.raises(InputError) as refusal:
        network_of(tmp_path, model_yaml("[[-1, 1], 1, Add, []]"), modules)
    for part in ("line 7: layer 3 (Add)", "32×32×32 from layer 2, 16×64×64 from layer 1"):
        assert part in str(refusal.value)
    assert "blocks.py, line 7: RuntimeError" in str(refusal.value)


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        (model_yaml("[-1, 1, C2F, [64]]"), "line 7.*unknown module 'C2F'.*Did you mean 'C2f'"),
        (model_yaml("[5, 1, Conv, [64]]"), "takes layer 5, which is not one before it"),
        (model_yaml("[-4, 1, Conv, [64]]"), "takes layer -4, which is not one before it"),
        (model_yaml("[[1, 2], 1, Conv, [64]]"), "for a layer with one input"),
        (model_yaml("[-1, 1, Conv, []]"), "needs a number of output channels"),
        (model_yaml("[-1, 1, CBAM, []]"), "CBAM has no entry"),
        (model_yaml("[-1, 1, nn.ZeroPad2d, [1]]"), "strides are not whole numbers"),
        (model_yaml(head="[[-1], 1, Detect, [80]]"), "80 classes for the data's 3"),
        (model_yaml(head="[-1, 1, Conv, [64]]"), "must be a detection head"),
        (model_yaml("[-1, 1, nn.Upsample, [None, 9000]]"), "pass the limit of 200,000,000 values"),
        (model_yaml("[-1, 1, nn.Linear, [32000, 32000]]"), "limit of 1,000,000,000 parameters"),
    ],
)
def test_a_wrong_layer_list_is_refused(yaml, message, tmp_path):
    with pytest.raises(InputError, match=message):
        network_of(tmp_path, yaml)


@pytest.mark.parametrize(
    "template",
    [
        model_yaml(top='activation: "CODE"'),
        model_yaml(top='activation: "nn.ReLU(CODE)"'),
        model_yaml('[-1, 1, Conv, [64, 3, 1, None, 1, 1, "nn.ReLU(CODE)"]]'),
        model_yaml('[-1, 1, Conv, ["CODE"]]'),
        model_yaml('[-1, 1, "CODE", []]'),
        model_yaml("[-1, 1, open, [made, w]]"),
        model_yaml("[-1, 1, nn.functional.torch.save, [1, made]]"),
        model_yaml(top="x: !!python/object/apply:builtins.open [made, w]"),
    ],
)
def test_a_yaml_runs_no_code(template, home):
    with pytest.raises(InputError):
        network_of(home, template.replace("CODE", "open('made', 'w')"))
    assert not (home / "made").exists()


def test_a_yaml_cannot_call_a_function_that_its_modules_file_only_imports(home):
    with pytest.raises(InputError, match="no entry"):
        network_of(home, model_yaml("[-1, 1, mkdir, [made]]"), "from os import mkdir")
    assert not (home / "made").exists()


def activations(network):
    return {type(block.act) for block in network.modules() if isinstance(block, Conv)}


def test_one_row_does_not_change_the_next(tmp_path):
    before = Detect.legacy, Detect.__init__
    assert activations(network_of(tmp_path, model_yaml(top="activation: nn.ReLU()"))) == {nn.ReLU}
    assert activations(network_of(tmp_path, model_yaml())) == {nn.SiLU}
    for _ in range(2):  # the second time, the file is not run again
        modules = "Conv.default_act = nn.GELU()"
        assert activations(network_of(tmp_path, model_yaml(), modules)) == {nn.GELU}
        assert activations(build_detector(design(), 3)) == {nn.SiLU}
    assert (Detect.legacy, Detect.__init__) == before


def test_a_patch_of_ultralytics_holds_only_for_its_own_row(tmp_path):
    modules = """
    from ultralytics.nn.modules import block
    block.Bottleneck = lambda *arguments, **keywords: nn.Identity()
    C2f.patched = True
    """
    yaml = model_yaml("[-1, 1, C2f, [128]]")
    for _ in range(2):
        for source, inner in ((modules, "Identity"), (None, "Bottleneck")):
            c2f = network_of(tmp_path, yaml, source).model[3]
            assert (type(c2f.m[0]).__name__, hasattr(c2f, "patched")) == (inner, bool(source))


def test_no_run_starts_from_the_weights_of_anothers_activation(tmp_path):
    for _ in range(2):
        slope = (
            network_of(tmp_path, model_yaml(), "Conv.default_act = nn.PReLU()").model[0].act.weight
        )
        assert slope.item() == 0.25
        slope.data += 1


def test_a_namesake_that_all_leaves_out_is_private(tmp_path, capsys):
    modules = "class Conv(Conv):\n    default_act = nn.ReLU()\n"
    private = network_of(tmp_path, model_yaml(), f"{modules}__all__ = []")
    assert (activations(private), capsys.readouterr().err) == ({nn.SiLU}, "")
    assert nn.ReLU in activations(network_of(tmp_path, model_yaml(), modules))
    assert "Conv is taken from" in capsys.readouterr().err


@pytest.mark.parametrize(("top", "block"), [("", "LeanConv"), ("legacy: false", "Sequential")])
def test_the_form_of_the_head_is_named_where_it_is_in_doubt(top, block, tmp_path, capsys):
    yaml = model_yaml("[-1, 1, C3k2_Copy, [128]]", top=top)
    head = network_of(tmp_path, yaml, "class C3k2_Copy(C2f):\n    pass").head
    assert type(head.cv3[0][0]).__name__ == block
    assert ("legacy" in capsys.readouterr().err) == (not top)


@pytest.mark.parametrize(
    "layers",
    [
        ["[-1, 0, C2f, [128]]", "[-1, 0, Conv, [64]]"],
        ["[-1, 1, Conv2, [32, 32]]", "[-1, 1, RepConv, [32, 32]]", "[-1, 2, RepVGGDW, [32]]"],
        ["[-1, 1, nn.Conv2d, [32, 3, 1]]", "[-1, 1, TorchVision, [64, resnet18, None, True, 7]]"],
    ],
)
def test_rare_stock_layers_are_built_as_ultralytics_builds_them(layers, tmp_path):
    network = network_of(tmp_path, model_yaml(*layers))
    reference = ultralytics_network(str(tmp_path / "model.yaml"), 3)
    shapes = [{key: x.shape for key, x in net.state_dict().items()} for net in (network, reference)]
    assert shapes[0] == shapes[1]


PYRAMID = """
class Pyramid(nn.Module):
    def __init__(self, c1=3, stride=1):
        super().__init__()
        self.stages = nn.ModuleList([Conv(c1, 8, 3, stride), Conv(8, 16, 3, 2), Conv(16, 24, 3, 2)])

    def forward(self, x):
        return [x := stage(x) for stage in self.stages]
"""


def test_a_layer_may_give_several_maps(tmp_path):
    yaml = model_yaml("[-1, 1, Pyramid, []]", head="[-1, 1, Detect, [nc]]")
    network = network_of(tmp_path, yaml, PYRAMID + "ARGUMENTS = {'Pyramid': 'c1'}")
    assert network.strides == [8, 16, 32]
    assert network(torch.rand(1, 3, 64, 64)).shape == (1, 7, 64 + 16 + 4)


def test_a_whole_backbone_takes_five_numbers(tmp_path):
    yaml = """
backbone:
  - [-1, 1, Pyramid, [3, 8]]  # 2 to 4
  - [-1, 1, SPPF, [32, 5]]  # 5
head:
  - [[2, 3, 5], 1, Detect, [nc]]
"""
    network = network_of(tmp_path, yaml, PYRAMID + "ARGUMENTS = {'Pyramid': 'backbone'}")
    assert network.strides == [8, 16, 32]
    assert [branch[0].conv.in_channels for branch in network.head.cv2] == [8, 16, 32]
    assert network(torch.rand(1, 3, 64, 64)).shape == (1, 7, 64 + 16 + 4)


HEADS = {
    "maps, from a subclass with the old constructor": """
    class Mine(Detect):
        def __init__(self, nc=80, ch=()):
            super().__init__(nc, ch)

        def forward(self, x):
            for i in range(self.nl):
                x[i] = torch.cat([self.cv2[i](x[i]), self.cv3[i](x[i])], 1)
            assert self.training
            return x
    """,
    "a dict": """
    class Mine(Detect):
        def forward(self, x):
            return super().forward(x)
    """,
    "two branches of maps": """
    class Mine(Detect):
        def forward(self, x):
            def maps(x, boxes, classes):
                return [torch.cat([boxes[i](x[i]), classes[i](x[i])], 1) for i in range(self.nl)]
            one2one = maps([level.detach() for level in x], self.one2one_cv2, self.one2one_cv3)
            return {"one2many": maps(x, self.cv2, self.cv3), "one2one": one2one}
    """,
}
HEADS["two branches of dicts"] = HEADS["a dict"]
HEADS["two branches, as 8.3 had them"] = """
    class Mine(Detect):
        end2end = True

        def __init__(self, nc=80, ch=()):
            super().__init__(nc, ch)

        def forward_end2end(self, x):
            one2one = self.forward_head([level.detach() for level in x], **self.one2one)
            return {"one2many": self.forward_head(x, self.cv2, self.cv3), "one2one": one2one}
    """


@pytest.mark.parametrize("form", HEADS)
def test_every_form_of_a_users_head_trains_and_predicts_as_the_stock_one(form, tmp_path, smoke):
    top, batch = f"end2end: {'two' in form}", smoke_batch(smoke, 64)
    results = []
    for name in ("Detect", "Mine"):
        yaml = model_yaml("[-1, 1, Conv, [128, 3, 2]]", head=f"[[2, 3], 1, {name}, [nc]]", top=top)
        torch.manual_seed(0)
        detector = build_detector(spec_of(tmp_path, yaml, HEADS[form]), 10)
        terms = detector.loss(batch.images, detector.targets(batch.labels, batch.images))
        sum(terms.values()).backward()
        gradients = [weight.grad for weight in detector.parameters() if weight.requires_grad]
        with torch.no_grad():
            results.append([terms, gradients, detector.eval().predict(batch.images, 5, 1e-4)])
        assert (type(detector.network.head).__name__, detector.network.end2end) == (
            name,
            "two" in form,
        )
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_forward_end2end_is_called_as_it_was_before_8_4(tmp_path):
    modules = HEADS["two branches, as 8.3 had them"].replace("return {", "return 1 / 0, {")
    with pytest.raises(InputError, match="ZeroDivisionError"):
        network_of(tmp_path, model_yaml(head="[[2], 1, Mine, [nc]]"), modules)


@pytest.mark.parametrize(
    ("training", "evaluation", "message"),
    [
        ("x + x", "self._inference(x)", "auxiliary outputs"),
        ("[2 * x[0]]", "self._inference(x)", "predicts otherwise in eval mode"),
        ("[nn.functional.dropout(x[0])]", "self.gone(x)", "is random"),
        ("self.forward_feat(x)", "x", "copy that class, such as Detect"),
    ],
)
def test_a_head_that_would_predict_wrongly_is_refused(training, evaluation, message, tmp_path):
    modules = f"""
    class Mine(Detect):
        def forward(self, x):
            x = [torch.cat([self.cv2[0](x[0]), self.cv3[0](x[0])], 1)]
            return {training} if self.training else ({evaluation}, x)
    """
    spec = spec_of(tmp_path, model_yaml(head="[[2], 1, Mine, [nc]]"), modules, "imgsz=64")
    with pytest.raises(InputError, match=message):
        check_plugins(spec, CPU)


@pytest.mark.parametrize(
    "layers",
    [
        "conv(), timm.layers.BatchNormAct2d(c)",
        "conv(), nn.BatchNorm2d(c, track_running_stats=False)",
        "relu, conv(), relu, nn.BatchNorm2d(c)",
    ],
)
def test_fusing_leaves_alone_a_norm_that_it_would_change(layers, tmp_path):
    modules = f"""
    import timm.layers
    def Mine(c):
        conv, relu = lambda: nn.Conv2d(c, c, 1), nn.ReLU()
        return nn.Sequential({layers})
    ARGUMENTS = {{"Mine": "c1"}}
    """
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    network = network_of(tmp_path, model_yaml("[-1, 1, Mine, []]"), modules)
    fused = reparameterized(with_trained_statistics(network, images))
    torch.testing.assert_close(fused.logits(images), network.logits(images), rtol=1e-3, atol=1e-3)


REP_BLOCK = """
class Rep(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.a, self.b = nn.Conv2d(c, c, 1, bias=False), nn.Conv2d(c, c, 1, bias=False)

    def forward(self, x):
        return self.a(x) + self.b(x) if hasattr(self, "b") else self.a(x)

    def switch_to_deploy(self):
        self.a.weight.data += SHARE * self.b.weight
        del self.b
ARGUMENTS = {"Rep": "c1"}
"""


@pytest.mark.parametrize(("share", "weights_left"), [(1, 32 * 32), (0.9, 2 * 32 * 32)])
def test_a_blocks_own_way_of_fusing_is_used_only_if_it_is_right(share, weights_left, tmp_path):
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    network = network_of(tmp_path, model_yaml("[-1, 1, Rep, []]"), f"{REP_BLOCK}SHARE = {share}")
    fused = reparameterized(with_trained_statistics(network, images))
    assert count_parameters(fused.model[3]) == weights_left
    assert relative_error({0: fused(images)}, {0: network(images).detach()}) < 1e-4


def test_a_p6_network_pads_an_image_whose_maps_would_not_line_up(smoke):
    detector, batch = build_detector(design("config=yolov8n-p6.yaml"), 10), smoke_batch(smoke, 96)
    padded = nn.functional.pad(batch.images, [0, 32, 0, 32], value=114 / 255)
    losses = [
        detector.loss(images, detector.targets(batch.labels, images))
        for images in (batch.images, padded)
    ]
    torch.testing.assert_close(*losses)
    assert detector.size_multiple == 64


@pytest.mark.parametrize("name", ["nn.BatchNorm2d", "torch.nn.BatchNorm2d"])
def test_a_layer_of_torchs_has_its_rule_by_either_name(name, tmp_path):
    assert network_of(tmp_path, model_yaml(f"[-1, 1, {name}, []]")).model[3].num_features == 32
