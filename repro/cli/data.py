"""`repro data`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from repro.cli.options import Json, print_json
from repro.data.dataset import Dataset
from repro.data.export import ExportFormat
from repro.data.export import export as export_dataset
from repro.data.library import dataset_names, open_dataset
from repro.data.manifest import manifest_names, manifests
from repro.data.readers.layouts import DETECTABLE_LAYOUTS
from repro.data.source_guard import outside_sources
from repro.errors import InputError
from repro.progress import notice
from repro.report.layout import Column, Sheet
from repro.report.terminal import say, show
from repro.schema import names
from repro.workspace import workspace

app = typer.Typer(
    help="Fetch, add, inspect and export datasets.",
    epilog="Example: repro data fetch visdrone",
    no_args_is_help=True,
)

Name = Annotated[str, Argument(help="The dataset's name.")]
Seed = Annotated[int, Option(min=0, help="Random seed for choosing the images.")]


@app.command("list")
def list_datasets(as_json: Json = False) -> None:
    """List the datasets in the workspace, and those that can be fetched.

    Example: repro data list
    """
    home = workspace()
    states = dict.fromkeys(manifest_names(home), "not fetched")
    for name in dataset_names(home):
        dataset = Dataset.read(home / "datasets" / name)
        splits = dataset.index.splits
        caveat = "; ".join(filter(None, (dataset.caveat(*splits), dataset.leaks)))
        sizes = ", ".join(f"{split} {entry.images:,}" for split, entry in splits.items())
        states[name] = f"{sizes} ({caveat})" if caveat else sizes
    if as_json:
        print_json(states)
    else:
        name_column = Column("Dataset", list(states), text=True)
        images_column = Column("Images", list(states.values()), text=True)
        show(Sheet([name_column, images_column]))


@app.command()
def fetch(
    name: Annotated[
        str, Argument(help=f"{', '.join(manifests())}, or the YAML file of your own manifest.")
    ],
    copies: Annotated[
        list[Path] | None,
        Option("--from", help="Your own zip or folder, in place of a download. Repeatable."),
    ] = None,
    split: Annotated[
        str | None, Option(help="Fetch only these splits, as in val or train,val.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Download, verify and convert a published dataset.

    Example: repro data fetch visdrone --split val
    """
    from repro.data.fetch import fetch

    def ask_password(archive: Path) -> str:
        return typer.prompt(f"Password of {archive.name}", hide_input=True, err=True)

    _summarise(fetch(workspace(), name, copies, names(split), ask_password), as_json)


@app.command()
def add(
    name: Name,
    source: Annotated[Path, Option("--from", help="A folder, zip, data.yaml or COCO .json.")],
    layout: Annotated[
        str | None,
        Option(
            "--format",
            help=f"The label format: {', '.join(DETECTABLE_LAYOUTS)}. Default: detected.",
        ),
    ] = None,
    classes: Annotated[
        str | None, Option(help="Keep only these classes, in this order, as in car,bus.")
    ] = None,
    holdout: Annotated[
        float | None,
        Option(help="The fraction of images to hold out as val, if there is no val split."),
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Add your own labelled images. They are read where they are, and never changed.

    Example: repro data add parking --from ~/parking --classes car,bus
    """
    from repro.data import custom

    if holdout is not None and not 0 < holdout < 1:
        raise InputError("--holdout is a fraction between 0 and 1, such as 0.1.")
    dataset = custom.add(workspace(), name, source, layout, names(classes), holdout, seed)
    _summarise(dataset, as_json)
    try:
        dataset.for_training()
    except InputError as error:
        notice(f"The dataset can be used for scoring, but {error}", "yellow")


@app.command()
def subset(
    name: Name,
    parent: Annotated[str, Option("--from", help="The dataset to sample from.")],
    train: Annotated[int, Option(min=1, help="The maximum number of training images.")] = 500,
    val: Annotated[int, Option(min=1, help="The maximum number of validation images.")] = 100,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Sample a seeded subset of a dataset, for quick runs on real images.

    Example: repro data subset small --from visdrone --train 500 --val 100
    """
    from repro.data import custom

    _summarise(
        custom.subset(workspace(), name, parent, {"train": train, "val": val}, seed), as_json
    )


@app.command()
def stats(
    name: Name,
    imgsz: Annotated[
        int, Option(min=32, max=4096, help="The network input size at which objects are measured.")
    ] = 640,
    out: Annotated[Path | None, Option(help="A folder for plots and sample images.")] = None,
    as_json: Json = False,
) -> None:
    """Show annotation counts, classes, object sizes, anchor coverage and duplicate images.

    Example: repro data stats visdrone --out stats
    """
    from repro.report.dataset_stats import describe
    from repro.report.datasets import dataset_sheets, dataset_warnings

    dataset = open_dataset(workspace(), name)
    split_stats = describe(dataset, imgsz)
    if out is not None:
        from repro.report.dataset_plots import draw_dataset

        with outside_sources(workspace(), out):
            for file, caption in draw_dataset(dataset, imgsz, out).items():
                notice(f"Wrote {file}: {caption}")
    if as_json:
        print_json(split_stats)
        return
    for sheet in dataset_sheets(split_stats, imgsz):
        show(sheet)
    for line in dataset_warnings(split_stats, dataset.leaks):
        say(line, "yellow")


@app.command()
def export(
    name: Name,
    layout: Annotated[ExportFormat, Option("--format", help="The label format to write.")],
    out: Annotated[Path, Option(help="The folder to write: new or empty.")],
) -> None:
    """Write a dataset for other tools.

    Example: repro data export visdrone --format yolo --out visdrone-yolo
    """
    dataset = open_dataset(workspace(), name)
    with outside_sources(workspace(), out):
        export_dataset(dataset, layout, out)
    caveat = dataset.caveat(*dataset.index.splits)
    say(f"Wrote {out}" + (f" ({caveat})" if caveat else ""))


def _summarise(dataset: Dataset, as_json: bool) -> None:
    from repro.report.dataset_stats import describe
    from repro.report.datasets import dataset_sheets, dataset_warnings

    split_stats = describe(dataset)
    if as_json:
        print_json(split_stats)
    else:
        say(f"{dataset.name} is ready, with the classes {', '.join(dataset.index.classes)}.\n")
        show(dataset_sheets(split_stats)[0])
    for line in dataset_warnings(split_stats, dataset.leaks):
        notice(line, "yellow")
