"""`repro audit` and `repro show`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli.options import Batch, Device, Half, Json, Modules, print_json
from repro.devices.names import one_device
from repro.errors import InputError, refuse, unknown
from repro.files import shortened
from repro.recipes import catalog
from repro.recipes.model_requests import ModelOptions, is_model_file
from repro.recipes.recipe import Recipe
from repro.report import audits
from repro.report.layers import layer_notes, layer_sheet
from repro.report.sources import source
from repro.report.terminal import say, show
from repro.results.latencies import Stopwatch
from repro.schema import from_options
from repro.workspace import workspace

Classes = Annotated[
    int | None,
    Option(min=1, max=10_000, help="A model file's number of classes. By default, its own."),
]
Imgsz = Annotated[int | None, Option(help="A model file's input size, in pixels. By default, 640.")]


def audit(
    wanted: Annotated[
        list[str] | None,
        Argument(
            metavar="[RECIPE|MODEL]...",
            help="Recipes, model YAMLs, checkpoints, or names that ultralytics ships, such as "
            "yolo11n.yaml. By default, all built-in recipes.",
        ),
    ] = None,
    modules: Modules = None,
    classes: Classes = None,
    imgsz: Imgsz = None,
    latency: Annotated[
        bool, Option("--latency", help="Also measure the latency of one image on --device.")
    ] = False,
    batch: Batch = None,
    half: Half = False,
    device: Device = "auto",
    output_format: Annotated[
        Literal["markdown"] | None,
        Option("--format", help="Print Markdown in place of terminal tables."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Count the parameters and GFLOPs of model files, or of recipes beside their papers' figures.

    Example: repro audit table6 yolo11n.yaml --classes 10 --latency
    """
    requests, options = wanted or ["all"], ModelOptions(modules, classes, imgsz)
    files = list(filter(is_model_file, requests))
    recipes = catalog.find([request for request in requests if request not in files])
    options.check(has_model_files=bool(files))
    device = one_device(device)
    stopwatch = from_options(Stopwatch, batch=batch, half=half)
    if not latency:
        refuse("with --latency.", batch=batch, half=half)
    from repro.runner.audit import audit
    from repro.runner.audited import model_files
    from repro.runner.latencies import timing_device

    timed_on = timing_device(device, stopwatch) if latency else None
    entries = audit(workspace(), recipes, model_files(files, options), stopwatch, timed_on)
    if as_json:
        flags = {name: audits.inconsistencies({name: recipe}) for name, recipe in recipes.items()}
        print_json(
            [entry | {"inconsistencies": flags.get(entry["recipe"], [])} for entry in entries]
        )
    elif output_format:
        print(audits.audit_page(entries, recipes), end="")
    else:
        for name, sheet in audits.audit_sheets(entries).items():
            say(name, "bold")
            show(sheet)
        for remark in audits.remarks(entries):
            say(remark)
        say(audits.method(entries), "dim")
        if notes := audits.inconsistencies(recipes):
            say("\nInconsistencies in the papers:", "bold")
            say("\n".join(f"- {note}" for note in notes))


def show_layers(
    wanted: Annotated[
        str,
        Argument(
            metavar="RECIPE|MODEL",
            help="A recipe, a model YAML, a checkpoint, or a name that ultralytics ships.",
        ),
    ],
    row: Annotated[str | None, Argument(help="The recipe's row, if it has several.")] = None,
    modules: Modules = None,
    classes: Classes = None,
    imgsz: Imgsz = None,
    as_json: Json = False,
) -> None:
    """Show a network's layers: inputs, arguments, output shapes, parameters and GFLOPs.

    Example: repro show table6 bifpn
    """
    options = ModelOptions(modules, classes, imgsz)
    chosen = None if is_model_file(wanted) else _find_row(wanted, row)
    if row is not None and not chosen:
        raise InputError(f"{wanted} is a model, so it has no row {row}. Show one model at a time.")
    options.check(has_model_files=not chosen)
    from repro.runner.audited import model_files, recipe_row
    from repro.runner.layers import describe_layers

    model = recipe_row(workspace(), *chosen) if chosen else model_files([wanted], options)[0]
    network = describe_layers(model)
    if as_json:
        print_json(network)
        return
    say(f"{shortened(chosen[0], Path.cwd())}, row {chosen[2]}" if chosen else wanted, "bold")
    origin = source(network)
    say(f"{origin[0].upper()}{origin[1:]}\n")
    show(layer_sheet(network))
    for note in layer_notes(network):
        say(note, "dim")


def _find_row(wanted: str, row: str | None) -> tuple[str, Recipe, str]:
    (name, recipe), *others = catalog.find([wanted]).items()
    if others:
        raise InputError("name one recipe and its row, as in: repro show table6 baseline")
    if row is None and len(recipe.rows) > 1:
        raise InputError(f"name a row of {wanted} too. Choose from: {', '.join(recipe.rows)}.")
    if row is not None and row not in recipe.rows:
        raise InputError(f"{wanted}: {unknown('row', row, recipe.rows)}")
    return name, recipe, row or next(iter(recipe.rows))
