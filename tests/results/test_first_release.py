"""A workspace that the first release wrote, by running that release from the git history."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from functools import partial
from types import SimpleNamespace

import pytest

from repro.data.dataset import Dataset
from repro.data.library import open_dataset
from repro.data.staleness import PresentData
from repro.results.history import read_history
from repro.results.store import Store
from repro.workspace import BUNDLED
from tests.data.exports import coco, write_source
from tests.data.sources import add_image, hinted, write_yolo
from tests.results.logs import write_log
from tests.runner.processes import finish, outcomes, start, wait_for
from tests.support import write, zipped

FIRST_RELEASE = "1740867"
RECIPE = """\
dataset: few
settings: {epochs: 2, imgsz: 64, batch: 8, nominal_batch: 8}
rows:
  base: {}
  mine: {model: {attention: "mine.py:Gate"}, loss: "mine.py:loss"}
  centernet: {model: {detector: centernet, backbone: resnet18, slim: true}}
"""
PLUGIN = """\
from torch import nn
from repro.plugins import Conv, iou

class Gate(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gate = Conv(channels, 1, 3, act=False)

    def forward(self, x):
        return x * self.gate(x).sigmoid()

def loss(boxes):
    return 2 * iou(boxes)
"""
RUN = ("run", "idea.yaml", "--seeds", 1, "--threads", 1)
ADDED_SINCE = {"zhang2025/carpk", "zhang2025/shwd", "baseline-at-p2-cost"}  # recipes and rows
FINISHED = [RUN, (*RUN, "--rows", "base", "--set", "loss=mine.py:loss")]
INTERRUPTED = (*RUN, "--rows", "mine", "--set", "epochs=8")
IMAGES = "datasets/smoke/scenes/val/images"


@pytest.fixture(scope="module")
def start_old(tmp_path_factory):
    """Starts one of its commands in a workspace."""
    scratch = tmp_path_factory.mktemp("first-release")
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", FIRST_RELEASE], cwd=BUNDLED, capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip(f"needs a clone that has commit {FIRST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as source:
        source.extractall(scratch / "source", filter="data")

    def start_in(home, *arguments):
        paths = {"PYTHONPATH": str(scratch / "source"), "REPRO_HOME": str(home)}
        return subprocess.Popen(
            [sys.executable, "-m", "repro", *map(str, arguments)],
            env=os.environ | paths | {"OMP_NUM_THREADS": "1"},
            cwd=home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    assert "selftest" not in start_in(scratch, "--help").communicate()[0], "this is today's code"
    return start_in


@pytest.fixture(scope="module")
def first_release(start_old, tmp_path_factory):
    """Its workspace, and what it said there."""
    scratch = tmp_path_factory.mktemp("first-workspace")
    home = scratch / "project"
    write(home / "idea.yaml", RECIPE)
    write(home / "mine.py", PLUGIN)
    write_log(home / "log")
    old_repro = partial(start_old, home)
    finish(old_repro("data", "subset", "few", "--from", "smoke", "--train", 32, "--val", 8))
    finish(old_repro("import", "log"))
    for command in FINISHED:
        finish(old_repro(*command))
    finish(old_repro("predict", "mine", IMAGES, "--out", "old", "--min-score", 0.001))

    process = old_repro(*INTERRUPTED)
    wait_for(lambda: any(map(read_history, home.glob("results/runs/*/progress.csv"))), process)
    process.kill()
    finish(process, -signal.SIGKILL)
    rows = json.loads(old_repro("report", "--json").communicate()[0])
    runs = json.loads(old_repro("status", "--json").communicate()[0])
    interrupted = shutil.copytree(home / "results", scratch / "results")
    finish(old_repro(*INTERRUPTED))
    resumed = outcomes(home)
    shutil.rmtree(home / "results")
    interrupted.rename(home / "results")
    return SimpleNamespace(home=home, rows=rows, runs=runs, resumed=resumed)


def test_its_workspace_reports_the_same_trains_nothing_again_predicts_and_resumes(
    first_release, repro, monkeypatch
):
    def enter(home):
        monkeypatch.chdir(home)
        monkeypatch.setenv("REPRO_HOME", str(home))
        return home

    def figures(rows):
        """All that the first release reported of each row. A claim's text has today's words."""
        keys = first_release.rows[0].keys() - {"recipe", "claims"}
        new = [row for row in rows if {row["recipe"], row["row"]} & ADDED_SINCE]
        assert not any(row["runs"] for row in new)
        # By the changelog's upgrade step, since this recipe's input size is not 640.
        old = [row | {"gflops": row.get("gflops_at_640", row["gflops"])} for row in rows]
        return [
            {key: then[key] for key in keys}
            for row, then in zip(rows, old, strict=True)
            if row not in new
        ]

    home = enter(first_release.home)
    assert sorted(run["state"] for run in first_release.runs) == ["done"] * 4 + ["interrupted"]
    runs = json.loads(repro("status", "--json").out)
    assert [{key: run[key] for key in first_release.runs[0]} for run in runs] == first_release.runs
    assert figures(json.loads(repro("report", "--json").out)) == figures(first_release.rows)

    # Under that release, either of these would have lost runs.
    write(home / "mine.py", f"{PLUGIN}\n\nclass Another(nn.Module):  # new\n    pass\n")
    home = enter(home.rename(home.with_name("renamed")))
    assert figures(json.loads(repro("report", "--json").out)) == figures(first_release.rows)
    for command in FINISHED:
        assert "Runs to train" not in repro(*command).err

    (mine,) = (
        run["id"] for run in first_release.runs if (run["row"], run["epochs"]) == ("mine", 2)
    )
    finish(start(home, "predict", mine, IMAGES, "--out", "new", "--min-score", 0.001))
    old, new = (json.loads((home / out / "predictions.json").read_text()) for out in ("old", "new"))
    assert len(old) > 100
    assert new == old

    assert "Resuming mine after epoch" in finish(start(home, *INTERRUPTED))
    assert [folder.state() for folder in Store(home)] == ["done"] * 5
    assert outcomes(home) == first_release.resumed


def add_then(start_old, home, name, *options):
    """What a run of the first release would have recorded of a dataset that it added."""
    finish(start_old(home, "data", "add", name, "--from", *options))
    return Dataset.read(home / "datasets" / name).for_training()


def test_its_datasets_keep_their_runs_unless_they_leaked(start_old, home, repro):
    photos = write_yolo(home / "photos", train=[])
    for number in range(10):
        add_image(photos, "train", f"photo{number}_jpg.rf.{number:032x}", number)
    held_out = add_then(start_old, home, "held", photos, "--holdout", 0.3)
    leaky = add_then(start_old, home, "leaky", write_yolo(home / "leaky", train=[0, 1], val=[1]))
    present = PresentData(home)
    assert present.compare(held_out).stale is None
    assert present.compare(leaky).stale == "it was trained on 1 image also in val or test"


@pytest.mark.parametrize("moved", [False, True])
def test_its_grouping_category_stays_a_class(moved, start_old, home, repro):
    names = [("vehicles", "none"), ("car", "vehicles"), ("bus", "vehicles")]
    categories = [
        {"id": number, "name": name, "supercategory": parent}
        for number, (name, parent) in enumerate(names)
    ]
    files = {
        f"{split}.json": coco(f"{split}.jpg", categories=categories) for split in ("train", "val")
    }
    source = write_source(home / "source", "train.jpg val.jpg", files)
    used = add_then(start_old, home, "mine", source)
    if moved:
        source = source.rename(home / "elsewhere")
        advice = hinted(repro("data", "stats", "mine", status=2).err)
        repro(*(source if word == "PATH" else word for word in advice))
    assert open_dataset(home, "mine").for_training() == used
    assert used.classes == ["vehicles", "car", "bus"]


def test_a_source_that_is_now_refused_opens_as_it_was_until_it_changes(start_old, home, repro):
    source = write_yolo(home / "source", train=[0, 1, 2], val=[2], test=[9])
    cut = source / "images/test/9.png"
    cut.write_bytes(cut.read_bytes()[:-500])
    add_then(start_old, home, "mine", source)
    assert "9.png is damaged or cut short" in repro("data", "stats", "mine").err
    assert open_dataset(home, "mine").for_training().train_images == 2
    write(source / "labels/val/2.txt", "")
    repro("data", "stats", "mine", status=2)


def test_an_unpacked_copy_whose_zip_is_gone_survives_the_upgrade(start_old, home):
    for version in (1, 2, 3):
        source = write_yolo(home / f"v{version}", train=[version], val=[9])
        archive = zipped(source, home / f"v{version}.zip")
        add_then(start_old, home, "all", archive)
        if version == 1:
            finish(start_old(home, "data", "subset", "few", "--from", "all"))
        archive.unlink()
    assert open_dataset(home, "few").split("train").stems == ["3"]
    images = (home / "datasets/all").rglob("train/*.png")
    assert sorted(image.stem for image in images) == ["1", "2", "3"]
