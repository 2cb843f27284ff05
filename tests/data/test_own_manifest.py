"""Manifests that users write."""

import hashlib
import json
import re
import shutil

import pytest

from repro.data.library import open_dataset
from repro.data.manifest import Manifest
from repro.schema import read_yaml
from tests.support import write, write_examples, write_image, zipped


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "source"
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [car, bus]")
    for seed, split in enumerate(["train"] * 3 + ["val"] * 2):
        write_image(root / f"images/{split}/{seed}.jpg", seed=seed)
        write(root / f"labels/{split}/{seed}.txt", "0 .3 .3 .2 .2\n1 .7 .7 .2 .2\n")
    return root


@pytest.fixture
def manifest(source, server, home, tmp_path):
    """The manual's own, for an archive on loopback."""
    content = server.files["/parking.zip"] = zipped(source, tmp_path / "parking.zip").read_bytes()
    (path,) = write_examples("datasets.md", home)
    text = path.read_text().replace("https://example.org", server.url)
    text = text.replace("734003200", str(len(content))).replace("4000", "3").replace(": 500", ": 2")
    return write(path, re.sub("[0-9a-f]{64}", hashlib.sha256(content).hexdigest().upper(), text))


def edit(path, old, new):
    assert old in path.read_text()
    write(path, path.read_text().replace(old, new))


def test_it_is_downloaded_once_and_the_dataset_outlives_it(manifest, server, repro, home):
    assert "CC BY 4.0" in repro("data", "fetch", manifest).err
    manifest.unlink()
    repro("data", "fetch", "parking")
    repro("data", "subset", "few", "--from", "parking", "--train", 2)
    used = open_dataset(home, "parking").for_training()
    assert (used.classes, used.train_images, used.caveat) == (["car", "bus"], 3, None)
    assert len(server.requests) == 1


def test_one_pasted_with_no_break_spaces_reads_the_same(manifest):
    clean = read_yaml(manifest, Manifest)
    edit(manifest, ": ", ":\xa0")
    edit(manifest, "\n  ", "\n\xa0\xa0")
    assert read_yaml(manifest, Manifest) == clean


def test_one_in_the_workspace_is_known_by_its_name(manifest, repro, home):
    write(home / "datasets/parking.yaml", manifest.read_text())
    write(home / "datasets/coco8.yaml", "path: coco8\nnames: [a]")
    states = json.loads(repro("data", "list", "--json").out)
    assert (states["parking"], "coco8" in states) == ("not fetched", False)
    run = ("run", "table6", "--dataset", "parking")
    assert "repro data fetch parking" in repro(*run, status=2).err
    assert len(json.loads(repro(*run, "--dry-run", "--json").out)) == 24
    assert "repro data add" in repro("data", "fetch", "coco8", status=2).err
    repro("data", "fetch", "parking")


def test_a_copy_is_checked_and_its_leaks_are_left_out(manifest, source, server, repro, home):
    shutil.copy(source / "images/val/3.jpg", source / "images/train/0.jpg")
    (source / "images/val/4.jpg").unlink()
    (source / "labels/val/4.txt").unlink()
    repro("data", "fetch", manifest, "--from", source)
    used = open_dataset(home, "parking").for_training()
    assert (used.caveat, used.train_images) == ("partial copy: val has 1 of 2 images", 2)
    assert not server.requests


def test_an_edit_is_followed_and_only_a_new_archive_is_downloaded(
    manifest, source, server, repro, home, tmp_path
):
    repro("data", "fetch", manifest)
    edit(manifest, "classes: [car, bus]", "classes: [auto]\nrename: {car: auto}\nleave_out: [bus]")
    repro("data", "fetch", manifest, "--split", "val")
    dataset = open_dataset(home, "parking")
    assert (dataset.index.classes, dataset.entry("train").objects) == (["auto"], 3)
    assert len(server.requests) == 1

    old = server.files["/parking.zip"]
    write(source / "labels/train/0.txt", "")
    new = server.files["/parking.zip"] = zipped(source, tmp_path / "new.zip").read_bytes()
    edit(manifest, hashlib.sha256(old).hexdigest().upper(), hashlib.sha256(new).hexdigest())
    edit(manifest, f"bytes: {len(old)}", f"bytes: {len(new)}")
    repro("data", "fetch", manifest)
    assert open_dataset(home, "parking").entry("train").objects == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: parking.zip", "name: ../parking.zip", "a plain file name"),
        ("name: parking.zip", "name: parking.tar", "ends in .zip"),
        ("url: http://", "url: file://", "line 13, .*http or https"),
        ("sha256: ", "sha256: 0", "64 hex digits"),
        ("  val: {", "  ../val: {", "letters, digits"),
        ("  val: {", "  valid: {", "`val:` names an unknown split"),
        ("[car, bus]", "[car, car]", "named twice"),
        ("[car, bus]", "[car]", "unknown class 'bus'.*leave_out"),
        ("layout: yolo", "layout: yollo", "Did you mean 'yolo'"),
        (
            "splits:",
            "splits:\n  test: {images: 1, archive: {name: parking.zip, mirrors: []}}",
            "mirrors",
        ),
    ],
)
def test_a_mistake_is_named(old, new, message, manifest, repro, home):
    edit(manifest, old, new)
    assert re.search(message, " ".join(repro("data", "fetch", manifest, status=2).err.split()))
    assert not (home / "datasets/parking/dataset.json").exists()


def test_an_edit_may_come_with_a_new_copy_that_alone_fits_it(manifest, source, repro, home):
    repro("data", "fetch", manifest)
    edit(manifest, "[car, bus]", "[auto, coach]")
    edit(source / "data.yaml", "[car, bus]", "[auto, coach]")
    repro("data", "fetch", manifest, "--from", source)
    assert open_dataset(home, "parking").for_training().classes == ["auto", "coach"]


def test_it_replaces_no_other_dataset(manifest, source, repro, home):
    repro("data", "add", "parking", "--from", source)
    assert "is taken" in repro("data", "fetch", manifest, status=2).err
    assert "is taken" in repro("data", "fetch", manifest.rename("VisDrone.yaml"), status=2).err
