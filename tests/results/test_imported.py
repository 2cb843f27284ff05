"""Telling runs apart, and the stored table."""

import json
import re
import subprocess
import sys

import pytest

from repro.api import load
from repro.errors import InputError
from repro.workspace import BUNDLED
from tests.results.logs import imported, lines, stock_arguments, stock_run
from tests.support import write
from tests.test_docs import commands_on


def test_six_public_runs_import(real_data, repro):
    rows = json.loads(
        repro("import", *sorted((real_data / "ultralytics-runs").iterdir()), "--json").out
    )
    assert [(row["imported"], row["seeds"]) for row in rows] == [(True, 1)] * 6
    assert [round(row["ap50"], 2) for row in rows[:3]] == [54.98, 56.02, 56.12]


def test_a_loss_ablation_that_changed_its_batch_is_flagged(real_data, repro):
    said = repro("import", *sorted((real_data / "ultralytics-runs").glob("baseline_*"))).out
    assert "baseline_wiou is not comparable with baseline_ciou: batch 9 against 18." in said
    assert "Imported" in said


def test_folders_can_be_the_seeds_of_one_row_and_importing_again_changes_nothing(home, repro):
    folders = [
        stock_run(home / f"run{seed}", f"1,0.5,0.4,0.{seed + 3},0.2\n", seed=seed)
        for seed in (0, 1)
    ]
    for _ in range(2):
        (row,) = json.loads(repro("import", *folders, "--row", "mine", "--json").out)
        assert (row["seeds"], row["ap50"]) == (2, 35)
    other = stock_run(home / "other", "1,0,0,0,0\n", seed=2, batch=8)
    assert "differs from run0 in batch" in repro("import", other, "--row", "mine", status=2).err


def test_another_run_of_the_same_name_does_not_replace_the_first(home, repro):
    repro("import", stock_run(home / "a" / "train"))
    assert "--row" in repro("import", stock_run(home / "b" / "train", "1,0,0,0,0\n"), status=2).err


def test_a_refused_run_can_have_its_own_row_and_keeps_its_gain(home, repro):
    repro("import", stock_run(home / "a/train", lines(30)))
    _, other = imported(repro, stock_run(home / "b/train", lines(40)), "--row", "other")
    assert (other["gain"], other["runs"]) == (10, ["train@other"])


def test_the_same_figures_from_other_arguments_are_another_run(home, repro):
    repro("import", stock_run(home / "a/train"))
    assert "--row" in repro("import", stock_run(home / "b/train", batch=8), status=2).err


def test_folders_of_one_name_become_rows_with_telling_names(home, repro):
    folders = [
        stock_run(home / name, lines(ap50))
        for name, ap50 in {"a/runs/train": 30, "b/runs/train": 40, "c/train": 30, "x": 20}.items()
    ]
    repro("import", *folders, folders[0])
    rows = imported(repro, stock_run(folders[1], lines(40, 45)))  # trained further
    assert {row["row"]: (row["gain"], *row["runs"]) for row in rows} == {
        "a/runs/train": (None, "a/runs/train"),
        "b/runs/train": (15, "b/runs/train"),
        "c/train": (0, "c/train"),
        "x": (-10, "x"),
    }
    assert "a/runs/train and c/train are in different rows" in repro("report", "imported").out


def test_a_run_that_was_resumed_since_replaces_its_import(home, repro):
    repro("import", stock_run(home / "run", lines(10, 20), model="yolov8n.pt"))
    log = lines(10, 20, 19, 30, epochs=[1, 2, 2, 3])
    (row,) = imported(repro, stock_run(home / "run", log, model="w/last.pt", resume=True, batch=8))
    assert (row["seeds"], row["ap50"], row["model"]) == (1, 30, "resumed from last.pt")


def test_seeds_with_the_same_figures_count_once_and_say_so(home, repro):
    for row, ap50 in {"base": 30, "mine": 40}.items():
        folders = [stock_run(home / f"{row}{seed}", lines(ap50), seed=seed) for seed in range(3)]
        rows = imported(repro, *folders, "--row", row)
    assert [(row["seeds"], row["gain_low"]) for row in rows] == [(1, None)] * 2
    assert "mine0, mine1 and mine2 logged the same figures" in rows[1]["caveat"]


def test_a_repeat_with_the_same_seed_is_not_dropped_in_silence(home, repro):
    folders = [stock_run(home / name) for name in ("a/train", "b/train")]
    assert "a/train, with seed 0" in repro("import", *folders, "--row", "mine", status=2).err


def test_imports_at_once_lose_nothing(home, repro):
    # Each waits between reading and writing, so without the lock all would start from nothing.
    script = """
import sys, time
from pathlib import Path
from repro.results import imported
write = imported.write_stored
imported.write_stored = lambda *what: (time.sleep(0.5), write(*what))
imported.import_runs(Path.cwd(), [Path(sys.argv[1])], "t")
"""
    folders = [stock_run(home / f"run{number}", lines(number)) for number in range(3)]
    processes = [subprocess.Popen([sys.executable, "-c", script, folder]) for folder in folders]
    assert [process.wait() for process in processes] == [0] * 3
    assert len(json.loads(repro("report", "t", "--json").out)) == 3


@pytest.mark.parametrize(
    "damage", ['{"format": 2, "ro', '{"format": 2, "rows": {}}', '{"format": 2, "rows": {"a": []}}']
)
def test_a_damaged_table_stops_no_other(damage, home, repro):
    write(home / "results/imported/broken.json", damage)
    assert imported(repro, stock_run(home / "run"))[0]["ap50"] == 30
    repro("report", "table6")
    assert "broken.json" in repro("report", "broken", status=2).err


def store_in_the_first_format(home, **ap50s):
    """Runs that are all called `train`, as release 0.1.0 stored them."""

    def run(ap50):
        epoch = {"epoch": 1, "ap50": ap50, "ap": ap50 / 2, "precision": 50, "recall": 40}
        settings = {"model": "n.pt", "data": "data.yaml", "epochs": "1", "cos_lr": "0"}
        return {"name": "train", "seed": 0, "settings": settings, "history": [epoch]}

    rows = {row: [run(ap50)] for row, ap50 in ap50s.items()}
    return write(home / "results/imported/imported.json", json.dumps({"format": 1, "rows": rows}))


def test_the_first_format_gives_the_gain_between_runs_of_one_name(home, repro):
    store_in_the_first_format(home, base=30, mine=40)
    assert json.loads(repro("report", "imported", "--json").out)[1]["gain"] == 10


def test_the_first_format_is_compared_on_what_it_kept_until_imported_again(home, repro):
    file = store_in_the_first_format(home, train=30)
    arguments = stock_arguments(model="n.pt", data="/harbour/data.yaml", epochs=1)
    folders = [
        stock_run(home / "forest", lines(40), **arguments | {"data": "/forest/data.yaml"}),
        stock_run(home / "other", lines(50), **arguments | {"cos_lr": True, "amp": False}),
    ]
    assert [row["confounds"] for row in imported(repro, *folders)] == [
        [],
        [],
        ["amp 0 against not recorded", "cos_lr 1 against 0"],
    ]
    assert json.loads(file.read_text())["format"] == 2
    assert "kept only some arguments of train" in repro("report", "imported").out

    said = repro("import", stock_run(home / "train", lines(30), **arguments)).out
    assert "with train: data /forest/data.yaml against /harbour/data.yaml." in said
    assert "kept only some" not in said


def test_importing_again_mends_an_appended_log_of_the_first_format(home, repro):
    store_in_the_first_format(home, train=30)
    log = lines(30, 20, epochs=[1, 1])
    folder = stock_run(home / "train", log, model="n.pt", data="data.yaml", epochs=1, amp=False)
    assert [row["ap50"] for row in imported(repro, folder)] == [20]


def test_the_importing_page_works_as_written(home, repro):
    for number, name in enumerate(("ciou", "wiou", "seed0", "seed1")):
        stock_run(home / "runs/detect" / name, lines(30 + number), seed=int(name == "seed1"))
    for arguments in commands_on(BUNDLED / "docs/importing.md"):
        shown = repro(*arguments).out
    assert re.search(r"^mine .* 2 *$", shown, re.M)


@pytest.fixture
def mine(repro, home):
    for name, ap50 in {"ciou": 30, "wiou": 32}.items():
        stock_run(home / name, lines(ap50))
    repro("import", "ciou", "wiou", "--table", "mine")


def test_an_imported_table_is_listed_and_has_a_status(mine, repro):
    assert "mine" in repro("list").out
    assert "wiou" in repro("status").out
    runs = json.loads(repro("status", "mine", "--json").out)
    assert [run["row"] for run in runs] == ["ciou", "wiou"]
    assert json.loads(repro("list", "mine", "--json").out)[0]["rows"] == ["ciou", "wiou"]
    for command in ("list", "status"):  # to a script, all that these give can be run
        assert "mine" not in repro(command, "--json").out


def test_the_api_reads_an_imported_table_and_cannot_run_it(mine):
    assert load("mine").results().ap50.tolist() == pytest.approx([30, 32])
    with pytest.raises(InputError, match="nothing to run"):
        load("mine").run()


def test_removing_an_import_leaves_the_logs(mine, repro, home):
    repro("remove", "mine:wiou")
    assert [row["row"] for row in json.loads(repro("report", "mine", "--json").out)] == ["ciou"]
    repro("remove", "mine")
    assert "mine" not in repro("status").out
    assert (home / "wiou" / "results.csv").exists()


@pytest.mark.parametrize(
    "options",
    [
        ["--protocol", "coco"],
        ["--split", "test"],
        ["--imgsz", 960],
        ["--errors"],
        ["--columns", "sizes"],
        ["--columns", "latency"],
        ["--scenes", "--out", "page"],
    ],
    ids=str,
)
def test_what_logs_cannot_give_is_refused(options, mine, repro):
    assert not repro("report", "mine", *options, status=2).out
