import json
import os
import shutil
import subprocess
import sys

import pytest

from repro.data import custom
from repro.data.cache import scaled_images
from repro.data.library import open_dataset
from repro.errors import InputError
from tests.support import write, write_image, write_visdrone, zipped

TRAIN = "VisDrone2019-DET-train"


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def pixels(home, name):
    dataset = open_dataset(home, name)
    return scaled_images(dataset.split("train"), 64, dataset.cache_folder).pixels.tobytes()


def test_the_source_is_never_changed(home, repro):
    source = write_visdrone(home / "source")
    before = snapshot(source)
    repro("data", "add", "mine", "--from", source)
    pixels(home, "mine")
    repro("data", "stats", "mine", "--out", "stats")
    repro("data", "export", "mine", "--format", "yolo", "--out", "yolo")
    export = ("data", "export", "mine", "--format", "coco", "--out")
    assert "not empty" in repro(*export, "yolo", status=2).err
    assert "the source of the dataset mine" in repro(*export, source, status=2).err
    assert snapshot(source) == before
    assert len(list((home / "stats").iterdir())) == 3


def test_a_changed_source_invalidates_labels_and_image_cache(home):
    source = write_visdrone(home / "source")
    fingerprints = {custom.add(home, "mine", source).for_training().fingerprint}
    before = pixels(home, "mine")
    write_image(source / TRAIN / "images/train0.jpg", seed=9)
    assert pixels(home, "mine") != before
    fingerprints.add(open_dataset(home, "mine").for_training().fingerprint)
    write(source / TRAIN / "annotations/train0.txt", "1,1,5,5,1,1,0,0")
    changed = open_dataset(home, "mine")
    assert changed.split("train").label[0] == 0
    assert len(fingerprints | {changed.for_training().fingerprint}) == 3
    assert not list(changed.cache_folder.glob("*.rgb"))

    source.rename(home / "moved")
    with pytest.raises(InputError, match="which is gone"):
        open_dataset(home, "mine")
    assert custom.add(home, "mine", home / "moved").for_training() == changed.for_training()


def test_a_changed_zip_is_unpacked_again_and_a_deleted_one_is_not_needed(home):
    source = write_visdrone(home / "source")
    custom.add(home, "mine", zipped(source, home / "data.zip"))
    write(source / TRAIN / "annotations/train0.txt", "1,1,5,5,1,1,0,0")
    zipped(source, home / "data.zip")
    assert open_dataset(home, "mine").split("train").label[0] == 0
    (home / "data.zip").unlink()
    assert open_dataset(home, "mine").split("train").label[0] == 0


def test_a_single_split_is_offered_a_seeded_holdout(home, repro):
    source = write_visdrone(home / "source", ["train"], images=20)
    assert "--holdout 0.1" in repro("data", "add", "mine", "--from", source).err
    assert "--holdout 0.1" in repro("run", "table6", "--dataset", "mine", status=2).err
    datasets = [
        custom.add(home, f"held{index}", source, holdout=0.25, seed=seed)
        for index, seed in enumerate((0, 0, 1))
    ]
    first, again, other_seed = (set(dataset.split("val").stems) for dataset in datasets)
    assert first == again != other_seed
    assert (len(first), len(first | set(datasets[0].split("train").stems))) == (5, 20)


def test_a_subset_is_seeded_and_labelled(home, repro):
    repro("data", "fetch", "visdrone", "--from", write_visdrone(home / "source", images=9))
    for name in ("one", "two"):
        repro("data", "subset", name, "--from", "visdrone", "--train", 4, "--val", 50)
    first, second = (open_dataset(home, name).for_training() for name in ("one", "two"))
    assert (first.fingerprint, first.train_images, first.val_images) == (second.fingerprint, 4, 9)
    assert first.caveat.startswith("seeded subset of visdrone (partial copy")


def test_images_shared_between_splits_are_reported(home, repro):
    source = write_visdrone(home / "source", ["train"])
    shutil.copytree(source / TRAIN, source / "val")
    assert "also in val: 2" in repro("data", "add", "mine", "--from", source).err
    assert json.loads(repro("data", "stats", "mine", "--json").out)["val"]["shared"] == {"train": 2}


@pytest.mark.parametrize("name", ["../up", "visdrone", "smoke", ".hidden", "a/b"])
def test_a_name_cannot_leave_the_workspace_or_pose_as_published(name, home):
    with pytest.raises(InputError, match="name"):
        custom.add(home, name, write_visdrone(home / "source"))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_only_the_cores_that_were_granted_are_counted():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from repro.data.images import cpu_count; print(cpu_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


def test_generated_scenes_are_the_same_every_time(home, smoke):
    assert open_dataset(home, "smoke").for_training() == smoke.for_training()


def test_a_source_that_moved_with_the_workspace_is_found_and_a_namesake_is_not(tmp_path):
    project = tmp_path / "project"
    added = custom.add(project / "work", "mine", write_visdrone(project / "data" / "drones"))
    expected = added.for_training()
    moved = project.rename(tmp_path / "renamed")
    assert open_dataset(moved / "work", "mine").for_training() == expected

    shutil.rmtree(moved / "data")
    write_visdrone(moved / "drones", images=3)
    with pytest.raises(InputError, match="which is gone"):
        open_dataset(moved / "work", "mine")
