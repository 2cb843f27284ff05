"""YOLO sources, read beside the installed ultralytics."""

import numpy as np
import pytest

from repro.data import custom
from repro.data.readers.layouts import detect_layout, read_layout
from repro.errors import InputError
from repro.models.stock import ultralytics_attribute
from tests.data.exports import NAMES, stems, write_source
from tests.support import write, zipped

SPLITS = "train: images/train\nval: images/val\n"
POSE = "0 0.7 0.6 0.2 0.3"


def write_dataset(root, tag=""):
    paths = "images/train/{0}a.jpg labels/train/{0}a.txt images/val/{0}b.jpg labels/val/{0}b.txt"
    return write_source(root, paths.format(tag))


@pytest.mark.parametrize(
    "text",
    [
        SPLITS + NAMES,
        "path: {home}/v2\n" + SPLITS + NAMES,
        "path: v2\n" + SPLITS + NAMES,
        "path:\ntrain: images/train\nvalidation: images/val\nnc: 3\n",
        "train: ../images/train\nval: ../images/val\nnames: {{1: bus, 0: car}}\n",
        "train: ../v2/images/train\nval: {home}/v1/images/val\n" + NAMES,
        "train: [images/train, ../v2/images/train]\nval: images/val\n" + NAMES,
        "path: {home}/v2\ntrain: ../v1/images/train\nval: images/val\n" + NAMES,
    ],
)
def test_a_data_yaml_gives_the_images_and_names_that_ultralytics_finds(text, home):
    write_dataset(home / "v2", "new-")
    file = write(write_dataset(home / "v1") / "data.yaml", text.format(home=home))
    theirs = ultralytics_attribute("data.utils.check_det_dataset")(str(file), autodownload=False)
    parsed = read_layout(file, "yolo")
    assert parsed.classes == [name for _, name in sorted(theirs["names"].items())]
    for split, samples in parsed.splits.items():
        folders = {str(sample.image.parent) for sample in samples}
        assert folders == set(np.atleast_1d(theirs[split]))
    assert list(parsed.splits) == ["train", "val"]
    assert not any("moved" in note for note in parsed.notes)


@pytest.mark.parametrize(
    ("text", "subfolder"),
    [
        ("path: /old/project/data\n" + SPLITS, "data"),
        ("path: C:\\Users\\me\\data\n" + SPLITS, ""),
        ("path: ../datasets/gone\n" + SPLITS, ""),
        ("train: /content/cars/images/train\nval: /content/cars/images/val\n", ""),
        ("train: D:\\cars\\images\\train\nval: D:\\cars\\images\\val\n", ""),
    ],
)
def test_a_dataset_that_moved_as_a_whole_is_read_with_a_note(text, subfolder, home):
    write_dataset(home / "source" / subfolder)
    parsed = read_layout(write(home / "source/data.yaml", text + NAMES), "yolo")
    assert stems(parsed) == {"train": "a", "val": "b"}
    assert "seems to have moved" in parsed.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images/train\nval: /mnt/night/images/val\n", "cannot find /mnt/night"),
        ("train: /mnt/day/images/train\nval: /mnt/night/images/val\n", "cannot find /mnt/day"),
        ("path: ../half\n" + SPLITS, "`path` is ../half, looked for .*/half/images/val"),
        ("path: /old/data\n" + SPLITS, "could now be .*data/images/train or .*source/images/train"),
    ],
)
def test_a_missing_folder_is_not_swapped_for_another(text, message, home):
    write_dataset(write_dataset(home / "source") / "data")
    write_source(home / "half", "images/train/c.jpg labels/train/c.txt")
    with pytest.raises(InputError, match=message):
        read_layout(write(home / "source/data.yaml", text + NAMES), "yolo")


def test_a_zip_is_read_and_not_the_folder_that_its_path_names(home):
    write_dataset(home / "original", "old-")
    write(write_dataset(home / "copy") / "data.yaml", f"path: {home}/original\n{SPLITS}{NAMES}")
    dataset = custom.add(home, "mine", zipped(home / "copy", home / "copy.zip"))
    assert dataset.split("val").stems == ["b"]


def test_a_list_of_images_may_have_moved_but_may_not_lack_one(home):
    source = write_dataset(home / "source")
    write(source / "data.yaml", f"train: train.txt\nval: lists/val.txt\n{NAMES}")
    write(source / "train.txt", "./images/train/a.jpg\n")
    listing = write(source / "lists/val.txt", "/content/cars/images/val/b.jpg\n")
    assert stems(read_layout(source, "yolo")) == {"train": "a", "val": "b"}
    write(listing, listing.read_text() + "/content/cars/images/val/gone.jpg\n")
    with pytest.raises(InputError, match=r"val.txt, line 2: there is no image"):
        read_layout(source, "yolo")


@pytest.mark.parametrize(
    ("files", "given", "expected"),
    [
        ({}, ["kite", "raft"], ["kite", "raft"]),
        ({"data.yaml": SPLITS}, ["kite", "raft"], ["kite", "raft"]),
        ({"data.yaml": SPLITS + "nc: 2"}, ["kite", "raft"], ["kite", "raft"]),
        ({"data.yaml": SPLITS + "nc: 2"}, ["class_1"], ["class_0", "class_1"]),
        ({"data.yaml": SPLITS + "nc: 2", "classes.txt": "car\nbus"}, None, ["car", "bus"]),
        ({"data.yaml": SPLITS + "names: my.txt", "my.txt": "a car\nbus"}, None, ["a car", "bus"]),
        ({"data.yaml": NAMES}, ["bus", "car"], ["car", "bus"]),
        ({"obj.names": "car\nbus\n\n"}, ["bus", "car"], ["car", "bus"]),
    ],
)
def test_the_users_names_count_only_where_the_source_has_none(files, given, expected, home):
    source = write_source(write_dataset(home / "source"), "", files)
    layout, parsed = detect_layout(source, given)
    assert (layout, parsed.classes) == ("yolo", expected)
    assert stems(parsed) == {"train": "a", "val": "b"}


def test_labels_with_no_names_ask_for_all_of_them(home, repro):
    add = ("data", "add", "mine", "--from", write_dataset(home / "source"))
    for too_few in ((), ("--classes", "car")):
        assert "classes 0 to 1" in repro(*add, *too_few, status=2).err
    assert "with the classes car, bus" in repro(*add, "--classes", "car,bus").out


def labelled(home, rows, keys=""):
    files = {"labels/val/b.txt": rows, "data.yaml": f"val: images/val\n{NAMES}{keys}"}
    return write_source(home / "source", "images/val/b.jpg", files)


@pytest.mark.parametrize("num_keypoints", [0, 2, 17])
def test_polygons_and_poses_give_the_boxes_that_ultralytics_makes(num_keypoints, home):
    generator = np.random.default_rng(0)
    lengths = [4 + 3 * num_keypoints] * 20 if num_keypoints else 2 * generator.integers(3, 30, 20)
    rows = "\n".join(f"1 {' '.join(map(str, generator.random(length)))}" for length in lengths)
    source = labelled(home, rows, f"kpt_shape: [{num_keypoints}, 3]" if num_keypoints else "")
    files = (str(source / "images/val/b.jpg"), str(source / "labels/val/b.txt"))
    verify = ultralytics_attribute("data.utils.verify_image_label")
    theirs = verify((*files, "", False, 2, num_keypoints, 3, False))[1]
    xywh = read_layout(source, "yolo").splits["val"][0].boxes
    np.testing.assert_allclose(xywh[:, :2] + xywh[:, 2:] / 2, theirs[:, 1:3], atol=1e-6)
    np.testing.assert_allclose(xywh[:, 2:], theirs[:, 3:], atol=1e-6)


def test_boxes_and_polygons_may_share_a_file(home):
    source = labelled(home, "0 0.5 0.5 0.5 0.4\n1 0.5 0.5 0.9 0.1 0.1 0.5\n")
    boxes = custom.add(home, "mine", source).split("val").boxes
    assert boxes.tolist() == [[10, 9, 20, 12], [4, 3, 32, 12]]


def test_oriented_boxes_are_not_taken_for_keypoints(home):
    generator = np.random.default_rng(0)
    angles = generator.uniform(0, 6, (50, 1)) + np.arange(4) * np.pi / 2
    offsets = generator.uniform(0.01, 0.2, (50, 1, 1)) * np.dstack([np.cos(angles), np.sin(angles)])
    corners = (generator.uniform(0.2, 0.8, (50, 1, 2)) + offsets).reshape(-1, 8)
    source = labelled(home, "\n".join(f"0 {' '.join(map(str, row))}" for row in corners))
    assert len(read_layout(source, "yolo").splits["val"][0].boxes) == 50


@pytest.mark.parametrize(
    ("row", "kpt_shape"),
    [
        (f"{POSE} 0.65 0.5 0.75 0.7", [2, 2]),
        ("0 0.5 0.5 0.6 0.6 0.25 0.25 0.75 0.7", [2, 2]),
        (f"{POSE} 0.65 0.5 2 0.75 0.7 1", [2, 3]),
        (f"{POSE} 0.65 0.5 1 0 0 0", [2, 3]),
        (f"{POSE} 0.65 0.5 2", [1, 3]),
    ],
)
def test_a_pose_needs_its_kpt_shape(row, kpt_shape, home):
    with pytest.raises(InputError, match="`kpt_shape`"):
        read_layout(labelled(home, row), "yolo")
    sample = read_layout(labelled(home, row, f"kpt_shape: {kpt_shape}"), "yolo").splits["val"][0]
    assert sample.boxes[0, 2:].tolist() == [float(field) for field in row.split()[3:5]]


@pytest.mark.parametrize("row", [f"{POSE} 0.9", "0 0.1 0.1 0.5 0.1 0.5 0.5 0.9"])
def test_a_row_with_a_confidence_is_no_label(row, home):
    with pytest.raises(InputError, match=r"b.txt, line 1: .* with no confidence"):
        read_layout(labelled(home, row), "yolo")
