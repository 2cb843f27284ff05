"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from repro.results.records import Checkpoint, StepChoice
from repro.scoring.protocols import PROTOCOLS

Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Device = Annotated[str, Option(help="The device: auto, cpu, or a GPU's number.")]
Step = Annotated[
    StepChoice,
    Option(
        help="How a GPU takes a training step: as a CUDA graph, compiled inside one, or eagerly. "
        "auto compiles only runs that are long enough to repay it."
    ),
]
Model = Annotated[
    str,
    Argument(help="An ultralytics checkpoint, or a run: its id, first digits or row's name."),
]
WhichEpoch = Annotated[
    Checkpoint | None,
    Option("--checkpoint", help="Use a run's best epoch, or its last. Default: best."),
]
Imgsz = Annotated[
    int | None,
    Option(help="The input size: an image's longer side. Default: the size it was trained at."),
]
NmsIou = Annotated[
    float | None,
    Option(
        help="The IoU threshold of NMS. Default: 0.7 for YOLO, and 0.5 for R-CNNs and RetinaNet."
    ),
]
Batch = Annotated[int | None, Option(help="The batch size that latency is timed at. Default: 1.")]
Half = Annotated[bool, Option("--half", help="Time latency in float16, on a GPU.")]
Errors = Annotated[
    bool, Option("--errors", help="Add TIDE's breakdown of errors, and the confusion matrix.")
]
Slice = Annotated[
    bool, Option("--slice", help="Sliced inference (SAHI): also predict on full-resolution tiles.")
]
Modules = Annotated[
    Path | None, Option(help="The Python file that defines the model's own modules.")
]
Protocol = Annotated[
    str | None,
    Option(help=f"Scoring protocol: {', '.join(PROTOCOLS)}.", show_default=False),
]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))
