"""`repro score`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli import options
from repro.cli.options import Device, Json, Protocol, Slice, WhichEpoch
from repro.data.dataset import Dataset
from repro.data.library import open_dataset
from repro.data.split import Split
from repro.errors import InputError
from repro.progress import counted, notice
from repro.report.scores import class_sheet, detail_sheet, gap_sheet, protocol_sheet
from repro.report.terminal import say, show
from repro.results.store import Store
from repro.scoring.detections import Detections
from repro.scoring.explain import explain as explain_gaps
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS, known_protocol
from repro.scoring.score import precision_curves
from repro.scoring.score import score as score_under
from repro.workspace import workspace


def score(
    predictions: Annotated[
        str, Argument(help="A folder or zip of .txt files, a COCO results .json, or a run.")
    ],
    dataset: Annotated[str | None, Option(help="By default visdrone, or the run's own.")] = None,
    split: Annotated[str | None, Option(help="By default, the one for validation.")] = None,
    protocol: Protocol = None,
    explain: Annotated[
        bool, Option("--explain", help="Split the gaps between protocols into their causes.")
    ] = False,
    plot: Annotated[
        Path | None, Option(help="Draw precision-recall curves to this .png or .pdf.")
    ] = None,
    layout: Annotated[
        Literal["visdrone", "yolo"] | None, Option("--format", help="Of .txt files, if not plain.")
    ] = None,
    category_base: Annotated[
        int | None, Option(min=0, max=1, help="The first class's category_id in a .json.")
    ] = None,
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Take a missing result file to mean no detections.")
    ] = False,
    checkpoint: WhichEpoch = "best",
    sliced: Slice = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score any detector's output, or one of our runs, under every protocol.

    Example: repro score predictions.json --dataset visdrone --split val --explain
    """
    home, path = workspace(), Path(predictions).expanduser()
    protocol = known_protocol(protocol)
    if plot and plot.suffix.lower() not in (".png", ".pdf"):
        raise InputError(f"--plot {plot}: name a .png or .pdf file.")
    if _names_a_run(path):
        from repro.runner import trained

        folder = Store(home).find(predictions)
        data, labels = trained.open_split(home, folder, dataset, split)
        found = trained.predictions(folder, checkpoint, labels, options.one_device(device), sliced)
    else:
        from repro.scoring import coco_results, text_results

        if sliced:
            raise InputError("--slice makes new predictions, and so needs a run.")
        data = open_dataset(home, dataset or "visdrone")
        labels = data.split(split or data.default_split)
        if path.suffix.lower() == ".json":
            found = coco_results.read(path, labels, category_base)
        else:
            found = text_results.read(path, labels, layout, allow_missing)
    _present(data, labels, found, protocol, explain, plot, as_json)


def _names_a_run(path: Path) -> bool:
    if path.exists():
        return (path / "run.json").exists()
    if path.suffix.lower() in (".json", ".zip") or len(path.parts) > 1:
        raise InputError(f"there is no {path}.")
    return True


def _present(
    data: Dataset,
    labels: Split,
    found: Detections,
    protocol: str | None,
    explaining: bool,
    plot: Path | None,
    as_json: bool,
) -> None:
    scores = {
        name: score_under(labels, found, name) for name in PROTOCOLS if protocol in (None, name)
    }
    start, caveat = protocol or DEFAULT_PROTOCOL, data.caveat(labels.name)
    gaps = explain_gaps(labels, found, start) if explaining else {}
    subject = f"{data.name} {labels.name}" + (f" ({caveat})" if caveat else "")
    if plot:
        from repro.report.plots import draw_precision_curves

        draw_precision_curves(precision_curves(labels, found, start), f"{subject}, {start}", plot)
        notice(f"Wrote {plot}")
    if as_json:
        place = {"dataset": data.name, "split": labels.name, "labels": labels.fingerprint}
        document = {
            name: one.model_dump() | place | {"caveat": caveat} for name, one in scores.items()
        }
        if gaps:
            document[start]["gaps"] = {
                name: {cause: effect._asdict() for cause, effect in causes.items()}
                for name, causes in gaps.items()
            }
        options.print_json(document)
        return
    sizes = f"{counted(len(found), 'detection')} on the {counted(len(labels), 'image')}"
    say(f"{sizes} of {subject}\n", "bold")
    for sheet in (protocol_sheet(scores), class_sheet(scores), detail_sheet(scores)):
        show(sheet)
    if gaps:
        show(gap_sheet(start, gaps))
