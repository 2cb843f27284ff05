"""Arguments of plug-ins, and ultralytics' names for our settings."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.detectors.build import build_detector
from repro.errors import InputError
from repro.recipes import catalog
from repro.recipes.changes import parse_assignments
from repro.recipes.design import LossSpec
from repro.recipes.recipe import Conditions
from repro.recipes.run_spec import specify
from repro.report.sweeps import sweeps
from repro.runner.plan import plan
from tests.plugins.test_check import check
from tests.report.tables import analyse
from tests.support import QUICK, design, write

PIECES = """from torch import nn
from repro.plugins import iou
def loss(boxes, k=1, m=1): return k * m * iou(boxes)
def other(boxes): return iou(boxes)
class Gate(nn.Conv2d):
    def __init__(self, channels, kernel=(1, 1), *, bias=True):
        super().__init__(channels, channels, kernel, padding="same", bias=bias)
"""


def load(home, text):
    write(home / "p.py", PIECES)
    return catalog.load(write(home / "idea.yaml", text))


def arguments(recipe, *assignments):
    conditions = Conditions(changes=parse_assignments(list(assignments)))
    return {row: recipe.design(row, conditions).loss.arguments("box") for row in recipe.rows}


def test_a_module_is_built_with_its_arguments(home):
    row = "{model: {attention: {use: p.py:Gate, kernel: [3, 5], bias: false}}}"
    spec = specify(load(home, f"rows: {{a: {row}}}").design("a"), "data", 0)
    gates = [one for one in build_detector(spec, 3).modules() if type(one).__name__ == "Gate"]
    assert [(gate.kernel_size, gate.bias) for gate in gates] == [((3, 5), None)] * 3


def test_every_way_to_write_an_argument_is_one_run_and_another_value_is_another(home):
    recipe = load(
        home,
        """rows:
  long: {loss: {box: {use: p.py:loss, k: 2, m: 0.5}}}
  short: {loss: {use: p.py:loss, m: 5e-1, k: 2}}
  flat: {loss: {box: p.py:loss, box.k: 2, box.m: 0.5}}
  other: {loss: {use: p.py:loss, k: 3, m: 0.5}}
""",
    )
    long, short, flat, other = (specify(recipe.design(row), "test", 0).id for row in recipe.rows)
    assert long == short == flat == design("loss=p.py:loss", "box.k=2", "loss.box.m=.5").id != other


SCALARS = st.integers() | st.booleans() | st.none() | st.floats(-1e300, 1e300)


@given(SCALARS | st.lists(SCALARS | st.lists(SCALARS, max_size=3), max_size=3))
def test_a_value_survives_being_typed_and_being_stored(value):
    typed = LossSpec.model_validate({"box": "p.py:loss", "box.k": repr(value)})
    stored = LossSpec.model_validate(json.loads(typed.model_dump_json()))
    assert repr(stored.arguments("box")) == repr({"k": value})


def test_a_row_with_another_piece_drops_the_shared_ones_arguments(home):
    rows = "{a: {}, b: {loss: {box.m: 3}}, c: {loss: p.py:other}, d: {loss: ciou}}"
    recipe = load(home, f"loss: {{use: p.py:loss, k: 2}}\nrows: {rows}")
    assert arguments(recipe) == {"a": {"k": 2}, "b": {"k": 2, "m": 3}, "c": {}, "d": {}}


def test_set_replaces_an_argument_unless_rows_differ_in_it(home):
    recipe = load(
        home,
        "rows: {base: {}}\ngrid: {loss: [{use: p.py:loss, m: 7}], loss.box.k: [2, 3]}",
    )
    assert arguments(recipe, "box.k=9", "box.m=8") == {
        "base": {},
        "loss-7-2": {"k": 2, "m": 8},
        "loss-7-3": {"k": 3, "m": 8},
    }
    assert arguments(recipe, "loss=p.py:other", "box.m=8")["loss-7-2"] == {"k": 2, "m": 7}


def test_a_row_that_keeps_its_piece_against_set_keeps_the_shared_arguments_too(home):
    recipe = load(home, "loss: {use: p.py:loss, k: 2}\nrows: {a: {}, b: {loss: p.py:loss}}")
    assert arguments(recipe, "loss=eiou") == {"a": {}, "b": {"k": 2}}


def test_an_argument_that_no_row_takes_is_pointed_out(home, capsys):
    conditions = Conditions(smoke=True, changes=parse_assignments(["loss.box.k=2"]))
    plan(home, {"idea": load(home, "rows: {a: {}}")}, conditions)
    assert "No row of idea reads loss.box.k" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("loss: {use: ciou, k: 2}", "only a plug-in"),
        ("loss: {box.k: 2}", "row a states loss.box.k, but box is ciou"),
        ("loss: {box: {k: 2}}", "name the piece"),
        ("loss: {use: p.py:loss, k: {a: 1}}", "should be a finite number"),
        ("loss: {use: p.py:loss, k: 1e999}", "should be a finite number"),
        ("loss: {use: p.py:loss, k: p.py:other}", "cannot be another plug-in"),
        ("model: {neck: {use: bifpn}}", "neck"),
    ],
)
def test_arguments_that_cannot_apply_are_refused(row, message, home):
    with pytest.raises(InputError, match=message):
        load(home, f"rows:\n  a:\n    {row}")


@pytest.mark.parametrize(
    ("signature", "change", "message"),
    [
        ("boxes, constant=1", "constnt=2", "line 4: .*Did you mean 'constant'"),
        ("boxes", "constant=2", "takes no arguments"),
        ("boxes, constant, k=1", "k=2", "needs the argument `constant`"),
        ("boxes, constant=1", "constant=1.2.8", "the text '1.2.8'"),
        ("boxes, **more", "boxes=2", "gets `boxes` from repro"),
    ],
)
def test_arguments_are_checked_against_the_signature(signature, change, message, home):
    with pytest.raises(InputError, match=message):
        check(home, "loss", f"def Block({signature}): return iou(boxes)", f"box.{change}")


def test_a_run_with_other_arguments_is_named_as_an_earlier_version(home, repro):
    load(home, "rows: {a: {loss: {use: p.py:loss, k: 2}}}")
    repro("run", "idea.yaml", *QUICK)
    load(home, "rows: {a: {loss: {use: p.py:loss, m: 2}}}")
    assert "trained with loss.box.k=2, no loss.box.m" in repro("report", "idea.yaml").out


def test_each_number_that_rows_differ_in_alone_is_a_sweep():
    designs = {"base": {"loss.box": "ciou", "imgsz": 640}}
    for k in (4, 1, 2):
        for imgsz in (640, 960):
            designs[f"{k}-{imgsz}"] = {"loss.box": "p.py:loss", "loss.box.k": k, "imgsz": imgsz}

    def swept(**recipe):
        table = analyse({row: [30] for row in designs}, designs=designs, recipe=recipe).table
        return {
            key: [[row.name for row in rows] for rows in series] for key, series in sweeps(table)
        }

    assert swept() == {"loss.box.k": [["1-640", "2-640", "4-640"], ["1-960", "2-960", "4-960"]]}
    assert swept(grid={"imgsz": [640, 960]})["imgsz"][0] == ["4-640", "4-960"]


@pytest.mark.parametrize(
    ("key", "value", "ours"),
    [
        ("cos_lr", "true", "schedule: cosine"),
        ("scale", "0.5", "scale_jitter"),
        ("pretrained", "true", "init"),
        ("nbs", "64", "nominal_batch"),
        ("box", "7.5", "loss.box_gain"),
        ("lr", "0.1", "lr0"),
    ],
)
def test_an_ultralytics_name_is_answered_with_ours(key, value, ours, home):
    with pytest.raises(InputError, match=f"`{ours}`"):
        parse_assignments([f"{key}={value}"])
    with pytest.raises(InputError, match=f"line 2.*`{ours}`"):
        load(home, f"rows: {{a: {{}}}}\nsettings: {{{key}: {value}}}")
