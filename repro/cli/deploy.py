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
    one_device,
    refuse,
)
from repro.data.library import open_dataset
from repro.data.source_guard import outside_sources
from repro.errors import InputError
from repro.files import is_taken
from repro.progress import counted, notice
from repro.recipes.evaluation import Inference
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
    from repro.cli.models import open_model
    from repro.runner.predict import fresh_folder, media_in, predict_media

    if heatmap:
        refuse("without --heatmap, which is of the whole image.", slice=sliced)
    inference = from_options(Inference, imgsz=imgsz, nms_iou=nms_iou, slice=sliced)
    trained, media = open_model(model, checkpoint, modules, inference), media_in(sources)
    out = out or fresh_folder(workspace() / "predictions", trained.name)
    with outside_sources(workspace(), out):
        heat = trained.heat_function(one_device(device), min_score) if heatmap else None
        detect = trained.detect_function(one_device(device), min_score)
        frames, objects = predict_media(detect, trained.classes, media, out, heat)
    say(f"Found {counted(objects, 'object')} in {counted(frames, 'image')}. Wrote {out}")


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
    from repro.cli.models import open_model

    home = workspace()
    if is_taken(out) and not out.is_dir():
        raise InputError(f"{out} exists already. Name a new file, or remove that one.")
    if form == "onnx":
        reason = "with predictions, not with onnx."
        refuse(
            reason, dataset=dataset, split=split, slice=sliced, numbering=numbering, nms_iou=nms_iou
        )
    inference = from_options(Inference, imgsz=imgsz, nms_iou=nms_iou, slice=sliced)
    trained = open_model(model, checkpoint, modules, inference, numbering)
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
