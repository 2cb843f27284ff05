"""`repro score`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli import options
from repro.cli.options import Device, Errors, Imgsz, Json, Modules, NmsIou, Protocol, Slice
from repro.data.source_guard import outside_sources
from repro.progress import notice
from repro.report.scorecard import require_plot_suffix
from repro.results.records import Checkpoint
from repro.schema import from_options
from repro.scoring.image_ids import ImageIds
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
    from repro.report.score_request import ScoreRequest

    if plot:
        require_plot_suffix(plot)
    request = from_options(
        ScoreRequest,
        dataset=dataset,
        split=split,
        protocol=protocol,
        explain=explain,
        errors=errors,
        tiny=tiny,
        format=layout,
        numbering=numbering,
        category_base=category_base,
        annotations=annotations and str(annotations),
        image_ids=image_ids,
        allow_missing=allow_missing,
        checkpoint=checkpoint,
        modules=modules,
        imgsz=imgsz,
        nms_iou=nms_iou,
        slice=sliced,
        device=device,
    )
    card = request.scorecard(workspace(), predictions)
    with outside_sources(workspace(), plot):
        for file, caption in card.draw(plot).items() if plot else ():
            notice(f"Wrote {file}: {caption}")
    if as_json:
        options.print_json(card.as_json())
    else:
        card.show()
