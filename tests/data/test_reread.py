"""A dataset that is read from its source again keeps what it knew."""

import json
import shutil

from repro.data import custom
from repro.data.library import open_dataset
from repro.scoring.image_ids import by_file_name
from tests.data.sources import add_image, write_yolo
from tests.support import write, write_image

MANIFEST = """\
{title: Mine, credit: us, terms: None., layout: coco, classes: [bus, car], rename: {Car: car},
 splits: {train: {images: 1}, val: {images: 1}}}
"""


def test_a_holdout_that_left_out_test_images_survives_a_move(tmp_path):
    source = write_yolo(tmp_path / "p/source", train=range(10), test=[0, 1, 20])
    before = custom.add(tmp_path / "p/home", "mine", source, holdout=0.25).index.fingerprints
    (tmp_path / "p").rename(tmp_path / "q")
    assert open_dataset(tmp_path / "q/home", "mine").index.fingerprints == before


def test_a_subset_whose_parent_is_gone_still_leaves_out_its_test_images(home, repro):
    source = write_yolo(home / "source", train=range(6), val=[9], test=[0, 1])
    custom.add(home, "mine", source)
    repro("data", "subset", "few", "--from", "mine")
    shutil.rmtree(home / "datasets/mine")
    add_image(source, "train", "7", 7)
    assert open_dataset(home, "few").training_splits()[0].stems == ["2", "3", "4", "5", "7"]


def test_a_subset_cannot_take_its_parents_name_in_another_case(home, repro):
    custom.add(home, "mine", write_yolo(home / "source", train=[0], val=[9]))
    assert "subset of itself" in repro("data", "subset", "Mine", "--from", "mine", status=2).err


def test_a_manifest_renames_and_adds_to_a_coco_sources_classes(home, repro):
    write_image(home / "source/val/a.jpg")
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 30}],
        "categories": [{"id": 7, "name": "Car"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 7, "bbox": [1, 1, 9, 9]}],
    }
    write(home / "source/val/_annotations.coco.json", json.dumps(document))
    write(home / "mine.yaml", MANIFEST)
    repro("data", "fetch", "mine.yaml", "--from", "source", "--split", "val")
    val = open_dataset(home, "mine").split("val")
    assert (val.classes, val.category_ids, val.label.tolist()) == (["bus", "car"], [8, 7], [1])


def test_a_dot_in_a_stem_is_not_taken_for_a_suffix(tmp_path):
    source = write_yolo(tmp_path / "source", train=[0], val=[9])
    for seed, stem in enumerate(["f", "f.1"], 1):
        add_image(source, "val", stem, seed)
    val = custom.add(tmp_path, "mine", source).split("val")
    found = by_file_name(["f.1", "f", "f.1.png", "f.png"], val, str)
    assert [val.stems[index] for index in found] == ["f.1", "f", "f.1", "f"]
