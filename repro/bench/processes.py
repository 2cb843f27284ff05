"""The parts that are timed as whole processes, from start to exit."""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml

from repro.bench.setting import Setting
from repro.bench.stock_side import as_stock_model
from repro.bench.timing import Finished, Timing, in_turns, process
from repro.data.dataset import INDEX
from repro.data.images import cores
from repro.errors import InputError
from repro.models.yolo import YOLOv8
from repro.progress import counted
from repro.results.store import RunFolder, Store
from repro.runner.trained import load_detector, trained_on
from repro.schema import write_stored

TABLE_RUNS = 4


def start_up(setting: Setting) -> list[Timing]:
    times = in_turns(
        lambda: process("repro", "--help", home=setting.scratch).seconds,
        lambda: process("repro.models.stock", home=setting.scratch).seconds,
        setting.rounds,
        warm_ups=1,
    )
    return [Timing("start-up", "s", *times)]


def cache(setting: Setting) -> list[Timing]:
    """From the source's files to decoded images, for train and val."""
    dataset, index = setting.dataset, setting.dataset.index
    sources = [dataset.entry(name).source for name in (index.train, index.val)]
    convert = all(source.layout == "visdrone" and not source.draws for source in sources)
    with TemporaryDirectory(dir=setting.scratch) as scratch:
        home, copy = Path(scratch), Path(scratch, "data")
        for role, name in {"train": index.train, "val": index.val}.items():
            if convert:
                original = dataset.split(name).path(0).parents[1]
                shutil.copytree(original, copy / role, copy_function=shutil.copyfile)
            for part in () if convert else ("images", "labels"):
                shutil.copytree(setting.exported / part / name, copy / part / role)
        for folder in (copy, *filter(Path.is_dir, copy.rglob("*"))):
            folder.chmod(0o700)  # the source may be read-only
        if not convert:
            description = {"train": "images/train", "val": "images/val", "names": index.classes}
            (copy / "data.yaml").write_text(yaml.safe_dump(description), encoding="utf-8")
        os.sync()  # so that neither side waits for the copy to reach the disk
        ours = process("repro.bench.our_side", copy, setting.imgsz, home=home)
        stock = _stock(
            home,
            "prepare",
            folder=copy,
            classes=index.classes,
            imgsz=setting.imgsz,
            convert=convert,
        )
    return [Timing("converting and caching", "s", ours.seconds, stock.seconds)]


def training(setting: Setting, network: str) -> list[Timing]:
    """`repro run` beside stock's trainer, each with a cold cache."""
    ours, (folder, *_) = _our_training(setting, network)
    stock = _stock_training(setting, network, seed=0)
    spent, stock_spent = folder.result.seconds, json.loads(stock.output.splitlines()[-1])
    whole = f"whole process, {counted(setting.epochs, 'epoch')}"
    timings = [Timing(whole, "s", ours.seconds, stock.seconds, network)]
    data = setting.dataset.for_training()
    for part, images in {"training": data.train_images, "validation": data.val_images}.items():
        took = spent[f"last_{part}"]
        timings.append(
            Timing(f"last epoch's {part}", "s", took, stock_spent[part], network, images / took)
        )
    if (gpu_gb := folder.result.peak_gpu_gb) is None:
        return [*timings, Timing("peak memory", "GB", ours.peak_gb, stock.peak_gb, network)]
    return [
        *timings,
        Timing("peak GPU memory", "GB", gpu_gb, stock_spent["peak_gpu_gb"], network),
        Timing("peak host memory", "GB", ours.peak_gb, stock.peak_gb, network),
    ]


def table(setting: Setting, network: str) -> list[Timing]:
    """Several runs that share the device, beside stock running them in turn."""
    ours, _ = _our_training(setting, network, runs=TABLE_RUNS)
    stock = sum(_stock_training(setting, network, seed).seconds for seed in range(TABLE_RUNS))
    return [Timing(f"table of {TABLE_RUNS} runs", "s", ours.seconds, stock, network)]


def prediction(setting: Setting) -> list[Timing]:
    """A folder in, and drawn images and predictions out, with the same weights."""
    if setting.run:
        folder = Store(setting.home).find(setting.run)
    else:
        _, (folder, *_) = _our_training(setting, "baseline")
    network = load_detector(folder, "best").network
    if not isinstance(network, YOLOv8) or folder.run.spec.plugins:
        raise InputError("--run: stock can run only our built-in YOLO networks.")
    weights = setting.scratch / "weights.pt"
    torch.save({"model": as_stock_model(network, trained_on(folder).classes)}, weights)
    images = setting.exported / "images" / setting.dataset.index.val
    arguments = {"imgsz": folder.run.spec.settings.imgsz, "device": setting.device_name, "batch": 4}
    arguments |= {"weights": weights, "source": images, "project": setting.scratch / "stock"}
    command = "predict", folder.path, images, "--device", setting.device_name
    times = in_turns(
        lambda: process("repro", *command, home=setting.scratch).seconds,
        lambda: _stock(setting.scratch, "predict", **arguments).seconds,
        setting.rounds,
    )
    return [Timing(f"prediction at {arguments['imgsz']} pixels", "s", *times, folder.row)]


def _our_training(
    setting: Setting, network: str, runs: int = 1
) -> tuple[Finished, list[RunFolder]]:
    """In a workspace of its own, which has the dataset's labels and nothing else."""
    dataset, home = setting.dataset, setting.scratch / f"{network}-{runs}"
    shutil.rmtree(home, ignore_errors=True)
    folder = home / "datasets" / dataset.name
    shutil.copytree(dataset.folder / "converted", folder / "converted")
    splits = {
        name: entry.model_copy(
            update={
                "source": entry.source.model_copy(
                    update={"path": str(dataset.folder / entry.source.path)}
                )
            }
        )
        for name, entry in dataset.index.splits.items()
    }
    write_stored(folder / INDEX, dataset.index.model_copy(update={"splits": splits}))
    recipe = {"dataset": dataset.name, "rows": {network: setting.spec(network).stated()}}
    (home / "bench.yaml").write_text(yaml.safe_dump(recipe), encoding="utf-8")
    devices = ",".join([setting.device_name] * min(runs, cores()))
    options = "--seeds", runs, "--device", devices, "--step", setting.step
    finished = process("repro", "run", "bench.yaml", *options, home=home)
    shutil.rmtree(folder / "image-cache")
    return finished, list(Store(home))


def _stock_training(setting: Setting, network: str, seed: int) -> Finished:
    return _stock(setting.scratch, "train", **setting.stock_arguments(network, seed))


def _stock(home: Path, task: str, **arguments: Any) -> Finished:
    return process("repro.bench.stock_side", task, json.dumps(arguments, default=str), home=home)
