"""Builders that several test modules share."""

import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch
from PIL import Image

from repro.data.split import Kind, Split
from repro.recipes import catalog
from repro.recipes.changes import merge_changes, parse_assignments
from repro.recipes.run_spec import specify
from repro.scoring.detections import Detections
from repro.workspace import BUNDLED


def design(*assignments):
    return specify(merge_changes(parse_assignments(list(assignments))), data="test", seed=0)


def make_split(images, classes=("car", "bus"), size=(200, 200)):
    """Each image is a list of (x, y, w, h), which may go on with a label and a kind."""
    defaults = (0, Kind.OBJECT)
    rows = []
    for index, objects in enumerate(images):
        for row in objects:
            rows.append((index, *row, *defaults[len(row) - 4 :]))
    table = np.array(rows, float).reshape(-1, 7)
    image, label, kind = table[:, [0, 5, 6]].astype(int).T
    files = [f"image{index}.jpg" for index in range(len(images))]
    sizes = np.tile(size, (len(images), 1))
    return Split(
        "val", list(classes), "test", Path(), files, sizes, image, table[:, 1:5], label, kind
    )


def make_detections(images):
    """Each image is a list of (x, y, w, h, score), which may go on with a label."""
    per_image = []
    for detections in images:
        rows = [row if len(row) == 6 else (*row, 0) for row in detections]
        per_image.append(np.array(rows, float).reshape(-1, 6))
    return Detections.from_rows(per_image)


def with_trained_statistics(network, images):
    """With weights and norms as after training: fresh ones let the signal die, and hide faults."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.requires_grad:
                parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        getattr(network.train(), "logits", network)(images)
    return network.eval()


def write_image(path, width=40, height=30, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(path)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_examples(page, folder):
    """Write the files that a page of the manual shows, each of which starts with its name."""
    blocks = re.findall(
        r"```\w+\n(# ([\w.-]+)\n.*?)```", (BUNDLED / "docs" / page).read_text(), re.S
    )
    return [write(folder / name, text) for text, name in blocks]


def write_visdrone(root, splits=("train", "val"), images=2):
    """A small source in VisDrone's layout, with a car, a bus and a region in each image."""
    for number, split in enumerate(splits):
        folder = root / f"VisDrone2019-DET-{split}"
        for index in range(images):
            write_image(folder / "images" / f"{split}{index}.jpg", seed=100 * number + index)
            rows = f"{index},2,10,12,1,4,0,0\n20,5,8,9,1,9,0,1\n0,20,15,10,0,0,0,0\n"
            write(folder / "annotations" / f"{split}{index}.txt", rows)
    return root


def zipped(folder, archive, prefix=""):
    with ZipFile(archive, "w") as file:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            file.write(path, prefix + path.relative_to(folder).as_posix())
    return archive


def _distinct_yolo_rows():
    rows = {}
    for recipe in catalog.built_in().values():
        for row in recipe.rows:
            model = recipe.design(row).model.resolved()
            if model.detector == "yolov8":
                rows.setdefault(model, row)
    return {row: model for model, row in rows.items()}


YOLO_ROWS = _distinct_yolo_rows()

# Arguments of `repro run` for a run that takes a second or two.
QUICK = ("--smoke", "--set", "imgsz=64", "--set", "epochs=2")


def count_gflops(network, imgsz=640):
    from repro.models.counting import count_flops

    return count_flops(network, imgsz).gflops
