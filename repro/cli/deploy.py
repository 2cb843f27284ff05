"""`repro predict` and `repro export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli.options import Device, Run, Slice, WhichEpoch, one_device
from repro.data.source_guard import outside_sources
from repro.errors import InputError
from repro.files import is_taken
from repro.progress import counted
from repro.report.terminal import say
from repro.results.store import Store
from repro.workspace import workspace


def predict(
    run: Run,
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
    sliced: Slice = False,
    checkpoint: WhichEpoch = "best",
    device: Device = "auto",
) -> None:
    """Detect objects with a finished run. Saves images with boxes, and predictions.json.

    Example: repro predict 3f2a9c photos/ flight.mp4 --slice
    """
    from repro.runner import trained
    from repro.runner.predict import fresh_folder, media_in, predict_media

    folder = Store(workspace()).find(run)
    classes, media = trained.trained_on(folder).classes, media_in(sources)
    out = out or fresh_folder(workspace() / "predictions", folder.id)
    with outside_sources(workspace(), out):
        detect = trained.detect_function(
            folder, checkpoint, one_device(device), sliced, min_score=min_score
        )
        frames, objects = predict_media(detect, classes, media, out)
    say(f"Found {counted(objects, 'object')} in {counted(frames, 'image')}. Wrote {out}")


def export(
    run: Run,
    form: Annotated[
        Literal["onnx", "visdrone", "coco"],
        Option("--format", help="The model as onnx, or its predictions as visdrone or coco."),
    ],
    out: Annotated[Path, Option(help="A new file; for visdrone, a new folder or .zip.")],
    dataset: Annotated[
        str | None, Option(help="The dataset to predict on. Default: the run's.")
    ] = None,
    split: Annotated[str | None, Option(help="The split to predict on, such as test-dev.")] = None,
    sliced: Slice = False,
    checkpoint: WhichEpoch = "best",
    device: Device = "auto",
) -> None:
    """Write a run's model for deployment, or its predictions for a submission.

    Example: repro export 3f2a9c --format onnx --out model.onnx
    """
    from repro.runner import trained

    home = workspace()
    folder = Store(home).find(run)
    if is_taken(out) and not out.is_dir():
        raise InputError(f"{out} exists already. Name a new file, or remove that one.")
    if form == "onnx" and (dataset or split or sliced):
        raise InputError("--dataset, --split and --slice go with predictions, not with onnx.")
    with outside_sources(home, out):
        if form == "onnx":
            from repro.inference.onnx import write_onnx

            network = trained.load_detector(folder, checkpoint).network
            imgsz = folder.run.spec.settings.imgsz
            write_onnx(network, trained.trained_on(folder).classes, imgsz, out)
        else:
            from repro.scoring import coco_results, text_results

            _, images = trained.open_split(home, folder, dataset, split)
            detections = trained.predictions(folder, checkpoint, images, one_device(device), sliced)
            write = coco_results.write if form == "coco" else text_results.write_submission
            write(detections, images, out)
    say(f"Wrote {out}")
