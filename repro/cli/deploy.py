"""`repro predict` and `repro export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli.options import (
    Device,
    Imgsz,
    Model,
    Modules,
    NmsIou,
    Slice,
    WhichEpoch,
)
from repro.data.library import open_dataset
from repro.data.source_guard import outside_sources
from repro.devices.names import one_device
from repro.errors import InputError, refuse
from repro.files import is_taken
from repro.progress import counted, notice
from repro.report.terminal import say
from repro.schema import from_options
from repro.workspace import workspace


def predict(
    model: Model,
    sources: Annotated[list[Path], Argument(help="Images, folders of them, and videos.")],
    out: Annotated[
        Path | None, Option(help="A new folder for the output. Default: one in predictions/.")
    ] = None,
    min_score: Annotated[
        float,
        Option(
            min=0.001, max=0.999, help="Confidence threshold: drop boxes that score under this."
        ),
    ] = 0.25,
    heatmap: Annotated[
        bool, Option("--heatmap", help="Also draw what each image's detections rest on (LayerCAM).")
    ] = False,
    sliced: Slice = False,
    checkpoint: WhichEpoch = None,
    modules: Modules = None,
    imgsz: Imgsz = None,
    nms_iou: NmsIou = None,
    device: Device = "auto",
) -> None:
    """Detect objects with a run or a checkpoint. Saves images with boxes, and predictions.json.

    Example: repro predict 3f2a9c photos/ flight.mp4 --slice
    """
    from repro.runner.models import PredictRequest

    request = from_options(
        PredictRequest,
        out=out,
        min_score=min_score,
        heatmap=heatmap,
        slice=sliced,
        checkpoint=checkpoint,
        modules=modules,
        imgsz=imgsz,
        nms_iou=nms_iou,
        device=device,
    )
    folder, images, objects = request.predict(workspace(), model, sources)
    say(f"Found {counted(objects, 'object')} in {counted(images, 'image')}. Wrote {folder}")


def export(
    model: Model,
    form: Annotated[
        Literal["onnx", "visdrone", "coco"],
        Option("--format", help="The model as onnx, or its predictions as visdrone or coco."),
    ],
    out: Annotated[Path, Option(help="A new file; for visdrone, a new folder or .zip.")],
    dataset: Annotated[
        str | None, Option(help="The dataset to predict on. Default: the run's, or visdrone.")
    ] = None,
    split: Annotated[str | None, Option(help="The split to predict on, such as test-dev.")] = None,
    numbering: Annotated[
        str | None,
        Option(
            help="What the dataset calls a checkpoint's classes: NAME,NAME,... or the order of the "
            "`dataset` or of its `source`. Default: the checkpoint's own names."
        ),
    ] = None,
    sliced: Slice = False,
    checkpoint: WhichEpoch = None,
    modules: Modules = None,
    imgsz: Imgsz = None,
    nms_iou: NmsIou = None,
    device: Device = "auto",
) -> None:
    """Write a run or a checkpoint for deployment, or its predictions for a submission.

    Example: repro export 3f2a9c --format onnx --out model.onnx
    """
    from repro.runner.models import ModelRequest

    home = workspace()
    if is_taken(out) and not out.is_dir():
        raise InputError(f"{out} exists already. Name a new file, or remove that one.")
    if form == "onnx":
        reason = "with predictions, not with onnx."
        refuse(
            reason, dataset=dataset, split=split, slice=sliced, numbering=numbering, nms_iou=nms_iou
        )
    trained = from_options(
        ModelRequest,
        checkpoint=checkpoint,
        modules=modules,
        imgsz=imgsz,
        nms_iou=nms_iou,
        slice=sliced,
    ).open(home, model, numbering)
    with outside_sources(home, out):
        if form == "onnx":
            from repro.inference.onnx import write_onnx

            write_onnx(trained.detector.network, trained.classes, trained.settings.imgsz, out)
        else:
            from repro.scoring import coco_results, text_results

            data = open_dataset(home, dataset or trained.default_dataset)
            images = data.split(split or data.default_split)
            for caveat in trained.check(home, data, images):
                notice(f"Note: {caveat}.", "yellow")
            detections = trained.predictions(images, one_device(device))
            write = coco_results.write if form == "coco" else text_results.write_submission
            write(detections, images, out)
    say(f"Wrote {out}")
