"""Real runs on splits that leak, change, judge the best epoch, or have no labels."""

import json
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from repro.data import custom
from repro.results.store import Store
from repro.runner import train_run
from tests.data.sources import hinted, write_carpk, write_yolo
from tests.support import write, write_image, write_visdrone, zipped

RECIPE = "settings: {epochs: 2, imgsz: 64, batch: 4}\nrows: {base: {}}"


def run(repro, home, dataset):
    write(home / "idea.yaml", f"dataset: {dataset}\n{RECIPE}")
    return repro("run", "idea.yaml", "--seeds", 1)


def caveat(repro, *options):
    return json.loads(repro("score", "base", "--json", *options).out)["coco"]["caveat"]


def test_a_run_never_sees_val_and_says_when_it_is_scored_on_what_it_saw(home, repro, monkeypatch):
    seen, trainer = [], train_run.Trainer

    def recording(spec, train, *arguments, **options):
        seen.extend(train.split.stems)
        return trainer(spec, train, *arguments, **options)

    monkeypatch.setattr(train_run, "Trainer", recording)
    source = write_yolo(home / "source", train=range(6), val=[0, 1, 9])
    repro("data", "add", "mine", "--from", source)
    assert "2 training images also in val or test" in run(repro, home, "mine").out
    assert seen == ["2", "3", "4", "5"]
    assert caveat(repro) is None
    assert caveat(repro, "--split", "train") == "the run trained on 4 of these 6 images"

    for command in (["predict", "base", source], ["export", "base", "--format", "coco"]):
        assert "source of the dataset" in repro(*command, "--out", source / "out", status=2).err
    repro("score", "base", "--plot", source / "images/val/curves.png", status=2)

    write_yolo(source, train=range(6), val=[5])
    assert "trained on 1 of these 4 images" in caveat(repro)
    assert "mine has changed" in caveat(repro)
    run(repro, home, "mine")
    assert "stale data" in repro("status").out
    repro("report", "idea.yaml", "--out", "report", "--scenes")


def test_test_challenge_is_predicted_and_submitted_but_not_scored(home, repro):
    downloads = home / "downloads"
    source = write_visdrone(home / "source")
    write_image(source / "VisDrone2019-DET-test-challenge/images/unseen.jpg", seed=7)
    downloads.mkdir()
    for split in source.iterdir():
        zipped(split, downloads / f"{split.name}.zip")
    assert (
        "--from PATH"
        in repro("data", "fetch", "visdrone", "--split", "test-challenge", status=2).err
    )
    fetched = repro("data", "fetch", "visdrone", "--from", downloads)
    assert "test-challenge has no labels" in fetched.err
    run(repro, home, "visdrone")
    repro(*hinted(repro("score", "base", "--split", "test-challenge", status=2).err))
    assert ZipFile(home / "submission.zip").namelist() == ["unseen.txt"]


def test_score_gives_the_tables_epoch_on_a_test_split_that_chose_the_best(home, repro):
    repro("data", "fetch", "carpk", "--from", write_carpk(home / "carpk"))
    assert "of the last epoch" in run(repro, home, "carpk").out
    (folder,) = Store(home)
    for file in folder.path.glob("*best*"):
        file.unlink()
    assert "Scoring the last epoch" in repro("score", "base").err
    repro("score", "base", "--checkpoint", "best", status=2)


def test_deep_images_are_announced_when_added(home, repro):
    source = write_yolo(home / "source", val=[0, 1])
    frame = 7700 + np.arange(1200, dtype=np.uint16).reshape(30, 40) // 6
    Image.fromarray(frame).save(source / "images/val/0.png")
    assert "Found 1 image of over 8 bits" in repro("data", "add", "mine", "--from", source).err


@pytest.mark.parametrize("classes", [None, ["zebra", "ant"]])
def test_a_voc_sources_classes_have_one_order_for_results(classes, home, repro):
    for stem, name in {"a": "zebra", "b": "ant"}.items():
        write_image(home / f"voc/{stem}.png", seed=len(name))
        box = "<bndbox><xmin>4</xmin><ymin>3</ymin><xmax>20</xmax><ymax>15</ymax></bndbox>"
        write(
            home / f"voc/{stem}.xml",
            f"<annotation><object><name>{name}</name>{box}</object></annotation>",
        )
        write(
            home / f"found/{stem}.txt",
            f"{(classes or ['ant', 'zebra']).index(name)} 0.3 0.3 0.4 0.4 0.9",
        )
    custom.add(home, "mine", home / "voc", classes=classes)
    scores = json.loads(repro("score", "found", "--dataset", "mine", "--json").out)
    assert round(scores["coco"]["ap50"]) == 100
