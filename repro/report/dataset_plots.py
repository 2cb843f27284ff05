"""Pictures of a dataset: its labels by class, its objects' sizes, and some of its images."""

from pathlib import Path

import numpy as np

from repro.arrays import Array
from repro.data.dataset import Dataset
from repro.data.images import read_image
from repro.data.split import Kind, Split
from repro.drawing import images as draw
from repro.drawing.plots import COLOURS, legend, plot
from repro.outputs import all_or_none, write_output
from repro.report.dataset_stats import letterboxed_xyxy

_NUM_SAMPLES = 9
_SAMPLE_SIDE = 640


def draw_dataset(dataset: Dataset, imgsz: int, out: Path) -> dict[Path, str]:
    """Plot the training split, or else the default one. Returns the files, with their captions."""
    index = dataset.index
    split = dataset.split(index.train if index.train in index.splits else dataset.default_split)
    caveat = dataset.caveat(split.name)
    subject = f"{dataset.name} {split.name}" + (f" ({caveat})" if caveat else "")
    captions = {
        f"{dataset.name}-labels.png": f"Labels by class in {subject}.",
        f"{dataset.name}-sizes.png": f"Sizes of objects at {imgsz} pixels in {subject}.",
        f"scenes-{dataset.name}.jpg": f"Images of {subject}, with their labels.",
    }
    with all_or_none(out) as draft:
        labels, sizes, samples = (draft / name for name in captions)
        _draw_labels(split, captions[labels.name], labels)
        _draw_sizes(split, imgsz, captions[sizes.name], sizes)
        _draw_samples(split, samples)
    return {out / name: caption for name, caption in captions.items()}


def _draw_labels(split: Split, caption: str, path: Path) -> None:
    counts = np.bincount(split.label[split.kind == Kind.OBJECT], minlength=len(split.classes))
    with plot(path, caption, 0.6 + 0.18 * len(counts)) as axes:
        bars = axes.barh(range(len(counts)), counts, tick_label=split.classes, color=COLOURS[1])
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.margins(x=0.22)
        axes.locator_params("x", nbins=4)
        axes.grid(False, axis="y")
        axes.set(xlabel="Objects", ylim=(len(counts) - 0.5, -0.5))


def _draw_sizes(split: Split, imgsz: int, caption: str, path: Path) -> None:
    xyxy = letterboxed_xyxy(split, imgsz)
    with plot(path, caption) as axes:
        short_sides = (xyxy[:, 2:] - xyxy[:, :2]).min(axis=1).clip(min=1)
        axes.hist(short_sides, np.geomspace(1, imgsz, 40).tolist(), color=COLOURS[1])
        stride_lines = {
            "stride of P2": axes.axvline(4, color="black", ls=":"),
            "stride of P3": axes.axvline(8, color="black", ls="--"),
        }
        legend(axes, stride_lines)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="Shorter side in pixels", ylabel="Objects")


def _draw_samples(split: Split, path: Path) -> None:
    chosen = np.unique(np.linspace(0, len(split) - 1, _NUM_SAMPLES).round().astype(int))
    grid = draw.image_grid(
        [_image_with_boxes(split, index) for index in chosen], min(3, len(chosen))
    )
    colours = {name: draw.class_colour(label) for label, name in enumerate(split.classes)}
    picture = draw.with_legend_below(grid, colours | {"not scored (crossed)": draw.WHITE})
    write_output(path, draw.encoded(picture, path.suffix))


def _image_with_boxes(split: Split, index: int) -> Array:
    image, gain = draw.resize_long_side(read_image(split.path(index)), _SAMPLE_SIDE)
    in_image, is_object = split.image == index, split.kind == Kind.OBJECT
    scored, unscored = in_image & is_object, in_image & ~is_object
    draw.draw_boxes(image, split.boxes[unscored] * gain, draw.WHITE, crossed=True)
    draw.draw_boxes_by_class(image, split.boxes[scored] * gain, split.label[scored])
    return image
