"""`repro score`."""

from pathlib import Path
from shlex import quote
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli import options
from repro.cli.options import Device, Imgsz, Json, Modules, Protocol, Slice, refuse
from repro.data.dataset import Dataset
from repro.data.library import open_dataset
from repro.data.source_guard import outside_sources
from repro.data.split import Kind, Split, is_test
from repro.errors import InputError
from repro.progress import counted, notice
from repro.report.scores import class_sheet, detail_sheet, gap_sheet, protocol_sheet
from repro.report.table import shown_checkpoint
from repro.report.terminal import say, show
from repro.results.records import Checkpoint
from repro.scoring.caveats import coverage_caveat, regions_caveat
from repro.scoring.detections import Detections
from repro.scoring.explain import explain as explain_gaps
from repro.scoring.image_ids import ImageIds
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS, known_protocol
from repro.scoring.score import precision_curves
from repro.scoring.score import score as score_under
from repro.workspace import workspace


def score(
    predictions: Annotated[
        str,
        Argument(
            help="A folder or zip of .txt files, a COCO results .json, a checkpoint .pt, or a run."
        ),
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
    numbering: Annotated[
        str | None,
        Option(
            help="What the class numbers follow: the order of the `dataset` or of its `source`, "
            "COCO category `ids`, or the detector's classes as NAME,NAME,... Default: inferred, "
            "or a checkpoint's own names."
        ),
    ] = None,
    category_base: Annotated[
        int | None,
        Option(
            min=0,
            max=1,
            help="The first class's category_id in a COCO results .json. Default: inferred.",
        ),
    ] = None,
    annotations: Annotated[
        Path | None, Option(help="The COCO file whose image and category ids a results .json uses.")
    ] = None,
    image_ids: Annotated[
        ImageIds | None,
        Option(help="What the image ids of a results .json are. Default: inferred."),
    ] = None,
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Take a missing result file to mean no detections.")
    ] = False,
    checkpoint: Annotated[
        Checkpoint | None,
        Option(
            help="Score a run's best epoch, or its last. Default: best, but last on a test split "
            "that chose the best."
        ),
    ] = None,
    modules: Modules = None,
    imgsz: Imgsz = None,
    sliced: Slice = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score any detector's output, a checkpoint or a run, under every protocol.

    Example: repro score predictions.json --dataset visdrone --split val --explain
    """
    from repro.cli.models import names_a_checkpoint, open_model
    from repro.runner.trained import DEFAULT_DATASET, TrainedRun

    home, path = workspace(), Path(predictions).expanduser()
    protocol = known_protocol(protocol)
    if plot and plot.suffix.lower() not in (".png", ".pdf"):
        raise InputError(f"--plot {plot}: name a .png or .pdf file.")
    is_model = names_a_checkpoint(predictions) or _names_a_run(path)
    if (annotations or image_ids) and path.suffix.lower() != ".json":
        raise InputError("--annotations and --image-ids go with a COCO results .json.")
    caveats: list[str | None]
    if is_model:
        reason = "with result files, not with a run or a checkpoint."
        refuse(reason, format=layout, category_base=category_base, allow_missing=allow_missing)
        model = open_model(predictions, checkpoint, modules, imgsz, numbering)
        data = open_dataset(home, dataset or model.default_dataset)
        gt = data.split(split or data.default_split)
        caveats = [*model.check(home, data, gt)]
        _require_labels(data, gt, predictions)
        if isinstance(model, TrainedRun):
            chose_the_best = gt.name == model.data.val and is_test(gt.name)
            model.epoch = shown_checkpoint(checkpoint, chose_the_best)
            if model.epoch == "last" and not checkpoint:
                notice(f"Scoring the last epoch, since {gt.name} chose the best.")
        detections = model.predictions(gt, options.one_device(device), sliced)
    else:
        from repro.scoring import coco_results, text_results

        if sliced:
            raise InputError("--slice makes new predictions, and so needs a run or a checkpoint.")
        reason = "with a model, not with result files."
        refuse(reason, checkpoint=checkpoint, modules=modules, imgsz=imgsz)
        data = open_dataset(home, dataset or DEFAULT_DATASET)
        gt = data.split(split or data.default_split)
        _require_labels(data, gt, "RUN")
        if path.suffix.lower() == ".json":
            detections = coco_results.read(
                path, gt, category_base, numbering, annotations, image_ids
            )
        else:
            detections = text_results.read(path, gt, layout, allow_missing, numbering)
        caveats = [coverage_caveat(detections, gt)]
    with outside_sources(home, plot):
        _score_and_show(data, gt, detections, caveats, protocol, explain, plot, as_json)


def _names_a_run(path: Path) -> bool:
    if path.exists():
        return (path / "run.json").exists()
    if path.suffix.lower() in (".json", ".zip") or len(path.parts) > 1:
        raise InputError(f"there is no {path}.")
    return True


def _require_labels(data: Dataset, split: Split, run: str) -> None:
    if not split.labelled:
        raise InputError(
            f"the {split.name} split of {data.name} has no labels to score against. Write a run's "
            f"predictions for its evaluation server with: repro export {quote(run)} --dataset "
            f"{quote(data.name)} --split {quote(split.name)} --format visdrone --out submission.zip"
        )


def _score_and_show(
    data: Dataset,
    gt: Split,
    detections: Detections,
    caveats: list[str | None],
    protocol: str | None,
    explain: bool,
    plot: Path | None,
    as_json: bool,
) -> None:
    protocols = [protocol] if protocol else list(PROTOCOLS)
    scores = {name: score_under(gt, detections, name) for name in protocols}
    base_protocol = protocol or DEFAULT_PROTOCOL
    gaps = explain_gaps(gt, detections, base_protocol) if explain else {}
    # Generated scenes only borrow VisDrone's class names.
    classes = [] if data.index.origin == "generated" else gt.source_classes or gt.classes
    no_regions = regions_caveat(classes, Kind.REGION in gt.kind, asked=protocol == "visdrone")

    def caveat(*shown: str) -> str | None:
        """What to say beside the figures of these protocols."""
        applying = [data.caveat(gt.name), *caveats, no_regions if "visdrone" in shown else None]
        return "; ".join(filter(None, applying)) or None

    def subject(*shown: str) -> str:
        return f"{data.name} {gt.name}" + (f" ({text})" if (text := caveat(*shown)) else "")

    if plot:
        from repro.report.plots import draw_precision_curves

        curves = precision_curves(gt, detections, base_protocol)
        draw_precision_curves(curves, f"{subject(base_protocol)}, {base_protocol}", plot)
        notice(f"Wrote {plot}")
    if as_json:
        provenance = {"dataset": data.name, "split": gt.name, "labels": gt.fingerprint}
        document = {
            name: result.model_dump() | provenance | {"caveat": caveat(name)}
            for name, result in scores.items()
        }
        if gaps:
            document[base_protocol]["gaps"] = {
                name: {cause: effect._asdict() for cause, effect in causes.items()}
                for name, causes in gaps.items()
            }
        options.print_json(document)
        return
    counts = f"{counted(len(detections), 'detection')} on the {counted(len(gt), 'image')}"
    say(f"{counts} of {subject(*scores, *gaps)}\n", "bold")
    for sheet in (protocol_sheet(scores), class_sheet(scores), detail_sheet(scores)):
        show(sheet)
    if gaps:
        show(gap_sheet(base_protocol, gaps))
