import csv
import os
import shutil
from zipfile import ZipFile

import pytest
import yaml
from PIL import Image

from repro.data import custom
from repro.data.fetch import fetch
from repro.data.split import Kind
from repro.models.stock import ultralytics_attribute
from repro.report.dataset_stats import describe
from tests.support import QUICK, write


def write_blank_image(path, size, originals):
    """A blank image of the right size, linked so that thousands cost nothing."""
    path.parent.mkdir(exist_ok=True)
    if size in originals:
        os.link(originals[size], path)
    else:
        Image.new("1", size).save(originals.setdefault(size, path))


def trains(repro, dataset):
    repro("data", "subset", "few", "--from", dataset, "--train", 8, "--val", 4)
    return (
        "other data: few"
        in repro("run", "table6", "--rows", "bifpn", *QUICK, "--dataset", "few").out
    )


def test_all_visdrone_labels_give_the_published_totals(real_data, home):
    ZipFile(real_data / "visdrone-labels/all-annotations.zip").extractall(home / "source")
    originals = {}
    image_sizes = (real_data / "visdrone-labels/image-sizes.csv").read_text().splitlines()
    for row in csv.DictReader(image_sizes):
        path = home / "source" / f"VisDrone2019-DET-{row['split']}/images/{row['stem']}.png"
        write_blank_image(path, (int(row["width"]), int(row["height"])), originals)

    stats = describe(fetch(home, "visdrone", [home / "source"]))

    totals = {
        name: (
            split["images"],
            sum(split["rows"].values()),
            split["objects"],
            split["rows"]["region"],
            split["rows"]["other"],
        )
        for name, split in stats.items()
    }
    assert totals == {
        "train": (6471, 353_550, 343_205, 8813, 1532),
        "val": (548, 40_169, 38_759, 1378, 32),
        "test-dev": (1610, 77_547, 75_102, 2180, 265),
    }
    train, val = stats["train"], stats["val"]
    assert (train["rows"]["empty"], train["rows"]["duplicate"], train["most_in_an_image"]) == (
        1,
        4,
        902,
    )
    assert (train["caveat"], round(val["side_under_16"])) == (None, 79)
    assert val["no_anchor_with_p2"] < val["no_anchor"] == pytest.approx(15.5, abs=1)


def test_ultralytics_own_conversion_of_visdrone_keeps_every_object(real_data, visdrone, home):
    script = yaml.safe_load(
        (ultralytics_attribute("utils.ROOT") / "cfg/datasets/VisDrone.yaml").read_text()
    )["download"]
    for file in (real_data / "visdrone").glob("*/*/*"):
        copy = home / "VisDrone" / file.relative_to(real_data / "visdrone")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    offline = script.replace("from ultralytics.utils.downloads import download", "")
    assert offline != script
    exec(offline, {"yaml": {"path": home / "VisDrone"}, "download": lambda *_, **__: None})

    converted = fetch(home, "visdrone", [home / "VisDrone"])

    for name in ("train", "val", "test-dev"):
        ours, published = converted.split(name), visdrone.split(name)
        objects = published.kind == Kind.OBJECT
        assert ours.label.tolist() == published.label[objects].tolist()
        assert abs(ours.boxes - published.boxes[objects]).max() < 0.01


def test_shwd_converts_and_trains(real_data, home, repro):
    stats = describe(fetch(home, "shwd", [real_data / "shwd"]))
    counts = [stats[name]["classes"] for name in ("trainval", "test")]
    assert {name: sum(split_counts[name] for split_counts in counts) for name in counts[0]} == {
        "hat": 197,
        "person": 75,
    }
    assert trains(repro, "shwd")


def test_hit_uav_converts_and_trains(real_data, home, repro):
    dataset = custom.add(home, "hit", real_data / "hit-uav", classes=["Person", "Car", "Bicycle"])
    assert [(entry.images, entry.objects) for entry in dataset.index.splits.values()] == [
        (400, 3383),
        (120, 1001),
    ]
    assert trains(repro, "hit")


def test_carpk_converts_and_trains(real_data, home, repro):
    ZipFile(real_data / "carpk/train-annotations.zip").extractall(home / "datasets.d")
    data = home / "datasets.d/CARPK_devkit/data"
    stems = sorted(path.stem for path in (data / "Annotations").iterdir())
    Image.new("1", (1280, 720)).save(home / "blank.png")
    (data / "Images").mkdir(exist_ok=True)
    for stem in stems:  # no two files alike, or training would leave them out as copies of val
        (data / f"Images/{stem}.png").write_bytes((home / "blank.png").read_bytes() + stem.encode())
    write(data / "ImageSets/train.txt", "\n".join(stems))
    write(data / "ImageSets/test.txt", "\n".join(stems[:5]))
    train = fetch(home, "carpk", [home / "datasets.d"]).entry("train")
    assert (train.images, train.objects) == (989, 42_274)
    assert trains(repro, "carpk")
