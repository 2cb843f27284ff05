"""`repro bench` and `repro selftest`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from repro.bench.choices import NETWORKS, PARTS
from repro.cli.options import Device, Json, Modules, print_json
from repro.data.library import SMOKE, open_dataset
from repro.devices.names import one_device
from repro.errors import WorkError
from repro.recipes.model_requests import check_imgsz
from repro.report.layout import Column, Sheet
from repro.report.terminal import say, show
from repro.results.records import StepChoice
from repro.schema import names
from repro.workspace import CACHE_VARIABLE, workspace

_ON_REQUEST = [name for name, part in PARTS.items() if not part.by_default]


def bench(
    parts: Annotated[
        list[str] | None,
        Argument(
            help=f"What to time: {', '.join(PARTS)}. By default, all but {', '.join(_ON_REQUEST)}."
        ),
    ] = None,
    dataset: Annotated[
        str, Option(help="The dataset to time on. It needs train and val splits.")
    ] = "smoke",
    networks: Annotated[
        str,
        Option(
            help=f"Networks to time, with commas between: {', '.join(NETWORKS)}, or any that "
            "ultralytics ships, such as yolo11n.yaml."
        ),
    ] = "baseline",
    imgsz: Annotated[int, Option(help="Input image size, in pixels.")] = 640,
    epochs: Annotated[int, Option(min=1, help="Epochs of each training run that is timed.")] = 2,
    rounds: Annotated[
        int, Option(min=1, help="Repeats of each short timing. The median is shown.")
    ] = 5,
    detections: Annotated[
        Path | None, Option(help="Result files for `scoring`, in place of synthetic detections.")
    ] = None,
    run: Annotated[
        str | None, Option(help="A trained run for `prediction`, in place of training one.")
    ] = None,
    weights: Annotated[
        Path | None, Option(help="An ultralytics checkpoint for `checkpoint`, such as best.pt.")
    ] = None,
    modules: Modules = None,
    device: Device = "auto",
    step: Annotated[
        StepChoice,
        Option(
            help="How a GPU takes a training step. auto uses torch.compile if it can, as a long "
            "run does. Ultralytics compiles whenever repro does."
        ),
    ] = "auto",
    as_json: Json = False,
) -> None:
    """Time repro beside stock ultralytics on this machine, alternating between them.

    Example: repro bench assigner training --dataset visdrone --networks baseline,full-p2head
    """
    home, device = workspace(), one_device(device)
    check_imgsz(imgsz)
    data = open_dataset(home, dataset)
    data.for_training()
    from repro.bench.config import BenchConfig, resolve_step
    from repro.bench.suite import describe, run_suite
    from repro.devices.choose import pick_device

    with TemporaryDirectory(prefix=".bench-", dir=home, ignore_cleanup_errors=True) as scratch:
        torch_device = pick_device(device)
        kind = resolve_step(step, torch_device)
        config = BenchConfig(
            home,
            Path(scratch),
            data,
            torch_device,
            imgsz,
            epochs,
            rounds,
            detections=detections,
            run=run,
            step=kind,
            weights=weights,
            modules=modules,
        )
        timings = run_suite(config, parts, names(networks) or [])
    if as_json:
        print_json([timing.as_json() | {"setting": describe(config)} for timing in timings])
        return
    throughputs = [timing.images_per_second for timing in timings]
    columns = [
        Column("Part", [timing.part for timing in timings], text=True),
        Column("Network", [timing.network for timing in timings], text=True),
        Column("repro", [f"{timing.ours:,.2f} {timing.unit}" for timing in timings]),
        Column("ultralytics", [f"{timing.stock:,.2f} {timing.unit}" for timing in timings]),
        Column("Ratio", [f"{timing.stock / timing.ours:.2f}x" for timing in timings]),
        Column(
            "repro images/s",
            [f"{throughput:,.1f}" if throughput else "" for throughput in throughputs],
        ),
    ]
    show(Sheet.of_filled(columns))
    say(describe(config), "dim")


def selftest(
    full: Annotated[
        bool,
        Option("--full", help="Also check the compiled step and the four other detectors."),
    ] = False,
    imgsz: Annotated[
        int | None, Option(help="Image size to check and time at. By default 640, or 320 on a CPU.")
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Check that this machine trains correctly, and time it. Needs no data, and leaves no files.

    Example: repro selftest --device 0
    """
    device = one_device(device)
    check_imgsz(imgsz)
    from repro.bench.config import BenchConfig
    from repro.bench.selftest import SelfTest
    from repro.devices.choose import pick_device
    from repro.devices.describe import machine_report
    from repro.devices.tuning import configure_torch

    torch_device = pick_device(device)
    configure_torch(torch_device)
    imgsz = imgsz or (640 if torch_device.type == "cuda" else 320)
    machine, results = machine_report(torch_device), []
    if not as_json:
        say("\n".join(f"{name}: {value}" for name, value in machine.items()))
    os.environ.pop(CACHE_VARIABLE, None)  # or its images would be left there
    with TemporaryDirectory(prefix="repro-selftest-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        dataset = open_dataset(scratch, SMOKE)
        config = BenchConfig(scratch, scratch, dataset, torch_device, imgsz, epochs=1, rounds=7)
        for result in SelfTest(config).run(full):  # printed as they come, in case one hangs
            results.append(result)
            if not as_json:
                mark, style = ("ok    ", None) if result.passed else ("FAILED", "red")
                say(f"{mark} {result.check} ({result.seconds:.0f} s): {result.detail}", style)
    if as_json:
        print_json({"machine": machine, "checks": [result._asdict() for result in results]})
    if failed := [result.check for result in results if not result.passed]:
        raise WorkError(f"these checks failed: {', '.join(failed)}.")
