"""Pictures of a dataset: its labels by class, its objects' sizes, and some of its images."""

from pathlib import Path

import numpy as np

from repro.arrays import Array
from repro.data.dataset import Dataset
from repro.data.images import read_image
from repro.data.split import Kind, Split
from repro.drawing import images as draw
from repro.drawing.plots import COLOURS, legend, plot
from repro.report.dataset_stats import boxes_at

_SAMPLES, _SAMPLE_SIDE = 9, 640


def draw_dataset(dataset: Dataset, imgsz: int, out: Path) -> list[Path]:
    """Of the training split, if there is one."""
    index = dataset.index
    split = dataset.split(index.train if index.train in index.splits else dataset.default_split)
    caveat = dataset.caveat(split.name)
    subject = f"{dataset.name} {split.name}" + (f" ({caveat})" if caveat else "")
    paths = [out / f"{dataset.name}-{name}.png" for name in ("labels", "sizes")]
    paths.append(out / f"scenes-{dataset.name}.jpg")

    counts = np.bincount(split.label[split.kind == Kind.OBJECT], minlength=len(split.classes))
    with plot(paths[0], f"Labels by class\n{subject}", 1.3 + 0.24 * len(counts)) as axes:
        bars = axes.barh(range(len(counts)), counts, tick_label=split.classes, color=COLOURS[1])
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.margins(x=0.12)
        axes.grid(False, axis="y")
        axes.set(xlabel="Objects", ylim=(len(counts) - 0.5, -0.5))

    boxes = boxes_at(split, imgsz)
    with plot(paths[1], f"Sizes of objects at {imgsz} pixels\n{subject}") as axes:
        sides = (boxes[:, 2:] - boxes[:, :2]).min(axis=1).clip(min=1)
        axes.hist(sides, np.geomspace(1, imgsz, 40).tolist(), color=COLOURS[1])
        strides = {"stride of P2": (4, ":"), "stride of P3": (8, "--")}
        legend(
            axes, {name: axes.axvline(x, color="black", ls=ls) for name, (x, ls) in strides.items()}
        )
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="Shorter side in pixels", ylabel="Objects")

    chosen = np.unique(np.linspace(0, len(split) - 1, _SAMPLES).round().astype(int))
    sheet = draw.tiled([_sample(split, index) for index in chosen], min(3, len(chosen)))
    key = {name: draw.class_colour(label) for label, name in enumerate(split.classes)}
    draw.save_image(paths[2], draw.captioned(sheet, key | {"not scored (crossed)": draw.WHITE}))
    return paths


def _sample(split: Split, index: int) -> Array:
    image, gain = draw.fitted(read_image(split.path(index)), _SAMPLE_SIDE)
    own, scored = split.image == index, split.kind == Kind.OBJECT
    draw.outline(image, split.boxes[own & ~scored] * gain, draw.WHITE, crossed=True)
    draw.outline_classes(image, split.boxes[own & scored] * gain, split.label[own & scored])
    return image
