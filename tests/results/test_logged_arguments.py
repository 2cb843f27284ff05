"""Comparing the arguments of imported runs."""

import re

import pytest

from repro.results.logged_arguments import HARMLESS
from tests.results.logs import ULTRALYTICS, imported, lines, stock_arguments, stock_run
from tests.support import write

RESUMED = {"model": "runs/mine/weights/last.pt", "resume": "runs/mine/weights/last.pt"}


@pytest.mark.parametrize(
    ("base", "mine", "flagged"),
    [
        ({"data": "a/d.yaml"}, {"data": "b/d.yaml"}, ["data b/d.yaml against a/d.yaml"]),
        ({"data": "a/d.yaml"}, {"data": ".\\a\\d.yaml"}, []),
        ({"classes": None}, {"classes": [1]}, ["classes [1] against none"]),
        ({"iou_type": "ciou"}, {"iou_type": "wiou"}, ["iou_type wiou against ciou"]),
        ({"multi_scale": False, "lr0": "1e-2"}, {"multi_scale": 0.0, "lr0": 0.01}, []),
        ({"device": 0, "name": "a", "workers": 8}, {"device": 1, "name": "b", "workers": 2}, []),
        ({"device": 0}, {"device": [0, 1]}, ["devices 2 against 1"]),
        ({"time": 2, "epochs": 100}, {"time": 2, "epochs": 87}, []),
        ({"data": "d.yaml"}, {"data": "/cfg/d.yaml"} | RESUMED, []),
        (
            {"data": "a/d.yaml"},
            {"data": "/b/d.yaml"} | RESUMED,
            ["data /b/d.yaml against a/d.yaml"],
        ),
        # Arguments that only one of them has
        ({"label_smoothing": 0.0}, {"cutmix": 0.0, "copy_paste_mode": "flip"}, []),
        ({}, {"cutmix": 0.5}, ["cutmix 0.5 against not recorded"]),
        ({"label_smoothing": 0.1}, {}, ["label_smoothing not recorded against 0.1"]),
        ({}, {"iou_type": "wiou"}, ["iou_type wiou against not recorded"]),
        (
            {"overlap_mask": True},
            {"overlap_mask": True, "compile": False},
            ["release ultralytics 8.3.196 to 8.3.253 against ultralytics 8.3.195 or earlier"],
        ),
    ],
)
def test_what_is_flagged(base, mine, flagged, home, repro):
    folders = stock_run(home / "base", **base), stock_run(home / "mine", lines(40), **mine)
    assert imported(repro, *folders)[1]["confounds"] == flagged


def test_nothing_that_stock_losses_augmentation_or_datasets_read_is_harmless():
    files = ("utils/loss.py", "data/augment.py", "data/dataset.py", "models/yolo/detect/train.py")
    source = "".join((ULTRALYTICS / file).read_text("utf-8") for file in files)
    read = set(re.findall(r"\b(?:hyp|args)\.(\w+)", source)) & stock_arguments().keys()
    assert len(read) > 25
    assert read & HARMLESS <= {"cache", "workers", "resume", "verbose"}


def test_each_model_is_shown_whole_and_is_no_confound(home, repro):
    models = ["a/yolo.yaml", "b/yolo.yaml"]
    rows = imported(repro, *(stock_run(home / model[0], model=model) for model in models))
    assert [(row["model"], row["confounds"]) for row in rows] == [(model, []) for model in models]


@pytest.mark.parametrize("rewritten", [{}, {"optimizer": "AdamW", "lr0": 0.000714}])
def test_a_resumed_run_is_a_seed_of_one_that_was_not(rewritten, home, repro):
    arguments = stock_arguments(model="yolov8n.pt", epochs=1)
    resumed = arguments | RESUMED | rewritten | {"warmup_bias_lr": 0.0}
    folders = (
        stock_run(home / "resumed", lines(30), **resumed),
        stock_run(home / "whole", lines(40), **arguments | {"seed": 1}),
    )
    (row,) = imported(repro, *folders, "--row", "mine")
    assert (row["seeds"], row["model"]) == (2, "yolov8n.pt")


def test_another_model_is_not_another_seed(home, repro):
    folders = [stock_run(home / name, model=name, seed=seed) for seed, name in enumerate("nx")]
    assert "differs from n in model" in repro("import", *folders, "--row", "mine", status=2).err


def yolov5_run(folder, hyp):
    header = "   epoch, metrics/precision, metrics/recall, metrics/mAP_0.5,metrics/mAP_0.5:0.95\n"
    write(folder / "results.csv", f"{header}0, 0.3, 0.25, 0.2, 0.1\n1, 0.4, 0.35, 0.3, 0.15\n")
    options = f"weights: yolov5s.pt\ncfg: ''\nhyp: {hyp}\nepochs: 2\nbatch_size: 32\nquad: true\n"
    return write(folder / "opt.yaml", options).parent


def test_yolov5_runs(home, repro):
    write(home / "early/hyp.yaml", "lr0: 0.02")
    later, early, v8 = imported(
        repro,
        yolov5_run(home / "later", "{lr0: 0.01}"),
        yolov5_run(home / "early", "data/hyps/hyp.scratch.yaml"),
        stock_run(home / "v8", overlap_mask=True),
    )
    assert [later[key] for key in ("ap50", "ap", "model", "caveat")] == [30, 15, "yolov5s.pt", None]
    assert early["confounds"] == ["lr0 0.02 against 0.01"]
    assert v8["confounds"] == [
        "batch 16 against 32",
        "release ultralytics 8.3.195 or earlier against YOLOv5",
    ]
