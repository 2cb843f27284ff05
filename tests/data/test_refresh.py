"""A dataset follows its source, and a subset its parent."""

import os
import shutil

import numpy as np
import pytest

from repro.data import convert, custom
from repro.data.library import open_dataset
from repro.data.staleness import PresentData
from repro.errors import InputError
from tests.data.exports import coco, write_source
from tests.data.sources import add_image, hinted, write_yolo
from tests.support import write, write_visdrone, zipped


def sizes(dataset):
    return {name: entry.images for name, entry in dataset.index.splits.items()}


def copies(home):
    return [path.name for path in home.glob("datasets/*/unpacked/*/*")]


def test_an_unchanged_source_is_not_read_again(home, monkeypatch):
    custom.add(home, "mine", write_yolo(home / "source", train=range(4), val=[9]))
    custom.subset(home, "few", "mine", {"train": 2, "val": 1})
    monkeypatch.delattr(convert, "read_image_info")
    before = [file.stat().st_mtime_ns for file in home.glob("datasets/*/dataset.json")]
    assert sizes(open_dataset(home, "few")) == {"train": 2, "val": 1}
    assert [file.stat().st_mtime_ns for file in home.glob("datasets/*/dataset.json")] == before


def test_a_new_subfolder_and_a_new_split_are_noticed(home):
    source = write_yolo(home / "yolo", train=range(2), val=[9])
    custom.add(home, "yolo", source)
    add_image(source, "train/night", "dark", 5)
    assert sizes(open_dataset(home, "yolo")) == {"train": 3, "val": 1}

    source = write_visdrone(home / "drones", ["train"])
    custom.add(home, "drones", source)
    shutil.move(write_visdrone(home / "later") / "VisDrone2019-DET-val", source)
    assert sizes(open_dataset(home, "drones")) == {"train": 2, "val": 2}


def test_a_label_saved_while_the_images_are_read_is_noticed(home, monkeypatch):
    source, read = write_yolo(home / "source", train=[0], val=[9]), convert.read_image_info

    def read_during_an_edit(path):
        write(source / "labels/val/9.txt", "")
        return read(path)

    with monkeypatch.context() as patch:
        patch.setattr(convert, "read_image_info", read_during_an_edit)
        assert custom.add(home, "mine", source).entry("val").objects == 2
    assert open_dataset(home, "mine").entry("val").objects == 0


def test_a_holdout_keeps_its_fraction_as_the_source_grows(home):
    source = write_yolo(home / "source", train=range(10))
    custom.add(home, "mine", source, holdout=0.2)
    write_yolo(source, train=range(10, 20))
    assert sizes(open_dataset(home, "mine")) == {"train": 16, "val": 4}


def test_a_subset_follows_its_parent(home):
    source = write_yolo(home / "source", train=range(20))
    custom.add(home, "all", source, holdout=0.5)
    custom.subset(home, "few", "all", {"train": 6, "val": 4})
    custom.subset(home, "fewer", "few", {"train": 2, "val": 2})
    parent = custom.add(home, "all", source, classes=["bus"], holdout=0.5, seed=1)
    for name, expected in {"fewer": [2, 2], "few": [6, 4]}.items():
        subset = open_dataset(home, name)
        assert (subset.index.classes, list(sizes(subset).values())) == (["bus"], expected)
        for split in ("train", "val"):
            assert set(subset.split(split).stems) <= set(parent.split(split).stems)
    with pytest.raises(InputError, match="subset of itself"):
        custom.subset(home, "all", "fewer", {"train": 1, "val": 1})

    drawn = open_dataset(home, "few").for_training()
    shutil.rmtree(parent.folder)
    os.utime(source / "data.yaml")
    assert open_dataset(home, "few").for_training() == drawn


def test_a_copied_workspace_keeps_its_subsets(tmp_path):
    source = write_yolo(tmp_path / "source", train=range(6), val=[8, 9])
    custom.add(tmp_path / "here", "all", zipped(source, tmp_path / "data.zip"))
    before = custom.subset(tmp_path / "here", "few", "all", {"train": 3, "val": 1}).for_training()
    there = shutil.copytree(tmp_path / "here", tmp_path / "there")
    shutil.rmtree(tmp_path / "here")
    subset = open_dataset(there, "few")
    assert subset.for_training() == before
    assert subset.split("train").path(0).is_relative_to(there)


@pytest.mark.parametrize(
    ("carry", "workspace"), [(shutil.copytree, "."), (shutil.move, "."), (shutil.move, "work")]
)
def test_an_edit_in_a_copied_or_moved_project_makes_its_runs_stale(carry, workspace, tmp_path):
    source = write_yolo(tmp_path / "here/data", train=range(2), val=[9])
    used = custom.add(tmp_path / "here" / workspace, "mine", source).for_training()
    there = carry(tmp_path / "here", tmp_path / "there")
    write(there / "data/labels/val/9.txt", "1 0.5 0.5 0.1 0.1")
    assert PresentData(there / workspace).compare(used).stale


def test_a_coco_source_may_hold_the_workspace(home):
    files = {"annotations/train.json": coco("a.jpg"), "annotations/val.json": coco("b.jpg")}
    used = custom.add(home, "mine", write_source(home, "a.jpg b.jpg", files)).for_training()
    assert open_dataset(home, "mine").for_training() == used


def test_a_users_own_dataset_json_is_not_replaced(home):
    source = write_source(home / "datasets/cars", "a.jpg", {"dataset.json": coco("a.jpg")})
    labels = (source / "dataset.json").read_text()
    with pytest.raises(InputError, match="is not ours"):
        custom.add(home, "cars", source)
    assert (source / "dataset.json").read_text() == labels


def test_the_holdout_hint_works_after_the_zip_is_deleted(home, repro):
    archive = zipped(write_yolo(home / "source", train=range(10)), home / "data.zip")
    custom.add(home, "mine", archive)
    archive.unlink()
    repro(*hinted(repro("run", "table6", "--dataset", "mine", status=2).err))
    assert open_dataset(home, "mine").training_splits()[1].path(0).exists()


def test_the_advice_for_a_moved_source_gives_back_the_same_data(home, repro):
    source = write_yolo(home / "source", train=range(14))
    custom.add(home, "all", source, classes=["bus"], holdout=0.3, seed=4)
    before = custom.subset(home, "few", "all", {"train": 3, "val": 2}).for_training()
    moved = source.rename(home / "elsewhere")
    advice = hinted(repro("data", "stats", "few", status=2).err)
    assert "replaces" not in repro(*(moved if word == "PATH" else word for word in advice)).err
    assert open_dataset(home, "few").for_training() == before

    replacing = repro("data", "add", "few", "--from", moved, "--holdout", 0.5).err
    assert "replaces the earlier few" in replacing
    repro(*hinted(replacing))
    assert open_dataset(home, "few").for_training() == before


def test_unpacked_copies_that_nothing_uses_are_deleted(home):
    source, archive = write_yolo(home / "source", train=range(2), val=[9]), home / "data.zip"
    custom.add(home, "mine", zipped(source, archive))
    custom.subset(home, "few", "mine", {"train": 1, "val": 1})
    zipped(write_yolo(source, train=range(3), val=[9]), archive)
    assert sizes(open_dataset(home, "mine"))["train"] == 3
    assert copies(home) == ["data"]
    assert open_dataset(home, "few").split("train").path(0).exists()

    write(source / "labels/val/9.txt", "broken")
    with pytest.raises(InputError, match=r"bad\.zip/labels/val/9\.txt, line 1"):
        custom.add(home, "mine", zipped(source, home / "bad.zip"))
    assert copies(home) == ["data"]
    custom.add(home, "mine", write_yolo(home / "plain", val=[0]))
    assert copies(home) == []


def test_an_unpacked_copy_stays_if_it_is_in_use_or_the_only_one(home):
    source, plain = write_yolo(home / "source", val=[1]), write_yolo(home / "plain", val=[0])
    for name in ("shared", "only"):
        added = custom.add(home, name, zipped(source, home / f"{name}.zip"))
        if name == "shared":
            custom.add(home, "user", added.split("val").root)
        else:
            (home / "only.zip").unlink()
        custom.add(home, name, plain)
    assert open_dataset(home, "user").split("val").path(0).exists()
    assert len(list(home.glob("datasets/only/only-*/images/val/1.png"))) == 1


@pytest.mark.parametrize("keep", [0, 300, -30])
def test_a_damaged_split_is_rebuilt(home, keep):
    added = custom.add(home, "mine", write_yolo(home / "source", val=range(3)))
    boxes, file = added.split("val").boxes, added.labels_path("val")
    file.write_bytes(file.read_bytes()[:keep])
    assert np.array_equal(open_dataset(home, "mine").split("val").boxes, boxes)

    file.write_bytes(bytes(400) + file.read_bytes()[400:])
    with pytest.raises(InputError, match="Repeat the command"):
        open_dataset(home, "mine").split("val")
    assert np.array_equal(open_dataset(home, "mine").split("val").boxes, boxes)


def test_a_damaged_index_is_mended_by_adding_again(home, repro):
    source = write_yolo(home / "source", val=[0])
    write(custom.add(home, "mine", source).folder / "dataset.json", "{")
    assert "is damaged" in repro("data", "stats", "mine", status=2).err
    repro("data", "add", "mine", "--from", source)
    repro("data", "stats", "mine")


def test_a_folder_name_that_is_not_utf8_is_named(home, repro):
    source = write_yolo(home / os.fsdecode(b"donn\xe9es"), val=[0])
    assert "donn?es is not UTF-8" in repro("data", "add", "mine", "--from", source, status=2).err
