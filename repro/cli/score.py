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
    dataset: Annotated[
        str | None,
        Option(help="The dataset to score against. Default: the run's dataset, or visdrone."),
    ] = None,
    split: Annotated[
        str | None, Option(help="The split to score against. Default: the validation split.")
    ] = None,
    protocol: Protocol = None,
    explain: Annotated[
        bool, Option("--explain", help="Break the AP gaps between protocols down by cause.")
    ] = False,
    plot: Annotated[
        Path | None, Option(help="Draw precision-recall curves to this .png or .pdf.")
    ] = None,
    layout: Annotated[
        Literal["visdrone", "yolo"] | None,
        Option("--format", help="The format of the .txt files. Default: detected from their rows."),
    ] = None,
    category_base: Annotated[
        int | None,
        Option(
            min=0,
            max=1,
            help="The first class's category_id in a COCO results .json. Default: inferred.",
        ),
    ] = None,
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Take a missing result file to mean no detections.")
    ] = False,
    checkpoint: WhichEpoch = "best",
    sliced: Slice = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score any detector's output, or a trained run, under every protocol.

    Example: repro score predictions.json --dataset visdrone --split val --explain
    """
    home, path = workspace(), Path(predictions).expanduser()
    protocol = known_protocol(protocol)
    if plot and plot.suffix.lower() not in (".png", ".pdf"):
        raise InputError(f"--plot {plot}: name a .png or .pdf file.")
    if _names_a_run(path):
        from repro.runner import trained

        folder = Store(home).find(predictions)
        data, gt = trained.open_split(home, folder, dataset, split)
        detections = trained.predictions(folder, checkpoint, gt, options.one_device(device), sliced)
    else:
        from repro.scoring import coco_results, text_results

        if sliced:
            raise InputError("--slice makes new predictions, and so needs a run.")
        data = open_dataset(home, dataset or "visdrone")
        gt = data.split(split or data.default_split)
        if path.suffix.lower() == ".json":
            detections = coco_results.read(path, gt, category_base)
        else:
            detections = text_results.read(path, gt, layout, allow_missing)
    _score_and_show(data, gt, detections, protocol, explain, plot, as_json)


def _names_a_run(path: Path) -> bool:
    if path.exists():
        return (path / "run.json").exists()
    if path.suffix.lower() in (".json", ".zip") or len(path.parts) > 1:
        raise InputError(f"there is no {path}.")
    return True


def _score_and_show(
    data: Dataset,
    gt: Split,
    detections: Detections,
    protocol: str | None,
    explain: bool,
    plot: Path | None,
    as_json: bool,
) -> None:
    protocols = [protocol] if protocol else list(PROTOCOLS)
    scores = {name: score_under(gt, detections, name) for name in protocols}
    base_protocol, caveat = protocol or DEFAULT_PROTOCOL, data.caveat(gt.name)
    gaps = explain_gaps(gt, detections, base_protocol) if explain else {}
    subject = f"{data.name} {gt.name}" + (f" ({caveat})" if caveat else "")
    if plot:
        from repro.report.plots import draw_precision_curves

        draw_precision_curves(
            precision_curves(gt, detections, base_protocol), f"{subject}, {base_protocol}", plot
        )
        notice(f"Wrote {plot}")
    if as_json:
        provenance = {
            "dataset": data.name,
            "split": gt.name,
            "labels": gt.fingerprint,
            "caveat": caveat,
        }
        document = {name: result.model_dump() | provenance for name, result in scores.items()}
        if gaps:
            document[base_protocol]["gaps"] = {
                name: {cause: effect._asdict() for cause, effect in causes.items()}
                for name, causes in gaps.items()
            }
        options.print_json(document)
        return
    counts = f"{counted(len(detections), 'detection')} on the {counted(len(gt), 'image')}"
    say(f"{counts} of {subject}\n", "bold")
    for sheet in (protocol_sheet(scores), class_sheet(scores), detail_sheet(scores)):
        show(sheet)
    if gaps:
        show(gap_sheet(base_protocol, gaps))
