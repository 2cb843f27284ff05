"""Finding a model YAML, its scale and limits, and what of it makes a new run."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.errors import InputError
from repro.recipes import catalog
from repro.recipes.layer_list import parse_layer_list
from repro.recipes.model_files import locate, read_layer_list
from repro.recipes.run_spec import RunSpec
from tests.models.layer_files import IMPORTS, model_yaml, spec_of
from tests.support import QUICK, design, write

GATE = """
class Gate(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.gate = nn.Conv2d(c, 1, 1)

    def forward(self, x):
        return x * self.gate(x).sigmoid()
"""
MODULES = GATE + 'ARGUMENTS = {"Gate": "c1"}\n'
YAML = model_yaml("[-1, 1, Gate, []]")


@pytest.mark.parametrize(
    ("name", "same_as"),
    [
        ("yolov5nu.yaml", "yolov5n.yaml"),
        ("yolov5s6u.yaml", "yolov5s-p6.yaml"),
        ("yolov8n6.yaml", "yolov8n-p6.yaml"),
        ("yolo11.yaml", "yolo11n.yaml"),
    ],
)
def test_ultralytics_other_spellings_are_the_same_run(name, same_as, home):
    assert design(f"config={name}").id == design(f"config={same_as}").id
    assert design(f"config={name}").id != design("config=yolo11s.yaml").id


def test_the_scale_comes_from_the_name_the_recipe_or_the_file(home):
    write(home / "yolo11-mine.yaml", model_yaml())
    write(home / "keyed.yaml", model_yaml(top="scale: s"))
    ways = [
        ["config=yolo11s-mine.yaml"],
        ["config=yolo11-mine.yaml", "scale=s"],
        ["config=keyed.yaml"],
    ]
    assert {design(*keys).layer_list.width for keys in ways} == {0.5}
    assert len({design(*keys).id for keys in ways}) == 1
    assert design("config=yolo11-mine.yaml").layer_list.width == 0.25


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["config=yolo11s.yaml", "scale=n"], "two scales: n from the key model.scale and s from"),
        (["config=yolov9t.yaml", "scale=s"], "has no `scales`"),
        (["config=yolov10n.yaml", "scale=s"], "two scales"),
        (["config=yolo13n.yaml"], "there is no model file"),
        (["config=yolo11n.yaml", "modules=gone.py"], "there is no plug-in file"),
        (["config=rtdetr-l.yaml"], "RT-DETR"),
        (["config=yolov8n-rtdetr.yaml"], "RT-DETR"),
        (["config=yolo11n-seg.yaml"], "segmentation"),
        (["config=yolo26n-obb.yaml"], "oriented boxes"),
        (["config=yolov8n-pose.yaml"], "pose estimation"),
        (["config=yolo11n-cls.yaml"], "classification"),
        (["config=yolov8s-worldv2.yaml"], "open-vocabulary"),
    ],
)
def test_what_cannot_be_a_row_is_refused_by_name(keys, message, home):
    with pytest.raises(InputError, match=message):
        design(*keys)


def test_a_model_saved_over_a_stock_name_wins_only_beside_the_recipe(home, tmp_path, capsys):
    write(home / "yolov8.yaml", model_yaml())
    assert len(read_layer_list(locate("yolov8s.yaml", home)).layers) == 4
    assert len(read_layer_list(locate("yolov8s.yaml", tmp_path)).layers) == 23
    assert capsys.readouterr().err.count("is read from your") == 1


ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a model"),
        ("rows: {baseline: {}}", "is not a model"),
        (model_yaml("[-1, 1, Conv]"), r"line 7: a layer should be \[from, repeats"),
        (model_yaml("[up, 1, Conv, [64]]"), "line 7: from"),
        (model_yaml("[-1, 101, Conv, [64]]"), "line 7: repeats.*100"),
        (model_yaml("[-1, 1, Conv, [.nan]]"), "line 7: nan is not a finite number"),
        (model_yaml(*["[-1, 1, Conv, [64]]"] * 1000), "the limit is 1,000"),
        (model_yaml(top="nc: 3"), "'nc' is given twice"),
        (model_yaml(top="anchors: 3"), "anchor-free"),
        (model_yaml(top="ch: 4"), "3 input channels"),
        (ALIAS_BOMB + model_yaml("[-1, 1, Conv, [*a60]]"), "over 200 values"),
        (ALIAS_BOMB + model_yaml("[-1, 1, Conv, [a60]]"), "over 200 values"),
        (ALIAS_BOMB + model_yaml(top="activation: *a60"), "activation"),
        (model_yaml("&self [-1, 1, Conv, [*self]]"), "over 200 values"),
        (MERGE_BOMB + model_yaml("[-1, 1, Conv]"), "a layer should be"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_gets_its_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_layer_list(str(write(tmp_path / "model.yaml", text)))


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["nc", "x", "("])
)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(SCALARS, inner))
LAYERS = st.lists(st.tuples(VALUES, VALUES, st.just("Conv") | VALUES, st.lists(VALUES)), max_size=2)


@given(LAYERS, st.dictionaries(st.sampled_from(["nc", "scales", "x", "reg_max", "ch"]), VALUES))
def test_any_document_is_refused_in_words_or_can_be_stored(layers, keys):
    head = [[[-1], 1, "Detect", ["nc"]]]
    try:
        layer_list = parse_layer_list({"backbone": layers, "head": head} | keys, "model.yaml")
    except InputError:
        return
    assert layer_list.model_validate_json(layer_list.model_dump_json()).digest == layer_list.digest


@pytest.mark.parametrize(
    ("yaml", "modules"),
    [
        ("# My model\n\n" + YAML.replace(", ", ",  ").replace("\n", "\r\n"), MODULES),
        (YAML.replace("nc: 80", "nc: 10").replace("[1, 0.5, 1024]", "[2, 2, 512]"), MODULES),
        (model_yaml("[-1, 1, block, []]", top="block: Gate\nunused: 1"), MODULES),
        (YAML, MODULES.replace("class", "# A gate.\nclass")),
        (YAML, GATE + 'class Other(Gate):\n    pass\nARGUMENTS = {"Other": "", "Gate": "c1"}'),
    ],
)
def test_what_changes_no_meaning_makes_no_new_run(yaml, modules, tmp_path):
    renamed = spec_of(tmp_path / "moved", yaml, modules, name="renamed.yaml")
    assert renamed.id == spec_of(tmp_path, YAML, MODULES).id


@pytest.mark.parametrize(
    ("yaml", "modules"),
    [
        (YAML.replace("[64, 3, 2]", "[64, 5, 2]"), MODULES),
        (YAML.replace("0.25", "0.3"), MODULES),
        (YAML + "activation: nn.ReLU()", MODULES),
        (YAML + "end2end: true", MODULES),
        (YAML, MODULES.replace("sigmoid", "tanh")),
        (YAML, MODULES.replace('"c1"', '"channels"')),
        (YAML, MODULES + "class Conv(nn.Module):\n    pass"),
        (YAML, MODULES + 'ARGUMENTS["Gate"] = ""'),
    ],
)
def test_what_changes_the_network_makes_a_new_run(yaml, modules, tmp_path):
    assert spec_of(tmp_path / "other", yaml, modules).id != spec_of(tmp_path, YAML, MODULES).id


@pytest.mark.parametrize(
    "comment",
    [
        b"\t# P1",
        "\xa0# P1".encode(),
        " # 骨干网络".encode("gbk"),
        " # \xf0\x9f\x9a\x80\x85 YOLO".encode(),
    ],
)
def test_comments_are_overlooked_as_ultralytics_overlooks_them(comment, tmp_path):
    clean, path = read_layer_list(str(write(tmp_path / "a.yaml", YAML))), tmp_path / "b.yaml"
    path.write_bytes(b"\xef\xbb\xbf" + YAML.encode().replace(b"\n", comment + b"\r\n"))
    assert read_layer_list(str(path)).layers == clean.layers


def test_only_a_rows_own_names_in_all_are_part_of_its_run(tmp_path):
    def run_id(*names):
        return spec_of(tmp_path, YAML, f"{MODULES}__all__ = {list(names)}").id

    assert run_id("Gate") == run_id("Other", "Gate") != run_id("Gate", "Conv")


def test_a_modules_file_that_gives_a_row_nothing_is_no_part_of_its_run(home):
    write(home / "blocks.py", IMPORTS + MODULES)
    assert design("config=yolo11n.yaml", "modules=blocks.py") == design("config=yolo11n.yaml")
    assert design("modules=blocks.py").id == design().id


def test_a_stored_spec_keeps_its_id(tmp_path):
    spec = spec_of(tmp_path, YAML, MODULES)
    assert RunSpec.model_validate_json(spec.model_dump_json()).with_current_digests().id == spec.id


@pytest.mark.parametrize(
    ("model", "unread"),
    [
        ("{config: yolo11n.yaml, neck: bifpn}", "model.neck=bifpn, which a model YAML"),
        (
            "{config: yolo11n.yaml, detector: retinanet}",
            "model.config=yolo11n.yaml, which retinanet",
        ),
        ("{modules: blocks.py}", "model.modules=blocks.py, which yolov8"),
    ],
)
def test_a_row_may_not_state_a_key_that_its_network_ignores(model, unread, tmp_path):
    with pytest.raises(InputError, match=unread):
        catalog.load(write(tmp_path / "study.yaml", f"rows:\n  mine:\n    model: {model}"))


def test_a_run_outlives_its_files_and_an_edit_outdates_it(repro, home):
    write(home / "mine.yaml", YAML), write(home / "blocks.py", IMPORTS + MODULES)
    write(home / "study.yaml", "rows:\n  mine:\n    model: {config: mine.yaml, modules: blocks.py}")
    repro("run", "study.yaml", *QUICK)
    (trained,) = json.loads(repro("report", "study.yaml", "--json").out)

    write(home / "mine.yaml", YAML.replace("[64, 3, 2]", "[64, 5, 2]"))
    assert "an earlier source of mine.yaml" in " ".join(repro("report", "study.yaml").out.split())

    write(home / "mine.yaml", YAML + "- [")
    assert "until this is mended" in repro("report", "study.yaml").err

    (home / "mine.yaml").unlink(), (home / "blocks.py").unlink()
    (kept,) = json.loads(repro("report", "study.yaml", "--json").out)
    assert (kept["seeds"], kept["params"]) == (1, trained["params"])
    assert "Found" in repro("predict", "mine", home / "datasets/smoke/scenes").out


def test_a_missing_yaml_gives_each_row_its_own_scale(repro, home):
    write(home / "mine.yaml", model_yaml())
    write(home / "study.yaml", "model: {config: mine.yaml}\nrows: {n: {}, s: {model: {scale: s}}}")
    repro("run", "study.yaml", *QUICK)
    before = [row["params"] for row in json.loads(repro("report", "study.yaml", "--json").out)]
    (home / "mine.yaml").unlink()
    after = [row["params"] for row in json.loads(repro("report", "study.yaml", "--json").out)]
    assert after == before
    assert before[0] < before[1]
