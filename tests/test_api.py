"""From Python, beside the commands."""

import json
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient

from repro.api import load, predict, score
from repro.devices.guest import as_guest
from repro.devices.tuning import configure_torch
from repro.errors import InputError
from repro.results.store import Store
from repro.workspace import BUNDLED
from tests.checkpoints import saved, stock_model
from tests.cuda.card import CUDA
from tests.support import write

RECIPE = {
    "dataset": "smoke",
    "settings": {"epochs": np.int64(2), "imgsz": 64, "batch": 4, "nominal_batch": 4},
    "rows": {"baseline": {}, "mine": {"loss": "mine.py:loss"}},
}
IMAGES = "datasets/smoke/scenes/val/images"


@pytest.fixture(scope="module")
def trained_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("api")
    write(
        home / "mine.py",
        "from repro.plugins import ciou\n\ndef loss(boxes):\n    return 2 * ciou(boxes)",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        study = load(RECIPE, home, name="idea")
    assert study.run(rows="baseline", seeds=[4]).seeds.tolist() == [1, 0]
    study.run(rows="mine", seeds=[4], device="cpu")
    return home


@pytest.fixture
def study(trained_home, home):
    shutil.copytree(trained_home, home, dirs_exist_ok=True)
    return load(RECIPE, name="idea")


def test_a_dict_is_a_recipe_that_the_commands_report_too(study, repro):
    frame = study.results()
    assert (frame.row.tolist(), frame.seeds.tolist()) == (["baseline", "mine"], [1, 1])
    assert "\nidea\n" in repro("report").out
    assert load(RECIPE | {"title": "Another"}, name="idea").name != study.name


def test_histories_are_those_of_the_runs(study, home):
    epochs, folder = study.histories(), Store(home).find("mine")
    assert epochs[["row", "seed", "epoch"]].values.tolist() == [
        [row, 4, epoch] for row in ("baseline", "mine") for epoch in (1, 2)
    ]
    assert epochs[epochs.run == folder.id].box_loss.tolist() == [
        epoch.losses["box"] for epoch in folder.history
    ]


def test_score_gives_what_the_command_does(study, repro, home):
    options = {"split": "train", "errors": True, "protocol": "coco", "imgsz": 96}
    flags = ["--split", "train", "--errors", "--protocol", "coco", "--imgsz", 96]
    ours = json.loads(json.dumps(score("mine", plot="curves.png", **options)))
    assert ours == json.loads(repro("score", "mine", *flags, "--json").out)
    assert (home / "curves-confusion.png").exists()


def test_predict_gives_what_the_command_does(study, repro, home):
    weights = saved(stock_model(), home / "best.pt")
    boxes = predict(weights, IMAGES, min_score=0.001)
    repro("predict", weights, IMAGES, "--min-score", 0.001, "--out", "theirs")
    expected = json.loads((home / "theirs/predictions.json").read_text())
    assert boxes.to_dict("records") == expected != []
    assert (Path(boxes.attrs["folder"]) / "scene000.png").exists()
    assert list(predict("mine", [IMAGES], min_score=0.999).columns) == list(boxes.columns)


@pytest.mark.parametrize("form", ["markdown", "latex"])
def test_report_writes_what_the_command_does_and_names_its_figures(form, study, repro, home):
    files = study.report("ours", format=form, columns="ap50,ap75", scene_rows="mine")
    options = ["--format", form, "--columns", "ap50,ap75", "--scene-rows", "mine"]
    repro("report", study.name, "--out", "theirs", *options)
    assert {"idea-learning", "idea-precision", "scenes-idea"} <= files.keys()
    for file in files.values():
        assert file.read_bytes() == (home / "theirs" / file.name).read_bytes()


def test_no_call_changes_the_process(study, monkeypatch):
    monkeypatch.delattr("repro.devices.tuning.tune_malloc")
    threads, random_state = torch.get_num_threads(), torch.get_rng_state()
    study.run(
        rows="baseline", seeds=np.arange(1), threads=threads + 1, changes={"epochs": 1, "batch": 64}
    )
    study.results(split="train", columns="gflops_fused")
    predict("mine", IMAGES)
    assert torch.get_num_threads() == threads
    assert torch.get_rng_state().equal(random_state)


@pytest.mark.parametrize("new_name", [False, True])
def test_a_notebooks_tf32_is_put_back_by_either_name(new_name, card):
    matmul = torch.backends.cuda.matmul
    try:
        if new_name:
            matmul.fp32_precision = "tf32"
        else:
            torch.set_float32_matmul_precision("medium")
        with as_guest():
            configure_torch(CUDA)
            assert matmul.fp32_precision == "ieee"
        assert matmul.fp32_precision == "tf32"
        assert new_name or torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_values_can_be_given_as_python_has_them(study, home, monkeypatch):
    monkeypatch.setenv("HOME", str(home / "me"))
    predict("mine", Path(IMAGES), out="~/found", device="cpu")
    assert (home / "me/found/predictions.json").exists()
    assert len(study.results(columns="ap50, ap", half=False, slice=False)) == 2
    study.run(rows="baseline, mine", seeds=[np.int64(4)], changes={"assigner": 2023})
    write(home / "sub/other.py", "")
    mine = load({"root": "sub", "rows": {"a": {"loss": "other.py:f"}}}).recipe.rows["a"]
    assert mine.loss.box == f"{home}/sub/other.py:f"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.results(colums="ap"), "Did you mean 'columns'"),
        (lambda study: study.results(checkpoint="first"), "unknown checkpoint"),
        (lambda study: study.report("out", format="pdf"), "unknown format"),
        (lambda study: study.run(seeds=[-1]), "--seeds"),
        (lambda study: score("mine", spilt="val"), "Did you mean 'split'"),
        (lambda study: score("mine", plot="a.gif"), ".png or .pdf"),
        (lambda study: predict("mine", IMAGES, min_score=2), "--min-score"),
        (
            lambda study: load({"rows": {"a": {"model": {"nek": "pan"}}}}),
            "^recipe, rows.a.model: .*Did you mean 'neck'",
        ),
        (lambda study: load({"rows": {"a": print}}), "only text, numbers"),
    ],
)
def test_a_mistake_is_an_input_error(call, message, study):
    with pytest.raises(InputError, match=message):
        call(study)


def test_the_colab_notebook_runs_and_keeps_its_cache_off_the_drive(home, monkeypatch):
    """With a stand-in for Colab's own module. The cell that installs repro is tagged to skip."""
    mount = "import os\n\ndef mount(path):\n    os.makedirs(f'{path}/MyDrive')"
    write(home / "google/colab/drive.py", mount)
    monkeypatch.setenv("PYTHONPATH", str(BUNDLED))
    notebook = nbformat.read(BUNDLED / "docs/colab.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": home}}).execute()
    assert [folder.state() for folder in Store(home / "drive/MyDrive/repro")] == ["done"] * 2
    assert list(home.glob("cache/*/*.rgb"))
    assert not list(home.glob("drive/**/*.rgb"))
    assert any("image/png" in output.get("data", ()) for output in notebook.cells[-1].outputs)
