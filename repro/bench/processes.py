"""The parts that are timed as whole processes, from start to exit."""

import json
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml

from repro.bench.config import BenchConfig
from repro.bench.stock_side import as_stock_model
from repro.bench.timing import ProcessResult, Timing, median_seconds, run_module
from repro.data.images import cpu_count
from repro.data.watch import CONVERTED, INDEX
from repro.errors import InputError
from repro.models.yolo import YoloNetwork
from repro.progress import counted
from repro.results.run_folder import RunFolder
from repro.results.store import Store
from repro.runner.checkpoints import load_checkpoint
from repro.runner.trained import load_detector, trained_on
from repro.schema import write_stored

TABLE_RUNS = 4


def start_up(config: BenchConfig) -> list[Timing]:
    times = median_seconds(
        lambda: run_module("repro", "--help", home=config.scratch).seconds,
        lambda: run_module("repro.models.stock", home=config.scratch).seconds,
        config.rounds,
        warmup_rounds=1,
    )
    return [Timing("start-up", "s", *times)]


def cache(config: BenchConfig) -> list[Timing]:
    """Converting the labels and decoding the images of train and val, from the source's files."""
    dataset, index = config.dataset, config.dataset.index
    sources = [dataset.entry(name).source for name in (index.train, index.val)]
    convert = all(source.layout == "visdrone" and not source.draws for source in sources)
    with TemporaryDirectory(dir=config.scratch) as scratch:
        home, copy = Path(scratch), Path(scratch, "data")
        for role, name in {"train": index.train, "val": index.val}.items():
            if convert:
                original = dataset.split(name).path(0).parents[1]
                shutil.copytree(original, copy / role, copy_function=shutil.copyfile)
            else:
                for part in ("images", "labels"):
                    shutil.copytree(config.yolo_export / part / name, copy / part / role)
        for folder in (copy, *filter(Path.is_dir, copy.rglob("*"))):
            folder.chmod(0o700)  # the source may be read-only
        if not convert:
            description = {"train": "images/train", "val": "images/val", "names": index.classes}
            (copy / "data.yaml").write_text(yaml.safe_dump(description), encoding="utf-8")
        if sys.platform != "win32":
            os.sync()  # so that neither side waits for the copy to reach the disk
        ours = run_module("repro.bench.our_side", copy, config.imgsz, home=home)
        stock = _run_stock(
            home,
            "prepare",
            folder=copy,
            classes=index.classes,
            imgsz=config.imgsz,
            convert=convert,
        )
    return [Timing("converting and caching", "s", ours.seconds, stock.seconds)]


def training(config: BenchConfig, network: str) -> list[Timing]:
    """`repro run` beside ultralytics' trainer, each with a cold cache."""
    ours, (folder,) = _our_training(config, network)
    stock = _stock_training(config, network, seed=0)
    stock_report = json.loads(stock.output.splitlines()[-1])
    whole_process = f"whole process, {counted(config.epochs, 'epoch')}"
    timings = [Timing(whole_process, "s", ours.seconds, stock.seconds, network)]
    data = config.dataset.for_training()
    for part, images in {"training": data.train_images, "validation": data.val_images}.items():
        seconds = folder.result.seconds[f"last_{part}"]
        timings.append(
            Timing(
                f"last epoch's {part}", "s", seconds, stock_report[part], network, images / seconds
            )
        )
    gpu_gb = folder.result.peak_gpu_gb
    if gpu_gb is None:
        return [*timings, Timing("peak memory", "GB", ours.peak_gb, stock.peak_gb, network)]
    return [
        *timings,
        Timing("peak GPU memory", "GB", gpu_gb, stock_report["peak_gpu_gb"], network),
        Timing("peak host memory", "GB", ours.peak_gb, stock.peak_gb, network),
    ]


def table(config: BenchConfig, network: str) -> list[Timing]:
    """Several runs that share the device, beside ultralytics running them one after another."""
    ours, _ = _our_training(config, network, runs=TABLE_RUNS)
    stock = sum(_stock_training(config, network, seed).seconds for seed in range(TABLE_RUNS))
    return [Timing(f"table of {TABLE_RUNS} runs", "s", ours.seconds, stock, network)]


def prediction(config: BenchConfig) -> list[Timing]:
    """Predicting a folder of images and saving the boxes and drawings, with the same weights."""
    if config.run:
        folder = Store(config.home).find(config.run)
    else:
        _, (folder,) = _our_training(config, "baseline")
    network = load_detector(folder, "best").network
    if not isinstance(network, YoloNetwork) or folder.run.spec.plugins:
        raise InputError("--run: ultralytics can run only YOLO networks with no plug-ins.")
    weights = config.scratch / "weights.pt"
    torch.save({"model": as_stock_model(network, trained_on(folder).classes)}, weights)
    images = config.yolo_export / "images" / config.dataset.index.val
    imgsz = folder.run.spec.settings.imgsz
    arguments = {
        "weights": weights,
        "source": images,
        "project": config.scratch / "stock",
        "imgsz": imgsz,
        "device": config.device_name,
        "batch": 4,
    }
    command = "predict", folder.path, images, "--device", config.device_name
    times = median_seconds(
        lambda: run_module("repro", *command, home=config.scratch).seconds,
        lambda: _run_stock(config.scratch, "predict", **arguments).seconds,
        config.rounds,
    )
    return [Timing(f"prediction at {imgsz} pixels", "s", *times, folder.row)]


def checkpoint(config: BenchConfig) -> list[Timing]:
    """`repro score` of a checkpoint, under all four protocols, beside ultralytics' `val`."""
    if not config.weights:
        raise InputError("name a checkpoint to time, with --weights best.pt.")
    loaded, dataset = load_checkpoint(config.weights, config.modules), config.dataset
    # Saved afresh, so that ultralytics unpickles no file of unknown origin.
    weights = config.scratch / "weights.pt"
    torch.save({"model": as_stock_model(loaded.detector.network, loaded.classes)}, weights)
    arguments = {
        "weights": weights,
        "modules": [plugin.path for plugin in loaded.spec.plugins.values()],
        "data": config.yolo_export / "data.yaml",
        "project": config.scratch / "stock",
        "imgsz": config.imgsz,
        "device": config.device_name,
        "batch": 4 if config.device.type == "cpu" else 32,
    }
    command = ["score", config.weights.resolve(), "--dataset", dataset.name]
    command += ["--imgsz", config.imgsz, "--device", config.device_name]
    command += ["--modules", config.modules.resolve()] if config.modules else []
    times = median_seconds(
        lambda: run_module("repro", *command, home=config.home).seconds,
        lambda: _run_stock(config.scratch, "validate", **arguments).seconds,
        config.rounds,
    )
    return [Timing("scoring a checkpoint", "s", *times, config.weights.name)]


def _our_training(
    config: BenchConfig, network: str, runs: int = 1
) -> tuple[ProcessResult, list[RunFolder]]:
    """`repro run` in a fresh workspace, which has the dataset's labels and no image cache."""
    dataset, home = config.dataset, config.scratch / f"{network}-{runs}"
    shutil.rmtree(home, ignore_errors=True)
    folder = home / "datasets" / dataset.name
    shutil.copytree(dataset.folder / CONVERTED, folder / CONVERTED)
    splits = {}
    for name, entry in dataset.index.splits.items():
        # The images stay in the original workspace.
        source = entry.source.model_copy(update={"path": str(dataset.folder / entry.source.path)})
        splits[name] = entry.model_copy(update={"source": source})
    index = dataset.index.model_copy(update={"splits": splits, "workspace": str(home)})
    write_stored(folder / INDEX, index)
    recipe = {"dataset": dataset.name, "rows": {network: config.design(network).stated()}}
    (home / "bench.yaml").write_text(yaml.safe_dump(recipe), encoding="utf-8")
    devices = ",".join([config.device_name] * min(runs, cpu_count()))
    options = "--seeds", runs, "--device", devices, "--step", config.step
    finished = run_module("repro", "run", "bench.yaml", *options, home=home)
    shutil.rmtree(folder / "image-cache")
    return finished, list(Store(home))


def _stock_training(config: BenchConfig, network: str, seed: int) -> ProcessResult:
    return _run_stock(config.scratch, "train", **config.stock_arguments(network, seed))


def _run_stock(home: Path, task: str, **arguments: Any) -> ProcessResult:
    return run_module("repro.bench.stock_side", task, json.dumps(arguments, default=str), home=home)
