"""`repro data`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from repro.cli.options import Json, names, print_json
from repro.data.dataset import Dataset
from repro.data.library import dataset_names, open_dataset
from repro.data.manifest import manifests
from repro.errors import InputError
from repro.progress import notice
from repro.report.layout import Column, Sheet
from repro.report.terminal import say, show
from repro.workspace import workspace

app = typer.Typer(
    help="Fetch, add, inspect and export datasets.",
    epilog="Example: repro data fetch visdrone",
    no_args_is_help=True,
)

Name = Annotated[str, Argument(help="The dataset's name.")]
Seed = Annotated[int, Option(min=0, help="Of the draw.")]


@app.command("list")
def list_datasets(as_json: Json = False) -> None:
    """List the datasets that are here, and those that can be fetched.

    Example: repro data list
    """
    home = workspace()
    states = dict.fromkeys(manifests(), "not fetched")
    for name in dataset_names(home):
        dataset = Dataset.read(home / "datasets" / name)
        splits = dataset.index.splits
        caveat = dataset.caveat(*splits)
        sizes = ", ".join(f"{split} {entry.images:,}" for split, entry in splits.items())
        states[name] = f"{sizes} ({caveat})" if caveat else sizes
    if as_json:
        print_json(states)
    else:
        show(
            Sheet(
                [
                    Column("Dataset", [*states], text=True),
                    Column("Images", [*states.values()], text=True),
                ]
            )
        )


@app.command()
def fetch(
    name: Annotated[str, Argument(help="visdrone, shwd or carpk.")],
    copies: Annotated[
        list[Path] | None,
        Option("--from", help="Your own zip or folder, in place of a download. Repeatable."),
    ] = None,
    split: Annotated[str | None, Option(help="Only these splits, as in val or train,val.")] = None,
    as_json: Json = False,
) -> None:
    """Download, verify and convert a published dataset.

    Example: repro data fetch visdrone --split val
    """
    from repro.data.fetch import fetch

    def ask(archive: Path) -> str:
        return typer.prompt(f"Password of {archive.name}", hide_input=True, err=True)

    _summarise(fetch(workspace(), name, copies, names(split), ask), as_json)


@app.command()
def add(
    name: Name,
    source: Annotated[Path, Option("--from", help="A folder, zip, data.yaml or COCO .json.")],
    layout: Annotated[
        str | None,
        Option("--format", help="voc, coco, yolo or visdrone, if the layout leaves doubt."),
    ] = None,
    classes: Annotated[str | None, Option(help="Only these, in this order, as in A,B.")] = None,
    holdout: Annotated[
        float | None, Option(help="The share of images to validate on, where there is no val.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Add your own labelled images. They are read where they are, and never changed.

    Example: repro data add parking --from ~/parking --classes car,bus
    """
    from repro.data import custom

    if holdout is not None and not 0 < holdout < 1:
        raise InputError("--holdout is a share between 0 and 1, such as 0.1.")
    dataset = custom.add(workspace(), name, source, layout, names(classes), holdout, seed)
    _summarise(dataset, as_json)
    try:
        dataset.for_training()
    except InputError as error:
        notice(f"It can be scored on, but {error}", "yellow")


@app.command()
def subset(
    name: Name,
    of: Annotated[str, Option("--from", help="The dataset to draw from.")],
    train: Annotated[int, Option(min=1, help="At most so many training images.")] = 500,
    val: Annotated[int, Option(min=1, help="At most so many validation images.")] = 100,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw a seeded subset of a dataset, for quick real runs.

    Example: repro data subset small --from visdrone --train 500 --val 100
    """
    from repro.data import custom

    _summarise(custom.subset(workspace(), name, of, {"train": train, "val": val}, seed), as_json)


@app.command()
def stats(
    name: Name,
    imgsz: Annotated[
        int, Option(min=32, max=4096, help="The input size to measure objects at.")
    ] = 640,
    out: Annotated[Path | None, Option(help="A folder for plots and sample images.")] = None,
    as_json: Json = False,
) -> None:
    """Account for every label, and show classes, sizes, anchor coverage and shared images.

    Example: repro data stats visdrone --out stats
    """
    from repro.report.dataset_stats import describe
    from repro.report.datasets import dataset_sheets, oddities

    dataset = open_dataset(workspace(), name)
    described = describe(dataset, imgsz)
    if out is not None:
        from repro.report.dataset_plots import draw_dataset

        notice(f"Wrote {', '.join(map(str, draw_dataset(dataset, imgsz, out)))}")
    if as_json:
        print_json(described)
        return
    for sheet in dataset_sheets(described, imgsz):
        show(sheet)
    for line in oddities(described):
        say(line, "yellow")


@app.command()
def export(
    name: Name,
    layout: Annotated[Literal["yolo", "coco"], Option("--format", help="The layout to write.")],
    out: Annotated[Path, Option(help="A new folder.")],
) -> None:
    """Write a dataset for other tools.

    Example: repro data export visdrone --format yolo --out visdrone-yolo
    """
    from repro.data.export import export

    dataset = open_dataset(workspace(), name)
    export(dataset, layout, out)
    caveat = dataset.caveat(*dataset.index.splits)
    say(f"Wrote {out}" + (f" ({caveat})" if caveat else ""))


def _summarise(dataset: Dataset, as_json: bool) -> None:
    from repro.report.dataset_stats import describe
    from repro.report.datasets import dataset_sheets, oddities

    described = describe(dataset)
    if as_json:
        print_json(described)
    else:
        say(f"{dataset.name} is ready, with the classes {', '.join(dataset.index.classes)}.\n")
        show(dataset_sheets(described)[0])
    for line in oddities(described):
        notice(line, "yellow")
