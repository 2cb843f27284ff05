import json
import shutil
from pathlib import Path

import pytest

from repro.results.store import Store
from tests.support import QUICK

FIRST_FORMAT = Path(__file__).parent / "format-1"


@pytest.fixture
def old_run(home):
    """A workspace as the first release wrote it. It must never be regenerated."""
    shutil.copytree(FIRST_FORMAT, home, dirs_exist_ok=True)
    (folder,) = Store(home)
    return folder


def test_the_first_format_opens_whole(old_run, repro):
    assert old_run.run.spec.id == old_run.id
    assert [epoch.epoch for epoch in old_run.history] == [1, 2]
    assert [run["state"] for run in json.loads(repro("status", "--json").out)] == ["done"]
    row = json.loads(repro("report", "table6", "--json").out)[0]
    assert (row["runs"], row["params"]) == ([old_run.id], 3_012_798)
    assert json.loads(repro("report", "imported", "--json").out)[0]["ap50"] == 30
    for name, stored in {"run.json": old_run.run, "result.json": old_run.result}.items():
        written = json.loads((old_run.path / name).read_text())
        assert stored.model_dump(mode="json", exclude_unset=True) == written


def test_the_first_formats_dataset_and_tensors_open(old_run, repro):
    import torch

    from repro.data.dataset import Dataset
    from repro.training.checkpoint import read_tensors

    split = Dataset.read(FIRST_FORMAT / "datasets" / "tiny").split("val")
    assert (split.boxes[0].tolist(), split.count_by_status()["region"]) == ([0, 2, 10, 12], 1)
    assert torch.equal(
        read_tensors(FIRST_FORMAT / "tensors.safetensors")[0]["x"], torch.arange(3.0)
    )


@pytest.mark.parametrize(
    ("content", "said"), [('{"format": 99}', "newer release"), ('{"for', "damaged")]
)
def test_a_record_that_cannot_be_read_is_named_and_left_alone(content, said, old_run, repro):
    old_run.result_file.write_text(content)
    assert said in repro("report", status=2).err
    assert old_run.result_file.read_text() == content


def test_workspaces_merge_by_copying_and_a_finished_run_stays_finished(home, repro, tmp_path):
    repro("run", "table6", "--rows", "bifpn", *QUICK)
    (done,) = Store(home)
    unfinished = tmp_path / "elsewhere" / done.id
    unfinished.mkdir(parents=True)
    shutil.copy(done.path / "run.json", unfinished)
    (unfinished / "progress.csv").write_text("epoch,ap50,ap\n1,0,0\n")
    for source in (unfinished.parent, FIRST_FORMAT / "results" / "runs"):
        shutil.copytree(source, home / "results" / "runs", dirs_exist_ok=True)
    runs = json.loads(repro("status", "--json").out)
    assert [(run["state"], run["epochs_done"]) for run in runs] == [("done", 2)] * 2


def test_a_run_that_is_running_is_not_removed(old_run, repro):
    old_run.result_file.unlink()
    old_run.log("Started.")
    with old_run.claim():
        assert "is running" in repro("remove", old_run.id, status=2).err
    assert old_run.state() == "interrupted"
    repro("remove", old_run.id[:4])
    assert not old_run.path.exists()
