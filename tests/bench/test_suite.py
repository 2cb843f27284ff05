"""That the benchmark runs, and compares like with like. Speed itself is not tested."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from inspect import signature
from pkgutil import resolve_name

import torch

from repro.bench import processes, stock_side
from repro.bench.choices import NETWORKS, PARTS
from repro.bench.config import BenchConfig
from repro.bench.stock_side import as_stock_model
from repro.data import custom
from repro.detectors.build import build_detector
from repro.devices.choose import CPU
from repro.models.stock import ultralytics_attribute
from repro.models.yolo import YOLOv8
from tests.cuda.card import CUDA
from tests.data.sources import write_yolo
from tests.support import YOLO_ROWS, design, with_trained_statistics, write_visdrone


def test_stock_runs_our_network_unchanged():
    images = torch.rand(2, 3, 64, 64)
    network = with_trained_statistics(YOLOv8(YOLO_ROWS["full-p2head"], 2), images)
    assert torch.equal(as_stock_model(network, ["a", "b"]).eval()(images)[0], network(images))


def test_stock_runs_a_layer_list_unchanged():
    images = torch.rand(2, 3, 64, 64)
    network = build_detector(design("config=yolo11n.yaml"), 2).network
    expected = with_trained_statistics(network, images)(images)
    assert torch.equal(as_stock_model(network, ["a", "b"]).eval()(images)[0], expected)


def test_both_sides_train_a_model_that_ultralytics_ships(repro, home):
    repro("data", "add", "tiny", "--from", write_visdrone(home / "source", images=4))
    options = ("--dataset", "tiny", "--imgsz", 64, "--epochs", 1, "--json", "--networks")
    timings = json.loads(repro("bench", "training", *options, "yolo26n").out)
    assert {timing["network"] for timing in timings} == {"yolo26n"}
    assert all(timing["ours"] > 0 and timing["stock"] > 0 for timing in timings)
    assert "ultralytics ships" in repro("bench", *options, "yolo99n", status=2).err


def test_every_part_names_a_function_with_the_right_arguments():
    for part in PARTS.values():
        expected = ["config", "network"] if part.per_network else ["config"]
        assert list(signature(resolve_name(part.function)).parameters) == expected


def test_the_help_lists_every_part_and_network_without_importing_torch(monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    command = [sys.executable, "-X", "importtime", "-m", "repro", "bench", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    for choices in (PARTS, NETWORKS):
        assert ", ".join(choices) in " ".join(finished.stdout.split())
    imported = re.findall(r"\| +(\S+)$", finished.stderr, re.M)
    assert "repro.bench.choices" in imported
    assert "torch" not in imported


def test_every_part_times_both_sides_and_leaves_nothing(repro, home):
    repro("data", "add", "tiny", "--from", write_visdrone(home / "source", images=4))
    options = ("--dataset", "tiny", "--imgsz", 64, "--epochs", 1, "--rounds", 1, "--json")
    parts = ("cache", "augmentation", "assigner", "step", "scoring", "training")
    timings = json.loads(repro("bench", *parts, *options, "--networks", "bifpn-c3ghost").out)
    assert len(timings) == 9
    assert all(timing["ours"] > 0 and timing["stock"] > 0 for timing in timings)
    epoch = next(timing for timing in timings if timing["part"] == "last epoch's training")
    assert epoch["images_per_second"] == 4 / epoch["ours"]
    assert sorted(path.name for path in home.iterdir()) == ["datasets", "source"]
    assert "Did you mean 'cache'" in repro("bench", "cahce", *options, status=2).err


def test_the_selftest_passes_on_a_cpu_and_leaves_nothing(repro, home):
    lines = repro("selftest", "--device", "cpu", "--imgsz", 128).out.splitlines()
    checks = [re.match(r"ok +(.*?) \(", line)[1] for line in lines[3:]]
    assert checks == ["fast step", "trains and resumes", "speed"]
    assert "in stock ultralytics" in lines[-1]
    assert not list(home.iterdir())


def test_on_a_gpu_stock_gets_amp_with_no_download_and_compiles_only_if_we_do(card, smoke, home):
    config = BenchConfig(home, home, smoke, CUDA, 64, epochs=1, rounds=1, step="graph")
    trainer = stock_side._trainer(**config.stock_arguments("baseline"))
    assert (trainer.args.amp, trainer.args.compile) == (True, False)
    assert ultralytics_attribute("engine.trainer.check_amp")(None)
    assert replace(config, step="compiled").stock_arguments("baseline")["compile"]


def test_both_sides_train_on_the_same_images_of_a_leaky_project_folder(home, tmp_path):
    dataset = custom.add(home, "mine", write_yolo(home, train=range(5), val=[0, 9]))
    config = BenchConfig(home, tmp_path, dataset, CPU, imgsz=64, epochs=1, rounds=1)
    stock_images = sorted(path.stem for path in config.yolo_export.glob("images/train/*"))
    assert stock_images == config.images()[0].split.stems == ["1", "2", "3", "4"]
    _, (run,) = processes._our_training(config, "baseline")
    assert run.run.requests[0].data == dataset.for_training()
