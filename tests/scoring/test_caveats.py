import json
from dataclasses import replace

import pytest

from repro.data.dataset import Dataset
from repro.drawing import plots
from tests.support import write, write_visdrone


@pytest.fixture
def score(repro, home):
    """Scores a car in the first `count` of ten images, on VisDrone's labels or a YOLO copy."""
    repro("data", "add", "official", "--from", write_visdrone(home / "source", ["val"], 10))
    repro("data", "add", "cars", "--from", "source", "--classes", "car")
    for name in ("official", "cars"):
        repro("data", "export", name, "--format", "yolo", "--out", name)
        repro("data", "add", f"{name}-yolo", "--from", name)

    def run(dataset, *options, count=10, status=0):
        car = {"category_id": 4, "category_name": "car", "bbox": [0, 2, 10, 12], "score": 0.9}
        results = [car | {"image_id": f"val{index}"} for index in range(count)]
        found = write(home / "found.json", json.dumps(results))
        return repro("score", found, "--dataset", dataset, *options, status=status)

    return run


@pytest.fixture
def titles(monkeypatch):
    drawn = []
    plot = plots.plot
    monkeypatch.setattr(plots, "plot", lambda path, title: drawn.append(title) or plot(path, title))
    return drawn


def caveats(output):
    document = json.loads(output.out)
    return {name: entry["caveat"] for name, entry in document.items() if entry["caveat"]}


@pytest.mark.parametrize("count", [0, 2])
def test_results_that_cover_few_images_say_so(count, score, titles):
    caveat = f"the results cover only {count} of 10 images"
    assert caveat in score("official", "--plot", "curves.png", count=count).out
    assert caveat in titles[0]
    assert caveats(score("official", "--json", count=count))["coco"] == caveat
    assert caveats(score("official", "--json", count=9)) == {}


def test_the_visdrone_protocol_on_labels_without_regions_says_so(score, titles):
    assert "no ignored regions" in score("official-yolo", "--plot", "curves.png").out
    score("official-yolo", "--plot", "curves.png", "--protocol", "visdrone")
    assert ["no ignored regions" in title for title in titles] == [False, True]
    assert list(caveats(score("official-yolo", "--json"))) == ["visdrone"]
    assert "regions" not in score("official-yolo", "--protocol", "coco").out
    assert caveats(score("official", "--json", "--protocol", "visdrone")) == {}
    assert caveats(score("cars-yolo", "--json")) == {}
    assert list(caveats(score("cars-yolo", "--json", "--protocol", "visdrone"))) == ["visdrone"]


def test_an_unlabelled_split_is_not_scored(score, monkeypatch):
    load = Dataset.split
    monkeypatch.setattr(Dataset, "split", lambda *args: replace(load(*args), labelled=False))
    assert "repro export RUN --dataset official --split val" in score("official", status=2).err
