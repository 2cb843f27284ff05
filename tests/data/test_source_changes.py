"""What readers search and watch: links, folders of ours, and changes during and after reading."""

from pathlib import Path

import pytest

from repro.data.readers.layouts import detect_layout
from repro.data.watch import stamp
from repro.files import NOT_DATA
from tests.data.exports import NAMES, VISDRONE_ROWS, coco, stems, write_source
from tests.support import write

YAML = {"data.yaml": f"train: images/train\nval: images/val\ntest: ../images/test\n{NAMES}"}
YOLO = "images/train/a.jpg labels/train/a.txt images/val/b.jpg labels/val/b.txt"
SOURCES = {
    "yolo": (YOLO, YAML),
    "darknet": (YOLO, {"obj.names": "car\nbus", "train.txt": "images/train/a.jpg"}),
    "folders": (YOLO, {"classes.txt": "car\nbus"}),
    "coco": ("train/a.jpg", {"annotations/train.json": coco("a.jpg")}),
    "voc": ("JPEGImages/a.jpg Annotations/a.xml", {"ImageSets/Main/train.txt": "a"}),
    "visdrone": ("train/images/a.jpg", {"train/annotations/a.txt": VISDRONE_ROWS}),
}


def has_changed(parsed, root):
    watched, searched, before = parsed.watch.relative_to(root)
    return stamp(root, watched, searched) != before


@pytest.mark.parametrize("kind", SOURCES)
def test_an_edit_just_after_any_file_is_read_is_noticed(kind, home, monkeypatch):
    source, read_bytes = write_source(home / "source", *SOURCES[kind]), Path.read_bytes
    reads = []
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path) or read_bytes(path))
    assert not has_changed(detect_layout(source)[1], source)
    files = {path for path in reads if path.is_relative_to(source)}
    assert files
    for edited in files:
        turns = iter(range(reads.count(edited), 0, -1))

        def read_and_edit(path, edited=edited, turns=turns):
            content = read_bytes(path)
            if path == edited and next(turns) == 1:
                path.write_bytes(content + b"\n")
            return content

        monkeypatch.setattr(Path, "read_bytes", read_and_edit)
        assert has_changed(detect_layout(source)[1], source), edited


@pytest.mark.parametrize(
    ("kind", "paths"),
    [
        ("yolo", "images/train/night/c.jpg labels/train/night/c.txt"),
        ("yolo", "images/test/c.jpg labels/test/c.txt"),
        ("folders", "images/test/c.jpg labels/test/c.txt"),
        ("voc", "JPEGImages/night/c.jpg Annotations/night/c.xml"),
        ("visdrone", "test/images/c.jpg test/annotations/c.txt"),
    ],
)
def test_each_step_of_adding_a_folder_is_noticed(kind, paths, home):
    source = write_source(home / "source", *SOURCES[kind])
    for path in paths.split():
        (source / path).parent.mkdir(parents=True)
    for path in paths.split():
        _, parsed = detect_layout(source)
        write_source(source, path)
        assert has_changed(parsed, source), path


@pytest.mark.parametrize(
    ("kind", "path", "matters"),
    [
        ("coco", "annotations/val.json", True),
        ("coco", "valid/labels.json", True),
        ("voc", "ImageSets/Main/val.txt", True),
        ("visdrone", "val/images/b.jpg", True),
        ("darknet", "valid.txt", True),
        ("folders", "data.yaml", True),
        ("yolo", "labels/train.cache", False),
        ("yolo", "runs/detect/train/results.csv", False),
        ("coco", "notes.md", False),
    ],
)
def test_only_a_new_file_that_can_matter_is_a_change(kind, path, matters, home):
    source = write_source(home / "source", *SOURCES[kind])
    _, parsed = detect_layout(source)
    write(source / path, "")
    assert has_changed(parsed, source) == matters


@pytest.mark.parametrize("kind", SOURCES)
def test_loops_aliases_and_folders_of_ours_add_nothing(kind, home):
    source = write_source(home / "source", *SOURCES[kind])
    expected = stems(detect_layout(source)[1])
    for folder in [source, *filter(Path.is_dir, list(source.rglob("*")))]:
        (folder / "again").symlink_to(folder)
        (folder / "top").symlink_to(source)
        write(write_source(folder / "output", *SOURCES[kind]) / NOT_DATA, "")
    assert stems(detect_layout(source)[1]) == expected


def test_a_linked_folder_is_read_once_and_by_its_own_name(home):
    paths = f"{YOLO} images/train/day/c.jpg labels/train/day/c.txt ../store/d.jpg"
    source = write_source(home / "source", paths, YAML)
    for name, target in {"alias": "day", "far": home / "store", "far2": home / "store"}.items():
        (source / "images/train" / name).symlink_to(target)
    (source / "images/val/e.jpg").symlink_to(home / "store/d.jpg")
    _, parsed = detect_layout(source)
    assert stems(parsed) == {"train": "a c d", "val": "b e"}
    assert sum(len(sample.label) for sample in parsed.splits["train"]) == 4


@pytest.mark.parametrize("paths", ["a.jpg a.xml", "images/a.jpg labels/a.txt"])
def test_two_splits_may_be_links_to_one_folder(paths, home):
    write_source(home / "store", paths)
    (home / "source").mkdir()
    for split in ("train", "val"):
        (home / "source" / split).symlink_to(home / "store")
    assert stems(detect_layout(home / "source", ["car", "bus"])[1]) == {"train": "a", "val": "a"}
