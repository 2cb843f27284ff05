"""`score`, `predict` and `export`, given an ultralytics checkpoint."""

import json
from copy import deepcopy

import cv2
import numpy as np
import pytest
import torch
import yaml

from repro.bench.stock_side import as_stock_model
from repro.detectors.yolo import build_network
from repro.inference.predictor import Predictor
from repro.plugins.loading import load_plugins
from tests.checkpoints import IMAGES, saved, stock_model
from tests.support import QUICK, design, write
from tests.users_models import AWKWARD, users_model

NAMES = ["car", "van", "bus"]


@pytest.fixture(scope="module")
def model():
    def with_confidence(model):
        for branch in model.model[-1].cv3:
            branch[-1].bias.data.zero_()
            branch[-1].weight.data *= 10

    return stock_model(names=NAMES, edit=with_confidence)


@pytest.fixture
def scenes(repro, home, model):
    """A dataset labelled by the model itself, so that only the right classes score well."""
    saved(model, home / "best.pt")
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        (folder := home / "source" / "images" / split).mkdir(parents=True)
        for index in range(2):
            pixels = rng.integers(0, 256, (64, 64, 3), np.uint8)
            cv2.imwrite(str(folder / f"{split}{index}.png"), pixels)
    repro("predict", "best.pt", "source/images", "--out", "seen", "--min-score", 0.5)
    rows = {}
    for box in json.loads((home / "seen" / "predictions.json").read_text()):
        x, y, width, height = np.array(box["bbox"]) / 64
        label = NAMES.index(box["category_name"])
        row = f"{label} {x + width / 2} {y + height / 2} {width} {height}"
        if width * height > 0.01:
            rows.setdefault(box["file_name"].replace(".png", ".txt"), []).append(row)
    for name, lines in rows.items():
        write(home / "source" / "labels" / name, "\n".join(lines))
    write(home / "source" / "classes.txt", "\n".join(NAMES))
    repro("data", "add", "scenes", "--from", "source")


def scored(repro, *arguments, dataset="scenes"):
    output = repro("score", *arguments, "--dataset", dataset, "--json").out
    return json.loads(output)["ultralytics-8.0"]


def renamed(model, names, path):
    model = deepcopy(model)
    model.names = dict(enumerate(names))
    return saved(model, path)


def test_classes_are_matched_by_name_in_any_order(repro, scenes):
    expected = scored(repro, "best.pt")
    assert expected["ap50"] > 50
    assert expected["caveat"] is None
    repro("data", "add", "turned", "--from", "source", "--classes", "bus,car,van")
    assert scored(repro, "best.pt", dataset="turned")["classes"] == expected["classes"]
    repro("data", "add", "fewer", "--from", "source", "--classes", "bus,car")
    fewer = scored(repro, "best.pt", dataset="fewer")["classes"]
    assert list(fewer) == ["bus", "car"]
    assert all(fewer[name]["ap"] == expected["classes"][name]["ap"] for name in fewer)
    assert scored(repro, "best.pt", "--imgsz", 128)["ap50"] < expected["ap50"]


def test_case_and_separators_do_not_matter_where_one_class_fits(repro, home, scenes, model):
    respelt = renamed(model, ["Car", "VAN", "bus_"], home / "respelt.pt")
    assert scored(repro, respelt) == scored(repro, "best.pt")
    twice = renamed(model, ["Car", "CAR", "bus"], home / "twice.pt")
    assert "no class named car" in repro("score", twice, "--dataset", "scenes", status=2).err


def test_a_row_may_be_named_like_a_checkpoint(repro, home):
    write(home / "study.yaml", "rows: {yolov8n.pt: {}}")
    repro("run", "study.yaml", *QUICK)
    assert "detections" in repro("score", "yolov8n.pt").out
    assert "there is no file" in repro("score", "yolov8s.pt", status=2).err


def test_a_checkpoint_with_views_and_a_head_of_its_own_is_scored_and_timed(repro, home, scenes):
    def checkpoint(**parts):
        spec = design(*users_model(home, **parts))
        load_plugins(spec.plugins)
        model = as_stock_model(build_network(spec, 3), NAMES)
        model.yaml = yaml.safe_load((home / "mine.yaml").read_text())
        return saved(model, home / "mine.pt"), "--modules", "blocks.py"

    assert "ap50" in scored(repro, *checkpoint(**AWKWARD))
    options = ("--dataset", "scenes", "--imgsz", 64, "--rounds", 1, "--json")
    (timing,) = json.loads(repro("bench", "checkpoint", "--weights", *checkpoint(), *options).out)
    assert min(timing["ours"], timing["stock"]) > 0
    refusal = repro(
        "score",
        *checkpoint(head="Head", decode="scores = scores + 1"),
        "--dataset",
        "scenes",
        status=2,
    )
    assert "predicts otherwise in eval mode" in refusal.err


def test_other_names_need_a_numbering(repro, home, scenes, model):
    expected = scored(repro, "best.pt")
    numbers = renamed(model, "012", home / "numbers.pt")
    command = ("score", numbers, "--dataset", "scenes")
    assert "--numbering dataset" in repro(*command, status=2).err
    assert "gives 2 names" in repro(*command, "--numbering", "car,van", status=2).err
    assert "unknown class" in repro(*command, "--numbering", "car,van,buss", status=2).err
    assert "none of the classes" in repro(*command, "--numbering", ",,", status=2).err
    for numbering in ("dataset", "car,van,bus"):
        assert scored(repro, numbers, "--numbering", numbering) == expected


def test_a_class_that_it_cannot_detect_is_never_averaged_in_silence(repro, home, scenes, model):
    other = renamed(model, ["car", "kite", "bus"], home / "other.pt")
    assert "--numbering car,,bus" in repro("score", other, "--dataset", "scenes", status=2).err
    scores = scored(repro, other, "--numbering", "car,,bus")
    assert "cannot detect 1 of the 3 classes (van)" in scores["caveat"]
    assert scores["classes"]["van"]["ap50"] == 0


@pytest.mark.parametrize(("form", "out"), [("coco", "out.json"), ("visdrone", "out.zip")])
def test_exported_predictions_score_the_same(repro, scenes, form, out):
    repro("data", "add", "fewer", "--from", "source", "--classes", "bus,car")
    repro("export", "best.pt", "--format", form, "--out", out, "--dataset", "fewer")
    expected = scored(repro, "best.pt", dataset="fewer")["ap"]
    assert scored(repro, out, dataset="fewer")["ap"] == pytest.approx(expected, abs=0.1)
    inside = ("--out", f"source/images/val/{out}", "--dataset", "fewer")
    assert "is inside" in repro("export", "best.pt", "--format", form, *inside, status=2).err


def test_its_onnx_gives_ultralytics_outputs(repro, home, model):
    onnxruntime = pytest.importorskip("onnxruntime")
    repro("export", saved(model, home / "best.pt"), "--format", "onnx", "--out", "m.onnx")
    session, image = onnxruntime.InferenceSession("m.onnx"), IMAGES[:1, :, :, :64].contiguous()
    assert session.get_modelmeta().custom_metadata_map["names"] == str(dict(enumerate(NAMES)))
    output = torch.from_numpy(session.run(None, {"images": image.numpy()})[0])
    torch.testing.assert_close(output, model(image)[0], rtol=1e-3, atol=1e-2)


def test_a_run_at_another_size_leaves_its_stored_predictions_alone(repro, home, monkeypatch):
    repro("run", "table6", "--rows", "baseline", *QUICK)
    stored = {file: file.read_bytes() for file in home.rglob("predictions-*")}
    sizes, on_images = set(), Predictor.on_images

    def noting_the_size(predictor, images):
        sizes.add(predictor.imgsz)
        return on_images(predictor, images)

    monkeypatch.setattr(Predictor, "on_images", noting_the_size)
    repro("score", "baseline", "--imgsz", 64)
    assert not sizes
    repro("score", "baseline", "--imgsz", 128)
    assert sizes == {128}
    assert {file: file.read_bytes() for file in stored} == stored
    sizes.clear()
    repro("score", "baseline", "--imgsz", 128)
    assert not sizes


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("score best.pt --checkpoint last", "--checkpoint goes with a run"),
        ("predict best.pt photos --checkpoint best", "--checkpoint goes with a run"),
        ("score best.pt --category-base 0", "--category-base goes with result files"),
        ("score best.pt --imgsz 100", "--imgsz 100"),
        ("score best.pt", "there is no file best.pt"),
        ("score baseline --modules blocks.py", "--modules goes with a .pt"),
        ("score out.json --modules blocks.py --imgsz 64", "--modules and --imgsz go with a model"),
        ("export baseline --format coco --out a.json --numbering a,b", "A run knows its classes"),
        ("export best.pt --format onnx --out a.onnx --numbering a,b", "not with onnx"),
    ],
)
def test_options_that_cannot_apply_are_refused(repro, home, command, problem):
    write(home / "out.json", "[]")
    assert problem in repro(*command.split(), status=2).err
