"""Whose ids and class numbers a results file has. Exact boxes must score 100, or be refused."""

import json
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from repro.data.readers import visdrone
from repro.errors import InputError
from repro.scoring import coco_results, text_results
from tests.support import make_detections, make_split, write, write_image, write_visdrone

SIZE = 100
CATEGORIES = {1: "kite", 2: "raft", 3: "buoy"}


def coco_source(root, categories=CATEGORIES, used=(1, 2, 3), image_ids=range(70, 90), names=None):
    """Each image has an object of each category in `used`, in places of its own."""
    rng = np.random.default_rng(0)
    names = names or [f"photo{index:02}.png" for index in range(len(image_ids))]
    images, annotations = [], []
    for image_id, name in zip(image_ids, names, strict=True):
        write_image(root / "val" / name, SIZE, SIZE, seed=len(images))
        images.append({"id": image_id, "file_name": name})
        for category_id, cell in zip(used, rng.permutation(100).tolist(), strict=False):
            box = {"bbox": [cell % 10 * 10, cell // 10 * 10, 8, 8], "area": 64, "iscrowd": 0}
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_id}
            annotations.append(ids | box)
    listed = [{"id": number, "name": name} for number, name in categories.items()]
    document = {"images": images, "annotations": annotations, "categories": listed}
    write(root / "val/labels.json", json.dumps(document))
    return document


def exact_results(document):
    keys = ("image_id", "category_id", "bbox")
    return [{key: row[key] for key in keys} | {"score": 0.9} for row in document["annotations"]]


def write_results(home, form, document, order):
    """The exact boxes of a detector that has these classes in this order."""
    names = {category["id"]: category["name"] for category in document["categories"]}
    stems = {image["id"]: image["file_name"].removesuffix(".png") for image in document["images"]}
    rows = [
        (stems[row["image_id"]], order.index(names[row["category_id"]]), row["bbox"])
        for row in document["annotations"]
        if names[row["category_id"]] in order
    ]
    if form.startswith("json"):
        results = [
            {"image_id": stem, "category_id": label + int(form[-1]), "bbox": box, "score": 0.9}
            for stem, label, box in rows
        ]
        return write(home / "found.json", json.dumps(results))
    texts = dict.fromkeys(stems.values(), "")
    for stem, label, (x, y, w, h) in rows:
        yolo = f"{label} {(x + w / 2) / SIZE} {(y + h / 2) / SIZE} {w / SIZE} {h / SIZE} 0.9\n"
        texts[stem] += yolo if form == "yolo" else f"{x},{y},{w},{h},0.9,{label + 1},-1,-1\n"
    for stem, text in texts.items():
        write(home / "found" / f"{stem}.txt", text)
    return home / "found"


@pytest.fixture
def add(repro, home):
    return lambda *options: repro("data", "add", "mine", "--from", home / "source", *options)


@pytest.fixture
def ap50(repro):
    def under_coco(path, *options):
        output = repro("score", path, "--dataset", "mine", "--protocol", "coco", "--json", *options)
        return round(json.loads(output.out)["coco"]["ap50"], 2)

    return under_coco


@pytest.fixture
def refusal(repro):
    return lambda path, *options: repro("score", path, "--dataset", "mine", *options, status=2).err


def offers(message):
    return [shlex.split(line) for line in re.findall(r"^  (--[in].*?) \(", message, re.M)]


@pytest.mark.parametrize("seed", range(25))
def test_a_sources_own_ids_score_as_in_pycocotools(seed, home, add, repro):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(rng.choice([5, 6, 40]))[:5].tolist()
    categories = {number: f"class{index}" for index, number in enumerate(ids)}
    used = [number for number in ids if number != 0 or seed % 2]
    count = int(rng.integers(1, 12))
    image_ids = (rng.permutation(rng.choice([count, 500]))[:count] + seed % 3).tolist()
    results = exact_results(coco_source(home / "source", categories, used, image_ids))
    for result in results:
        result["bbox"] = (result["bbox"] + rng.uniform(-1, 1, 4)).tolist()
        result["score"] = rng.random()
        if rng.random() < 0.25:
            result["category_id"] = int(rng.choice(ids))
    picked = rng.permutation(used)[: rng.integers(1, 6)].tolist() if seed % 4 else ids
    add(*(["--classes", ",".join(map(categories.get, picked))] if seed % 4 else []))
    found = write(home / "found.json", json.dumps(results))
    ours = json.loads(repro("score", found, "--dataset", "mine", "--json").out)["coco"]

    gt = COCO(home / "source/val/labels.json")
    gt.dataset["info"] = {}
    evaluation = COCOeval(gt, gt.loadRes(results), "bbox")
    evaluation.params.catIds = picked
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert [ours["ap"], ours["ap50"]] == pytest.approx(100 * evaluation.stats[:2])


@pytest.mark.parametrize("form", ["yolo", "visdrone", "json0", "json1"])
@pytest.mark.parametrize("classes", ["buoy,kite,raft", "buoy,raft", "raft"])
@pytest.mark.parametrize("trained_on", ["source", "dataset"])
def test_the_boxes_tell_the_sources_order_from_the_datasets(
    form, classes, trained_on, home, add, ap50
):
    document = coco_source(home / "source")
    add("--classes", classes)
    order = classes.split(",") if trained_on == "dataset" else list(CATEGORIES.values())
    assert ap50(write_results(home, form, document, order)) == 100


@pytest.mark.parametrize("form", ["yolo", "visdrone", "json0", "json1"])
def test_too_few_boxes_prove_no_order_and_each_offer_works(form, home, add, ap50, refusal):
    document = coco_source(home / "source", {1: "kite", 2: "raft"}, used=[1], image_ids=[7])
    add("--classes", "raft,kite")
    found = write_results(home, form, document, ["kite", "raft"])
    assert sorted(ap50(found, *offer) for offer in offers(refusal(found))) == [0, 100]


@pytest.mark.parametrize("form", ["yolo", "json0", "json1"])
def test_an_option_that_the_boxes_contradict_is_refused(form, home, add, ap50, refusal):
    document = coco_source(home / "source", image_ids=[7])
    add("--classes", "buoy,kite,raft")
    found = write_results(home, form, document, list(CATEGORIES.values()))
    (offer,) = offers(refusal(found, "--numbering", "dataset"))
    assert ap50(found, *offer) == 100
    assert ap50(found, "--numbering", "buoy,kite,raft") == 0


@pytest.mark.parametrize("base", [(), ("--category-base", 0), ("--category-base", 1)])
def test_an_unused_category_0_shifts_nothing_under_any_base(base, home, add, ap50):
    """As in SeaDronesSee, whose image ids are also its file names."""
    names = [f"{number}.png" for number in range(70, 90)]
    document = coco_source(home / "source", {0: "ignored"} | CATEGORIES, names=names)
    add()
    found = write(home / "found.json", json.dumps(exact_results(document)))
    assert ap50(found, *base) == 100


@pytest.mark.parametrize("form", ["yolo", "json0"])
@pytest.mark.parametrize("classes", ["ignored,kite,raft,buoy", "kite,raft,buoy"])
@pytest.mark.parametrize("skipped", [0, 1])
def test_a_detector_may_or_may_not_count_an_unused_category_0(
    form, classes, skipped, home, add, ap50
):
    document = coco_source(home / "source", {0: "ignored"} | CATEGORIES)
    add("--classes", classes)
    order = ["ignored", *CATEGORIES.values()][skipped:]
    assert ap50(write_results(home, form, document, order)) == 100


@pytest.mark.parametrize("classes", [["things", "kite", "raft"], ["kite", "raft"]])
def test_a_grouping_category_is_no_detectors_class(classes, tmp_path):
    labels = [classes.index("kite"), classes.index("raft")]
    split = replace(
        make_split([[(0, 0, 20, 20, labels[0]), (100, 100, 20, 20, labels[1])]], classes),
        categories={0: "things", 1: "kite", 2: "raft"},
        source_classes=["kite", "raft"],
    )
    write(tmp_path / "image0.txt", "0 0.05 0.05 0.1 0.1 0.9\n1 0.55 0.55 0.1 0.1 0.8")
    assert text_results.read(tmp_path, split, None, False).label.tolist() == labels


def test_an_order_that_is_nobodys_here_is_refused_until_it_is_named(home, add, ap50, refusal):
    document = coco_source(home / "source")
    add()
    found = write_results(home, "yolo", document, ["buoy", "kite", "raft"])
    assert re.search("0 = buoy, 1 = kite, 2 = raft.*--numbering NAME", refusal(found))
    assert ap50(found, "--numbering", "buoy,kite,raft") == 100
    assert ap50(found, "--numbering", ",kite,raft") == 66.67
    assert "Did you mean 'buoy'" in refusal(found, "--numbering", "bouy,kite,raft")


def test_always_naming_one_class_proves_no_order(tmp_path):
    objects = [[(0, 0, 20, 20, int(index >= 20))] for index in range(200)]
    split = replace(make_split(objects, ["car", "bus"]), source_classes=["bus", "car"])
    for stem in split.stems:
        write(tmp_path / f"{stem}.txt", "0 0.05 0.05 0.1 0.1 0.9")
    with pytest.raises(InputError, match="score differently"):
        text_results.read(tmp_path, split, None, False)


def test_a_submission_has_visdrones_categories_whatever_was_picked(tmp_path):
    split = replace(make_split([[(1, 2, 3, 4)]], ["bus", "car"]), source_classes=visdrone.classes())
    detections = make_detections([[(1, 2, 3, 4, 0.9, 0), (5, 6, 7, 8, 0.8, 1)]])
    text_results.write_submission(detections, split, tmp_path / "out")
    file = tmp_path / "out/image0.txt"
    assert [line.split(",")[5] for line in file.read_text().split()] == ["9", "4"]
    write(file, file.read_text() + "1,1,5,5,0.5,11,-1,-1\n1,1,5,5,0.5,2,-1,-1")
    assert text_results.read(file.parent, split, None, False).label.tolist() == [0, 1, -1, -1]


def test_results_on_an_export_need_no_option_and_ids_from_1_are_never_guessed(
    home, repro, add, ap50, refusal
):
    write_visdrone(home / "source", ["val"], images=9)
    add("--classes", "bus,car")
    repro("data", "export", "mine", "--format", "coco", "--out", "out")
    document = json.loads((home / "out/annotations/instances_val.json").read_text())
    assert ap50(write(home / "found.json", json.dumps(exact_results(document)))) == 100

    start = document["images"][0]["id"]
    for row in document["annotations"]:
        row["image_id"] -= start - 1
    found = write(home / "found.json", json.dumps(exact_results(document)))
    (offer,) = offers(refusal(found))
    assert (offer, ap50(found, *offer)) == (["--image-ids", "name-order"], 100)


def test_another_tools_ids_are_read_from_its_annotations_or_its_document(
    home, repro, add, ap50, refusal
):
    coco_source(home / "source", image_ids=range(1, 21))
    add("--classes", "raft,kite")
    theirs = {5: "kite", 0: "raft", 1: "buoy"}
    document = coco_source(home / "theirs", theirs, list(theirs), range(20, 0, -1))
    results = exact_results(document)
    found = write(home / "found.json", json.dumps(results))
    assert "--annotations" in refusal(found)
    assert ap50(found, "--annotations", home / "theirs/val/labels.json") == 100
    assert ap50(write(found, json.dumps(document | {"annotations": results}))) == 100
    assert "annotations[0].score" in refusal(home / "theirs/val/labels.json")
    write(found, json.dumps(document | {"annotations": [results[0] | {"image_id": 99}]}))
    assert "annotations[0]: no image is listed with the id 99" in refusal(found)


def test_ids_from_1_that_the_boxes_do_not_bear_out_are_pointed_out(home, repro, add):
    results = exact_results(coco_source(home / "source", image_ids=range(1, 21)))
    add()
    for shift in (0, 3):
        shifted = [row | {"image_id": (row["image_id"] - 1 + shift) % 20 + 1} for row in results]
        found = write(home / "found.json", json.dumps(shifted))
        assert ("--annotations" in repro("score", found, "--dataset", "mine").err) == bool(shift)


def test_the_boxes_tell_ids_from_file_names_that_are_numbers(home, add, ap50, refusal):
    names = [f"{number}.png" for number in range(89, 69, -1)]
    document = coco_source(home / "source", names=names)
    add()
    results = exact_results(document)
    found = write(home / "found.json", json.dumps(results))
    assert ap50(found) == 100
    assert offers(refusal(found, "--image-ids", "names")) == [["--image-ids", "ids"]]
    write(found, json.dumps([row | {"image_id": 159 - row["image_id"]} for row in results]))
    assert ap50(found) == 100


def test_images_of_one_name_are_told_apart_by_id_or_folder(home, add, ap50):
    document = coco_source(home / "source", image_ids=[7, 8], names=["a/1.png", "b/1.png"])
    add()
    results = exact_results(document)
    for content in (results, {"annotations": results}, document | {"annotations": results}):
        assert ap50(write(home / "found.json", json.dumps(content))) == 100


def test_written_results_keep_their_images_where_ids_and_names_disagree(tmp_path):
    split = replace(make_split([[], []]), files=["1.jpg", "2.jpg"], image_ids=["2", "1"])
    coco_results.write(make_detections([[(1, 2, 3, 4, 0.9)], []]), split, tmp_path / "p.json")
    assert coco_results.read(tmp_path / "p.json", split, None).image.tolist() == [0]
