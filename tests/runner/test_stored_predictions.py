import json
import os
import shutil
import time
from pathlib import Path
from uuid import uuid4
from zipfile import ZipFile

import numpy as np
import pytest

from repro.results.store import Store
from repro.runner import trained

SPLITS = ("val", "train")


@pytest.fixture
def theirs(two_trainings, tmp_path):
    return Store(shutil.copytree(two_trainings[1], tmp_path / "theirs")).find("a")


@pytest.fixture
def exported(repro, monkeypatch):
    """A run's predictions on some splits. With `stored`, making any fails the test."""

    def export(folder, splits=SPLITS, stored=False):
        outs = {split: Path(f"{uuid4()}.json") for split in splits}
        with monkeypatch.context() as patch:
            if stored:
                patch.delattr(trained.TrainedModel, "detect_function")
            for split, out in outs.items():
                repro("export", folder.path, "--format", "coco", "--split", split, "--out", out)
        return [json.loads(out.read_text()) for out in outs.values()]

    return export


def merge(source, target):
    shutil.copytree(source.path, target.path, dirs_exist_ok=True, copy_function=shutil.copy)


def as_first_release(folder):
    result = json.loads(folder.result_file.read_text())
    del result["weights"]
    folder.result_file.write_text(json.dumps(result))
    for file in list(folder.path.glob("predictions-*")):
        file.rename(file.with_stem(file.stem.partition("-by-")[0]))


def predictions_of(folder, exported):
    """Made in a copy, so that the run itself stores no more."""
    copy = shutil.copytree(folder.path, Path(str(uuid4()), folder.id))
    return exported(type(folder)(copy))


@pytest.mark.parametrize("old", [(), ("ours",), ("theirs",), ("ours", "theirs")], ids=str)
def test_after_a_merge_predictions_are_those_of_the_weights_now_there(
    old, run_a, theirs, exported, repro
):
    before, right = exported(run_a), predictions_of(theirs, exported)
    assert all(ours and ours != other for ours, other in zip(before, right, strict=True))
    for name in old:
        as_first_release({"ours": run_a, "theirs": theirs}[name])
    merge(theirs, run_a)
    assert exported(run_a, ["val"], stored=True) == right[:1]
    assert exported(run_a) == right
    repro("remove", "a", "--weights")
    assert exported(run_a, stored=True) == right


def test_predictions_of_replaced_weights_stay_unused_once_no_weights_are_left(
    run_a, theirs, exported, repro
):
    exported(run_a)
    merge(theirs, run_a)
    repro("remove", "a", "--weights")
    assert "has no weights" in repro("score", "a", "--split", "train", status=2).err


def test_weights_that_did_not_give_the_result_are_named_and_followed(
    run_a, theirs, exported, repro
):
    exported(run_a)
    shutil.copy(theirs.weights_file("best"), run_a.path)
    assert exported(run_a, ["train"]) == exported(theirs, ["train"])
    assert "from another training" in repro("score", "a").err


def test_old_predictions_with_no_weights_open_unless_they_predate_the_result(
    run_a, exported, repro
):
    on_val = set(run_a.path.glob("predictions-*"))
    right = exported(run_a)
    (on_train,) = set(run_a.path.glob("predictions-*")) - on_val
    on_train = on_train.with_stem(on_train.stem.partition("-by-")[0])
    as_first_release(run_a)
    repro("remove", "a", "--weights")
    assert exported(run_a) == right
    assert "no weights to check" in repro("score", "a", "--split", "train").err

    os.utime(on_train, (time.time() - 3600,) * 2)
    assert "`touch`" in repro("score", "a", "--split", "train", status=2).err
    on_train.touch()
    assert exported(run_a) == right


def test_the_stray_array_of_numpy_before_2_2_is_not_written_and_not_read(run_a, exported):
    right = exported(run_a, ["val"])
    (file,) = run_a.path.glob("predictions-best-*")
    with np.load(file) as stored:
        arrays = dict(stored)
    assert list(arrays) == ["image", "boxes", "score", "label"]
    np.savez(file, **arrays)
    with ZipFile(file, "a") as archive, archive.open("allow_pickle.npy", "w") as stray:
        np.save(stray, False)
    assert exported(run_a, ["val"], stored=True) == right
