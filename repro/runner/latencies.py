"""Timing a table's rows together, on real images. The result is kept until they change."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from repro.data.cache import scale_image, scaled_sizes
from repro.data.images import read_image
from repro.data.split import Split
from repro.errors import InputError
from repro.files import digest
from repro.progress import notice
from repro.results.evaluations import Evaluated, read_if_sound
from repro.results.latencies import NMS_MAX_DET, NMS_MIN_SCORE, Latencies, Latency, Stopwatch
from repro.runner.evaluate import Evaluator
from repro.runner.subjects import ModelSubject
from repro.schema import write_stored

if TYPE_CHECKING:
    import torch


class Timed(NamedTuple):
    subject: ModelSubject
    evaluated: Evaluated  # which gives its split, input size and NMS threshold


def latencies(
    evaluator: Evaluator, dataset: str, rows: list[Timed], stopwatch: Stopwatch, again: bool
) -> Latencies:
    """Those that are stored for these models and `--device`, unless they are wanted `again`."""
    models = [
        (row.subject.source, row.evaluated.labels, row.evaluated.inference.variant) for row in rows
    ]
    key = digest([models, stopwatch.model_dump(), evaluator.device()])
    file = evaluator.home / "results" / "latency" / f"{key}.json"
    if again or (measured := read_if_sound(file, Latencies)) is None:
        write_stored(file, measured := _measure(evaluator, dataset, rows, stopwatch))
    return measured


def timing_device(name: str, stopwatch: Stopwatch) -> "torch.device":
    from repro.devices.choose import pick_device

    device = pick_device(name)
    if stopwatch.half and device.type != "cuda":
        raise InputError("--half times float16, and so needs a GPU.")
    return device


def _measure(
    evaluator: Evaluator, dataset: str, rows: list[Timed], stopwatch: Stopwatch
) -> Latencies:
    from repro.devices.describe import timing_hardware
    from repro.devices.tuning import configure_torch
    from repro.inference.latency import CALLS_PER_TURN, before_nms, deployed, time_in_turns, turn
    from repro.inference.reparameterize import reparameterized

    configure_torch(device := timing_device(evaluator.device(), stopwatch))
    turns = []
    for subject, evaluated in rows:
        model, _ = subject.applicable_model(evaluated.inference)
        detector = deployed(reparameterized(model.detector_with_nms_iou()), stopwatch, device)
        split = evaluator.labelled_split(dataset, evaluated.split)[1]
        images = _square_images(split, model.settings.imgsz, CALLS_PER_TURN * stopwatch.batch)
        with_nms = partial(detector.predict, max_det=NMS_MAX_DET, min_score=NMS_MIN_SCORE)
        calls = before_nms(detector.network), with_nms
        turns += [turn(call, images, stopwatch, device) for call in calls]
    hardware = timing_hardware(device)
    notice(f"Timing the rows in turns, on {hardware}.")
    times = time_in_turns(turns, stopwatch.batch, device)
    pairs = zip(times[::2], times[1::2], strict=True)
    return Latencies(
        hardware=hardware,
        stopwatch=stopwatch,
        rows=[Latency(network=network, with_nms=with_nms) for network, with_nms in pairs],
    )


def _square_images(split: Split, imgsz: int, count: int) -> "torch.Tensor":
    """(count, 3, imgsz, imgsz) in [0, 1], from all over the split: NMS depends on them."""
    import torch

    from repro.devices.choose import CPU
    from repro.inference.letterbox import letterbox

    indices = np.linspace(0, len(split) - 1, count).astype(int)
    images = [torch.from_numpy(scale_image(read_image(split.path(i)), imgsz)) for i in indices]
    pads = (imgsz - scaled_sizes(split.sizes[indices], imgsz)) // 2
    return letterbox(images, pads, imgsz, imgsz, CPU).permute(0, 3, 1, 2) / 255
