import json
import re

import pytest

from repro.errors import InputError
from repro.recipes import catalog
from repro.recipes.changes import parse_assignments
from repro.recipes.choices import FAMILIES, reads
from repro.recipes.consistency import inconsistencies
from repro.recipes.design import Design
from repro.recipes.recipe import Conditions
from repro.recipes.run_spec import revision_of, specify
from repro.recipes.starter import json_schema
from repro.workspace import BUNDLED
from tests.support import design


def load(folder, text, encoding="utf-8"):
    (folder / "mine.yaml").write_bytes(text.encode(encoding))
    return catalog.load(folder / "mine.yaml")


def run_ids(*names):
    recipes = catalog.find(list(names)).values()
    return [specify(recipe.design(row), "data", 0).id for recipe in recipes for row in recipe.rows]


def test_tables_2_4_5_and_6_have_22_rows_and_16_distinct_runs():
    ids = run_ids("table2", "zhang2025/table4", "table5", "table6")
    assert (len(ids), len(set(ids))) == (22, 16)


def test_lius_table_4_is_two_runs_of_his_table_3():
    assert set(run_ids("per-class")) < set(run_ids("losses"))


@pytest.mark.parametrize("name", ["table6", "ablation", "zhang2025/table6", "zhang2025/ablation"])
def test_a_recipe_is_found_by_any_of_its_names(name):
    assert list(catalog.find([name])) == ["zhang2025/table6"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("table3", "liu2023/table3 or zhang2025/table3"),
        ("table4", "liu2023/table4 or zhang2025/table4"),
        ("tabel6", "Did you mean 'table6'"),
        ("gone.yaml", "no recipe file gone.yaml"),
    ],
)
def test_a_name_that_is_unclear_gets_the_choices(name, message):
    with pytest.raises(InputError, match=message):
        catalog.find([name])


def test_the_papers_disagreements_with_themselves_are_found():
    found = inconsistencies(catalog.built_in())
    assert [re.sub(r" in \S+\d", "", one.says) for one in found] == [
        "AP50 of ciou is 40.1, 33.3.",
        "AP50 of wiou-v3 is 40.7, 41.0.",
        "AP50 of bifpn-c3ghost is 98.7, 98.3, 98.3.",
        "mAP50-95 of bifpn-c3ghost is 92.5, 92.4, 92.4.",
        "mAP50-95 of bifpn is 92.2, 92.2, 92.5.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows:\n  a:\n    model: {nod: c3}", r"line 3, rows.a.model: .*Did you mean 'node'"),
        ("rows:\n  a:\n    model: {node: c3gost}", r"line 3, .*Did you mean 'c3ghost'"),
        ("rows:\n  a: {}\nsettings:\n  assigner: wide", r"line 4, .*Did you mean 'widened'"),
        ("rows:\n  a: {settings: {epochs: many}}", r"line 2, .*integer.*'many'"),
        ("rows:\n  a: {settings: {lr0: nan}}", "finite"),
        ("rows:\n  a: {settings: {imgsz: 100}}", "multiple of 32"),
        ("rows:\n  a: {}\n  a: {}", "line 3: 'a' is given twice"),
        ("rows:\n  a: {\n", "line 3"),
        ("rows:\n  base: {}\nbaseline: bas", "Did you mean 'base'"),
        ("- a\n- b", "expected `key: value`"),
        ("", "has no rows"),
        ("extends: mine.yaml", "extends itself"),
        ("grid: {nek: [pan]}", "Did you mean 'neck'"),
        ("rows: !!python/object/apply:os.getcwd []", "line 1"),
        pytest.param("#" * 1_000_001, "over the limit", id="huge"),
    ],
)
def test_a_faulty_recipe_is_refused_with_its_place(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_yaml_as_people_write_it(encoding, tmp_path):
    text = "title: Café\r\n\r\nsettings: {lr0: 1e-3, epochs: 010, assigner: 2023}\r\n"
    text += "rows:\r\n  no:\r\n  1.10: {}"
    recipe = load(tmp_path, text, encoding)
    settings = recipe.design("no").settings
    assert (settings.lr0, settings.epochs, settings.assigner) == (0.001, 10, "2023")
    assert (recipe.title, list(recipe.rows)) == ("Café", ["no", "1.10"])


def test_a_grid_gives_a_row_for_each_combination(tmp_path):
    recipe = load(tmp_path, "grid:\n  neck: [pan, bifpn]\n  loss: [ciou, wiou-v3]")
    assert list(recipe.rows) == ["pan-ciou", "pan-wiou-v3", "bifpn-ciou", "bifpn-wiou-v3"]
    last = recipe.design("bifpn-wiou-v3")
    assert (last.model.neck, last.loss.box) == ("bifpn", "wiou-v3")


def test_extending_keeps_rows_and_notes_what_changes_under_the_claims(tmp_path):
    added = load(tmp_path, "extends: table6\nrows:\n  mine: {loss: eiou}")
    assert (len(added.rows), added.departs) == (9, [])
    changed = load(tmp_path, "extends: table6\nsettings: {epochs: 30}")
    assert changed.departs == ["epochs=30"]
    assert changed.design("bifpn").settings.patience == 50


@pytest.mark.parametrize(
    ("changes", "for_gains", "for_orderings"),
    [
        ("settings: {epochs: 30}", ["epochs=30"], ["epochs=30"]),
        ("dataset: shwd", ["dataset=shwd"], ["dataset=shwd"]),
        ("protocol: coco", ["protocol=coco"], ["protocol=coco"]),
        ("baseline: c", ["baseline=c"], []),
        ("rows: {a: {loss: giou}}", ["loss.box=giou"], ["loss.box=giou"]),
        ("rows: {c: {loss: giou}, d: {}}", [], []),
        ("settings: {epochs: 30}\norderings: []", ["epochs=30"], []),
    ],
)
def test_any_change_under_an_inherited_claim_is_noted(changes, for_gains, for_orderings, tmp_path):
    bases = {
        "rows: {a: {}, b: {loss: eiou, claimed: {gain: {ap50: 5}}}, c: {}}": for_gains,
        "rows: {a: {}, b: {loss: eiou}, c: {}}\n"
        "orderings: [{says: It wins., better: [b], worse: [a]}]": for_orderings,
    }
    for base, expected in bases.items():
        (tmp_path / "base.yaml").write_text(base)
        assert load(tmp_path, f"extends: base.yaml\n{changes}").departs == expected


def test_set_changes_shared_settings_and_not_what_a_row_tests():
    conditions = Conditions(changes=parse_assignments(["imgsz=320", "epochs=2"]))
    controls, detectors = catalog.find(["controls", "detectors"]).values()
    assert controls.design("baseline", conditions).settings.imgsz == 320
    assert controls.design("baseline-960", conditions).settings.imgsz == 960
    assert controls.kept_against("baseline-960", conditions) == ["imgsz=960"]
    assert detectors.design("centernet", conditions).settings.epochs == 2


@pytest.mark.parametrize(
    ("row", "unread"),
    [
        (
            "{model: {detector: retinanet, backbone: darknet}, loss: wiou-v3}",
            "model.backbone=darknet, loss.box=wiou-v3, which retinanet",
        ),
        ("{model: {detector: centernet, neck: pan}}", "model.neck=pan"),
        ("{model: {detector: faster-rcnn}, settings: {assigner: widened}}", "assigner=widened"),
        ("{model: {detector: cascade-rcnn}, smoke: {loss: {box_gain: 1}}}", "loss.box_gain=1"),
        ("{model: {slim: true}}", "model.slim=True, which yolov8"),
    ],
)
def test_a_key_that_a_row_states_and_its_family_ignores_is_refused(row, unread, tmp_path):
    with pytest.raises(InputError, match=f"mine.yaml: row odd states {unread}"):
        load(tmp_path, f"rows:\n  odd: {row}")


def test_every_key_is_read_by_some_family():
    """One that none reads would be dropped from every run."""
    for key in design().flat():
        assert any(reads(family, key) for family in FAMILIES), key


def test_a_shared_key_is_for_the_rows_that_read_it(home, repro):
    text = "loss: wiou-v3\nrows:\n  other: {model: {detector: retinanet}}\n"
    recipe = load(home, text + "  yolo: {}")
    specs = [specify(recipe.design(row), "test", 0) for row in recipe.rows]
    assert specs == [design("detector=retinanet"), design("loss=wiou-v3")]
    plan = ("run", "mine.yaml", "--dry-run", "--json")
    assert "No row" not in repro(*plan).err
    assert "reads loss.box=wiou-v3" in repro(*plan, "--set", "detector=centernet").err
    refused = repro("run", "table6", "--smoke", "--set", "detector=centernet", status=2)
    assert "which centernet does not read" in refused.err


def test_a_runs_id_follows_what_it_computes():
    same = [(), ("fusion=concat",), ("ratio=0.9",), ("epochs=300",), ("lr0=1e-2",)]
    assert len({design(*changes).id for changes in same}) == 1
    others = [
        ("epochs=299",),
        ("neck=bifpn",),
        ("loss=inner-iou",),
        ("loss=inner-iou", "ratio=0.9"),
    ]
    ids = {design(*changes).id for changes in [(), *others]}
    ids |= {design().replace(seed=1).id, specify(Design(), "other data", 0).id}
    assert len(ids) == 7


def test_the_first_releases_defaults_hold_for_as_long_as_its_revision_does():
    """An id leaves defaults out, so a changed default needs a new revision, or runs go stale."""
    stored = next((BUNDLED / "tests/results/format-1/results/runs").glob("*/run.json"))
    spec = json.loads(stored.read_text())["spec"]
    changed = parse_assignments(
        ["imgsz=64", "epochs=2", "batch=8", "nominal_batch=8", "close_mosaic=2"]
    )
    for section, values in Design().model_dump().items():
        expected = values | changed.get(section, {}) | {"fusion": "concat"}
        unchanged = spec[section] == {key: expected[key] for key in spec[section]}
        assert unchanged or revision_of(Design()) > spec["revision"], section


def test_the_shipped_schema_is_current():
    assert json.loads((BUNDLED / "recipes/recipe.schema.json").read_text()) == json.loads(
        json_schema()
    )
