"""`repro score`."""

from pathlib import Path
from shlex import quote
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli import options
from repro.cli.options import Device, Errors, Imgsz, Json, Modules, NmsIou, Protocol, Slice, refuse
from repro.data.dataset import Dataset
from repro.data.library import open_dataset
from repro.data.source_guard import outside_sources
from repro.data.split import Split, is_test
from repro.errors import InputError
from repro.progress import notice
from repro.recipes.evaluation import Inference
from repro.report.scorecard import Scorecard
from repro.report.table import shown_checkpoint
from repro.results.records import Checkpoint
from repro.schema import from_options
from repro.scoring.caveats import coverage_caveat
from repro.scoring.image_ids import ImageIds
from repro.scoring.protocols import known_protocol
from repro.scoring.result_files import Reading, read_results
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
    errors: Errors = False,
    tiny: Annotated[bool, Option("--tiny", help="Add AP by size in AI-TOD's bands.")] = False,
    plot: Annotated[
        Path | None,
        Option(
            help="Draw precision-recall curves to this .png or .pdf, and with --errors the "
            "confusion matrix beside it."
        ),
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
    nms_iou: NmsIou = None,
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
    caveats: list[str | None]
    if is_model:
        reason = "with result files, not with a run or a checkpoint."
        refuse(reason, format=layout, category_base=category_base, allow_missing=allow_missing)
        refuse("with a COCO results .json.", annotations=annotations, image_ids=image_ids)
        inference = from_options(Inference, imgsz=imgsz, nms_iou=nms_iou, slice=sliced)
        model = open_model(predictions, checkpoint, modules, inference, numbering)
        data = open_dataset(home, dataset or model.default_dataset)
        gt = data.split(split or data.default_split)
        caveats = [*model.check(home, data, gt)]
        _require_labels(data, gt, predictions)
        if isinstance(model, TrainedRun):
            chose_the_best = gt.name == model.data.val and is_test(gt.name)
            model.epoch = shown_checkpoint(checkpoint, chose_the_best)
            if model.epoch == "last" and not checkpoint:
                notice(f"Scoring the last epoch, since {gt.name} chose the best.")
        detections = model.predictions(gt, options.one_device(device))
    else:
        if sliced:
            raise InputError("--slice makes new predictions, and so needs a run or a checkpoint.")
        reason = "with a model, not with result files."
        refuse(reason, checkpoint=checkpoint, modules=modules, imgsz=imgsz, nms_iou=nms_iou)
        data = open_dataset(home, dataset or DEFAULT_DATASET)
        gt = data.split(split or data.default_split)
        _require_labels(data, gt, "RUN")
        reading = Reading(
            numbering=numbering,
            format=layout,
            category_base=category_base,
            annotations=annotations and str(annotations),
            image_ids=image_ids,
            allow_missing=allow_missing,
        )
        detections = read_results(path, gt, reading)
        caveats = [coverage_caveat(detections, gt)]
    with outside_sources(home, plot):
        card = Scorecard(data, gt, detections, caveats, protocol, explain, errors, tiny)
        for file, caption in card.draw(plot).items() if plot else ():
            notice(f"Wrote {file}: {caption}")
    if as_json:
        options.print_json(card.as_json())
    else:
        card.show()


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
