"""What a table says when its data has changed, leaks, or is a test split."""

import json
import shutil

import pytest

from repro.data import custom
from repro.data.library import open_dataset
from repro.recipes import catalog
from repro.recipes.recipe import Conditions
from repro.runner.plan import plan, register
from repro.workspace import BUNDLED
from tests.data.sources import write_carpk, write_yolo
from tests.support import write, write_image

RECIPE = """\
dataset: mine
rows:
  base: {claimed: {ap50: 30}}
  new: {loss: eiou, claimed: {ap50: 35}}
"""


def finish_runs(home, gain_at_last=5, dataset=None):
    """Give the recipe's runs the record of a real one, with a clear gain at the best epoch."""
    real = next((BUNDLED / "results/runs").iterdir())
    recipes = catalog.find([str(write(home / "idea.yaml", RECIPE))])
    for number, folder in enumerate(register(plan(home, recipes, Conditions(), dataset=dataset))):
        result = json.loads((real / "result.json").read_text())
        for checkpoint, gain in {"best": 5, "last": gain_at_last}.items():
            ap50 = 30 + gain * (folder.row == "new") + number**2 / 100
            result["scores"][checkpoint]["ultralytics-8.0"]["ap50"] = ap50
        write(folder.result_file, json.dumps(result))
        shutil.copy(real / "history.csv", folder.history_file)


def new_rows(repro, *options):
    rows = json.loads(repro("report", "idea.yaml", "--json", *options).out)
    return [row for row in rows if row["row"] == "new"]


@pytest.fixture
def source(home):
    source = write_yolo(home / "source", train=range(4), val=[8, 9])
    custom.add(home, "mine", source)
    finish_runs(home)
    return source


@pytest.mark.parametrize(
    "change",
    [
        lambda source: write(source / "labels/val/8.txt", "1 0.5 0.5 0.2 0.2"),
        lambda source: write_image(source / "images/train/0.png", seed=77),
        lambda source: write(source / "labels/val/8.txt", "not a label"),
        lambda source: custom.add(source.parent, "mine", source, classes=["bus"]),
        lambda source: write_yolo(source, train=range(4), val=[8, 9], test=[0]),
    ],
)
def test_a_table_on_changed_data_says_so_everywhere_and_fails_the_check(change, source, repro):
    repro("report", "idea.yaml", "--check")
    change(source)
    assert "stale data" in repro("report", "idea.yaml", "--check", status=1).err
    for form in ([], *(["--format", name] for name in ("markdown", "latex", "csv"))):
        assert "stale data" in repro("report", "idea.yaml", *form).out.lower()
    (row,) = new_rows(repro)
    assert (row["verdict"], row["result"], row["seeds"]) == ("not comparable", "stale", 3)
    assert "stale data" in row["caveat"]
    assert all("stale data" in run["caveat"] for run in json.loads(repro("status", "--json").out))


def test_todays_table_comes_first_and_an_undone_edit_restores_the_old_one(source, home, repro):
    label = source / "labels/val/8.txt"
    original, (old,) = label.read_text(), new_rows(repro)
    write(label, "1 0.5 0.5 0.2 0.2")
    finish_runs(home)
    assert [row["verdict"] for row in new_rows(repro)] == ["supported", "not comparable"]
    assert new_rows(repro)[1]["runs"] == old["runs"]
    repro("report", "idea.yaml", "--check")
    write(label, original.replace("\n", "\r\n"))
    assert new_rows(repro)[0] == old


def test_a_table_stands_when_its_data_is_just_not_here(source, home, repro):
    expected = new_rows(repro)
    for folder in (source, home / "datasets"):
        shutil.rmtree(folder)
        assert new_rows(repro) == expected


def test_the_count_of_images_left_out_is_in_the_report(home, repro):
    custom.add(home, "mine", write_yolo(home / "source", train=range(6), val=[0, 1, 9]))
    finish_runs(home)
    note = "2 training images also in val or test: left out of training"
    (row,) = new_rows(repro)
    assert (row["caveat"], row["verdict"]) == (note, "supported")
    for form in ([], ["--format", "markdown"], ["--format", "latex"]):
        shown = repro("report", "idea.yaml", *form).out
        assert note in shown
        assert "Trained on 4 images" in shown


def test_the_visdrone_protocol_on_labels_without_regions_is_named(source, repro):
    assert new_rows(repro)[0]["caveat"] is None
    assert "no ignored regions" in new_rows(repro, "--protocol", "visdrone")[0]["caveat"]
    assert "no ignored regions" in repro("report", "idea.yaml", "--protocol", "visdrone").out


def test_a_gain_at_the_best_epoch_alone_is_no_result(home, repro):
    custom.add(home, "mine", write_yolo(home / "source", train=range(4), val=[9]))
    finish_runs(home, gain_at_last=0)
    (row,) = new_rows(repro)
    assert (row["checkpoint"], row["verdict"], row["result"]) == ("best", "inconclusive", "unclear")
    assert row["gain_low"] > 4
    assert "not at the last" in repro("report", "idea.yaml", "--check", status=1).err


def test_a_table_on_a_test_split_shows_the_last_epoch(home, repro):
    repro("data", "fetch", "carpk", "--from", write_carpk(home / "carpk"))
    assert open_dataset(home, "carpk").for_training().val == "test"
    finish_runs(home, gain_at_last=2, dataset="carpk")
    (default,), (best,) = new_rows(repro), new_rows(repro, "--checkpoint", "best")
    assert (default["checkpoint"], round(default["gain"])) == ("last", 2)
    assert (best["checkpoint"], round(best["gain"])) == ("best", 5)
