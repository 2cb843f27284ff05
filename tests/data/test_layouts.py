"""The layouts that labelling tools export, those that are nearly right, and unlabelled splits."""

from pathlib import Path

import pytest

from repro.data import custom
from repro.data.fetch import fetch
from repro.data.readers import visdrone
from repro.data.readers.layouts import detect_layout, read_layout
from repro.data.split import Kind
from repro.errors import InputError
from tests.data.exports import (
    CAR_AND_BUS,
    NAMES,
    VISDRONE_ROWS,
    coco,
    stems,
    without,
    write_source,
)
from tests.support import write_image, write_visdrone, zipped

LINES = "car\nbus\n"
BOTH, ALL = {"train": ["a"], "val": ["b"]}, {"all": ["a"]}
GROUPED = [
    {"id": 0, "name": "vehicles", "supercategory": "none"},
    {"id": 1, "name": "car", "supercategory": "vehicles"},
    {"id": 2, "name": "bus", "supercategory": "vehicles"},
]
SPLIT_FIRST = "train/images/a.jpg train/labels/a.txt valid/images/b.jpg valid/labels/b.txt"
SPLIT_LAST = "images/train/a.jpg labels/train/a.txt images/val/b.jpg labels/val/b.txt"
HIT_UAV = {
    "images": [{"id": 7, "filename": "a.jpg"}],
    "annotation": coco("a.jpg", (0, 1))["annotations"],
    "categories": coco("a.jpg", (0, 1))["categories"],
}
EXPORTS = {
    "roboflow yolo": (
        SPLIT_FIRST,
        {"data.yaml": f"train: ../train/images\nval: ../valid/images\n{NAMES}"},
        BOTH,
    ),
    "roboflow yolo from python": (
        SPLIT_FIRST,
        {"data.yaml": f"train: Cars-1/train/images\nval: Cars-1/valid/images\n{NAMES}"},
        BOTH,
    ),
    "roboflow darknet": (
        "train/a.jpg train/a.txt valid/b.jpg valid/b.txt",
        {"train/_darknet.labels": LINES, "valid/_darknet.labels": LINES},
        BOTH,
    ),
    "roboflow coco": (
        "train/a.jpg valid/b.jpg",
        {
            "train/_annotations.coco.json": coco("a.jpg", categories=GROUPED),
            "valid/_annotations.coco.json": coco("b.jpg", categories=GROUPED),
        },
        BOTH,
    ),
    "roboflow voc": ("train/a.jpg train/a.xml valid/b.jpg valid/b.xml", {}, BOTH),
    "cvat darknet": (
        "obj_train_data/a.jpg obj_train_data/a.txt",
        {"obj.names": LINES, "train.txt": "data/obj_train_data/a.jpg\n"},
        {"train": ["a"]},
    ),
    "cvat ultralytics": (
        "images/Train/a.jpg labels/Train/a.txt images/Validation/b.jpg labels/Validation/b.txt",
        {
            "data.yaml": f"Train: Train.txt\nValidation: Validation.txt\npath: .\n{NAMES}",
            "Train.txt": "data/images/Train/a.jpg",
            "Validation.txt": "data/images/Validation/b.jpg",
        },
        BOTH,
    ),
    "cvat coco": (
        "images/default/day/a.jpg",
        {"annotations/instances_default.json": coco("day/a.jpg", attributes={"score": 0.5})},
        ALL,
    ),
    "cvat voc": (
        "JPEGImages/day/a.jpg Annotations/day/a.xml JPEGImages/b.jpg Annotations/b.xml",
        {"ImageSets/Main/Train.txt": "day/a", "ImageSets/Main/Validation.txt": "b"},
        BOTH,
    ),
    "label studio yolo": (
        "images/a.jpg labels/a.txt",
        {
            "classes.txt": "bus\ncar\n",
            "notes.json": {
                "categories": [{"id": 1, "name": "bus"}, {"id": 0, "name": "car"}],
                "info": {"contributor": "Label Studio"},
            },
        },
        ALL,
    ),
    "label studio coco": (
        "images/a.jpg",
        {"result.json": coco("/data/upload/3/a.jpg", (0, 1), ignore=0, iscrowd=0)},
        ALL,
    ),
    "label studio voc": ("images/a.jpg Annotations/a.xml", {}, ALL),
    "fiftyone yolov4": (
        "data/a.jpg data/a.txt",
        {"obj.names": LINES, "images.txt": "data/a.jpg"},
        ALL,
    ),
    "fiftyone yolov5": (
        SPLIT_LAST,
        {"dataset.yaml": f"path: /gone\ntrain: ./images/train/\nval: ./images/val/\n{NAMES}"},
        BOTH,
    ),
    "fiftyone coco": ("data/a.jpg", {"labels.json": coco("a.jpg")}, ALL),
    "fiftyone voc": ("data/a.jpg labels/a.xml", {}, ALL),
    "labelimg": ("images/a.jpg labels/a.txt", {"labels/classes.txt": LINES}, ALL),
    "text files beside images/": ("images/a.jpg a.txt", {"classes.txt": LINES}, ALL),
    "xml files beside images/": ("images/a.jpg a.xml", {}, ALL),
    "labels/ beside JPEGImages/": ("JPEGImages/a.jpg labels/a.txt", {"obj.names": LINES}, ALL),
    "voc by subfolder": (
        "images/train/a.jpg annotations/train/a.xml images/val/b.jpg annotations/val/b.xml",
        {},
        BOTH,
    ),
    "voc with a conversion left in it": ("images/a.jpg Annotations/a.xml labels/a.txt", {}, ALL),
    "hit-uav": ("train/a.jpg", {"annotations/train.json": HIT_UAV}, {"train": ["a"]}),
    "coco with results": (
        "images/a.jpg",
        {
            "truth/boxes.json": coco("a.jpg"),
            "found/boxes.json": coco("a.jpg", score=1),
            "found/val.json": without(coco("a.jpg", score=0.9), "categories"),
            "runs/val/predictions.json": [],
        },
        ALL,
    ),
    "coco with flags as scores": ("a.jpg", {"labels.json": coco("a.jpg", score=1)}, ALL),
    "yolo with results and a run": (
        SPLIT_LAST,
        {
            "classes.txt": LINES,
            "val.json": coco("b.jpg", score=0.9),
            "model.yaml": "nc: 80\nbackbone: []",
            "runs/train/args.yaml": "name: train\nval: true",
        },
        BOTH,
    ),
}


@pytest.mark.parametrize(("paths", "files", "expected"), EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_its_splits_classes_and_boxes(paths, files, expected, home):
    dataset = custom.add(home, "mine", write_source(home / "source", paths, files))
    splits = {name: dataset.split(name) for name in dataset.index.splits}
    assert {name: split.stems for name, split in splits.items()} == expected
    for split in splits.values():
        assert sorted(split.classes) == ["bus", "car"]
        assert [split.classes[label] for label in split.label] == ["car", "bus"]
        assert (split.boxes.tolist(), split.kind.tolist()) == (CAR_AND_BUS, [Kind.OBJECT] * 2)


VAL = {"annotations/val.json": coco("b.jpg")}
REFUSALS = [
    ("a.jpg", {}, "no label file for .*a.jpg"),
    ("obj_train_data/a.txt", {}, "a.txt, but no images"),
    ("Annotations/a.xml", {}, "a.xml has no image"),
    ("images/a.jpg", {"annotations.xml": "<annotations/>"}, "annotations.xml has no image"),
    ("a.jpg", {"a.json": without(coco("a.jpg"), "annotations")}, "a.json .* lacks `annotations`"),
    ("a.jpg", {"a.json": without(coco("a.jpg"), "categories")}, "a.json, categories: .* required"),
    ("a.jpg", {"a.json": coco("a.jpg", score=0.9)}, "a.json: its annotations have scores"),
    ("a.jpg", {"val.json": ""}, "val.json: Invalid JSON"),
    (SPLIT_LAST, {"data.yaml": "", "obj.names": LINES}, "data.yaml, line 1"),
    (SPLIT_LAST, {"train.txt": "", "obj.names": LINES}, "train.txt lists no images"),
    ("a.jpg", {"data.yaml": NAMES}, "data.yaml has no `train`"),
    ("b.jpg", VAL | {"annotations/train.json": ""}, "train.json: Invalid JSON"),
    ("b.jpg", VAL | {"annotations/my_test.json": '{"info": {'}, "my_test.json: Invalid JSON"),
    ("val/b.jpg", {"val/x.json": coco("b.jpg"), "train/x.json": "{}"}, "train/x.json, images"),
    ("b.jpg", VAL | {"annotations/val2.json": coco("b.jpg")}, "val.json and .*val2.json both"),
    (
        "a.jpg b.jpg",
        VAL | {"annotations/train.json": without(coco("a.jpg"), "annotations")},
        "train.json, annotations: this key is required",
    ),
    (
        "train/images/a.jpg train/labels/a.txt v2/train/images/b.jpg v2/train/labels/b.txt",
        {"v2/data.yaml": f"train: ../train/images\n{NAMES}"},
        "both are there",
    ),
    (
        "JPEGImages/a.jpg JPEGImages/b.jpg Annotations/a.xml",
        {"ImageSets/Main/test.txt": "a\nb"},
        "no label file for b.jpg",
    ),
    (SPLIT_LAST, {"obj.names": LINES, "classes.txt": "bus\ncar"}, "name different classes"),
]


@pytest.mark.parametrize(("paths", "files", "message"), REFUSALS)
def test_a_source_that_is_nearly_right_is_told_what_it_lacks(paths, files, message, home):
    with pytest.raises(InputError, match=message):
        detect_layout(write_source(home / "source", paths, files))


@pytest.mark.parametrize(
    ("paths", "files", "skipped"),
    [
        ("train/a.jpg train/a.xml val/b.jpg", {}, "val"),
        ("train/a.jpg val/b.jpg val/b.txt", {"obj.names": LINES}, "train"),
        ("train/images/a.jpg val/images/b.jpg", {"train/annotations/a.txt": VISDRONE_ROWS}, "val"),
    ],
)
def test_a_folder_for_train_or_val_with_no_labels_is_named(paths, files, skipped, home):
    _, parsed = detect_layout(write_source(home / "source", paths, files))
    assert set(parsed.splits) == {"train", "val"} - {skipped}
    assert any(f"the {skipped} images, which have no labels" in note for note in parsed.notes)


COCO = {"annotations/train.json": coco("a.jpg"), "annotations/val.json": coco("b.jpg")}


@pytest.mark.parametrize(
    ("paths", "files"),
    [
        ("a.jpg b.jpg", COCO | {"test_results.json": {"images": 4, "map50": 0.5}}),
        ("a.jpg b.jpg", COCO | {"runs/test/config.json": {"data": {"images": "test/"}}}),
        ("a.jpg b.jpg", COCO | {"annotations/test_predictions.json": []}),
        ("a.jpg b.jpg", COCO | {"config.yaml": "nc: 2\ntrain:\n  epochs: 3"}),
        (
            "a.jpg b.jpg",
            {"train.json": coco("a.jpg", score=0.9), "val.json": coco("b.jpg", score=0.9)},
        ),
        (SPLIT_LAST, {"obj.names": LINES, "train.txt": "images/train/a.jpg"}),
    ],
)
def test_what_else_a_project_holds_costs_no_split(paths, files, home):
    _, parsed = detect_layout(write_source(home / "source", paths, files))
    assert {split: len(samples) for split, samples in parsed.splits.items()} == {
        "train": 1,
        "val": 1,
    }


@pytest.mark.parametrize("paths", ["{0}/images/a.jpg {0}/Annotations/a.xml", "{0}/a.jpg {0}/a.txt"])
def test_either_folder_that_claims_a_split_can_be_passed_as_advised(paths, home):
    source = write_source(home / "source", f"{paths.format('v1')} {paths.format('v2')}")
    with pytest.raises(InputError, match="Pass just one with --from") as refusal:
        detect_layout(source, ["car", "bus"])
    for folder in str(refusal.value).partition(" both ")[0].split(" and "):
        assert stems(detect_layout(Path(folder), ["car", "bus"])[1]) == {"all": "a"}


UNLABELLED = [
    (
        "images/val/b.jpg labels/val/b.txt images/test/c.jpg",
        {"data.yaml": f"val: images/val\ntest: images/test\n{NAMES}"},
    ),
    ("images/val/b.jpg labels/val/b.txt images/test/c.jpg", {"classes.txt": LINES}),
    ("b.jpg c.jpg", VAL | {"annotations/info_test.json": without(coco("c.jpg"), "annotations")}),
    ("b.jpg c.jpg", VAL | {"annotations/test.json": coco("c.jpg") | {"annotations": []}}),
    (
        "JPEGImages/b.jpg JPEGImages/c.jpg Annotations/b.xml",
        {"ImageSets/Main/val.txt": "b", "ImageSets/Main/test.txt": "c"},
    ),
    ("val/b.jpg val/b.xml test/c.jpg test_plots/d.jpg", {}),
    ("val/images/b.jpg test/images/c.jpg", {"val/annotations/b.txt": VISDRONE_ROWS}),
]


@pytest.mark.parametrize(("paths", "files"), UNLABELLED)
def test_a_test_split_may_have_images_alone(paths, files, home):
    _, parsed = detect_layout(write_source(home / "source", paths, files))
    assert (stems(parsed), parsed.unlabelled) == ({"val": "b", "test": "c"}, {"test"})
    split = custom.add(home, "mine", home / "source").split("test")
    assert (split.labelled, split.boxes.shape) == (False, (0, 4))


def test_an_unlabelled_coco_file_whose_images_were_not_downloaded_is_skipped(home):
    files = VAL | {"annotations/info_test.json": without(coco("c.jpg"), "annotations")}
    _, parsed = detect_layout(write_source(home / "source", "b.jpg", files))
    assert stems(parsed) == {"val": "b"}
    assert "info_test.json" in parsed.notes[0]


def test_visdrones_challenge_is_read_alone_zipped_or_beside_the_rest(home):
    folder = home / "source" / "VisDrone2019-DET-test-challenge"
    write_image(folder / "images" / "c.jpg")
    for source in (folder, zipped(folder, home / f"{folder.name}.zip")):
        assert not custom.add(home, "mine", source).entry("test-challenge").labelled
    assert stems(read_layout(folder, "visdrone")) == {"test-challenge": "c"}
    parsed = read_layout(write_visdrone(home / "source"), "visdrone")
    assert (len(parsed.splits), parsed.unlabelled) == (3, {"test-challenge"})


def test_ultralytics_older_download_of_visdrone_is_read_from_its_annotations(home):
    source = write_visdrone(home / "VisDrone", ["train", "val", "test-dev"], images=1)
    for folder in source.iterdir():
        write_source(folder, f"labels/{next(folder.rglob('*.jpg')).stem}.txt")
    for dataset in (custom.add(home, "mine", source), fetch(home, "visdrone", [source])):
        assert dataset.split("test-dev").count_by_status()["region"] == 1


def test_ultralytics_download_of_visdrone_has_visdrones_classes_and_splits(home):
    labels = {f"labels/{split}/a.txt": "8 0.5 0.5 0.5 0.4" for split in ("train", "val", "test")}
    images = "images/train/a.jpg images/val/a.jpg images/test/a.jpg"
    source = write_source(home / "VisDrone", images, labels)
    fetched = fetch(home, "visdrone", [source])
    assert list(fetched.index.splits) == ["train", "val", "test-dev"]
    assert fetched.split("test-dev").boxes.tolist() == [[10, 9, 20, 12]]
    assert "ignored regions" in read_layout(source, "visdrone").notes[-1]
    assert custom.add(home, "mine", source).index.classes == visdrone.classes()
    assert custom.add(home, "buses", source, classes=["bus"]).entry("val").objects == 1


@pytest.mark.parametrize(
    ("categories", "classes", "ids", "groups"),
    [
        (GROUPED, ["car", "bus"], [1, 2], ["vehicles"]),
        (
            [{**category, "supercategory": "bus"} for category in GROUPED[1:]]
            + [{"id": 0, "name": "bus", "supercategory": "none"}],
            ["car", "bus"],
            [1, 2],
            [],
        ),
        ([*GROUPED[1:], {"id": 0, "name": "van"}], ["van", "car", "bus"], [0, 1, 2], []),
        (
            [{**GROUPED[1], "supercategory": "bus"}, {"id": 2, "name": "bus"}],
            ["car", "bus"],
            [1, 2],
            [],
        ),
    ],
    ids=["a group", "a class's namesake", "merely unused", "a parent with boxes"],
)
def test_only_a_boxless_supercategory_is_no_class(categories, classes, ids, groups, home):
    files = {"val.json": coco("a.jpg", categories=categories)}
    source = write_source(home / "source", "a.jpg", files)
    split = custom.add(home, "mine", source).split("val")
    assert (split.classes, split.category_ids) == (classes, ids)
    assert [classes[label] for label in split.label] == ["car", "bus"]
    parsed = read_layout(source, "coco")
    assert (parsed.groups, len(parsed.category_ids)) == (groups, len(categories))


@pytest.mark.parametrize("flag", [True, 1])
def test_cocos_ignore_flag_gives_an_ignored_box(flag, home):
    source = write_source(home / "source", "a.jpg", {"val.json": coco("a.jpg", ignore=flag)})
    assert custom.add(home, "mine", source).split("val").kind.tolist() == [Kind.IGNORED] * 2


@pytest.mark.parametrize("given", ["truth", "truth/boxes.json"])
def test_coco_images_are_found_in_a_sibling_folder_but_not_in_another_dataset(given, home):
    write_source(home, "other/images/a.jpg", {"truth/boxes.json": coco("a.jpg")})
    with pytest.raises(InputError, match="nowhere under"):
        detect_layout(home / given)
    write_image(home / "images/a.jpg")
    assert custom.add(home, "mine", home / given).split("all").path(0).samefile("images/a.jpg")
