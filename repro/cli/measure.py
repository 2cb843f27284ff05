"""`repro audit`, `repro bench` and `repro selftest`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from typer import Argument, Option

from repro.bench.choices import NETWORKS, PARTS
from repro.cli.options import Device, Json, names, one_device, print_json
from repro.data.library import SMOKE, open_dataset
from repro.errors import WorkError
from repro.recipes import catalog
from repro.recipes.changes import change
from repro.report import audits
from repro.report.layout import Column, Sheet
from repro.report.terminal import say, show
from repro.results.records import StepChoice
from repro.workspace import workspace

_SLOW_PARTS = [name for name, part in PARTS.items() if not part.by_default]


def audit(
    recipes: Annotated[
        list[str] | None, Argument(help="Recipes to audit. By default, all.")
    ] = None,
    latency: Annotated[
        bool, Option("--latency", help="Also measure the latency of one image on --device.")
    ] = False,
    device: Device = "auto",
    output_format: Annotated[
        Literal["markdown"] | None,
        Option("--format", help="Print Markdown in place of terminal tables."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Count parameters and GFLOPs beside the papers', and compare their tables with each other.

    Example: repro audit table6 --latency
    """
    chosen_recipes, device = catalog.find(recipes or ["all"]), one_device(device)
    from repro.devices.choose import pick_device
    from repro.runner.audit import audit

    entries = audit(chosen_recipes, pick_device(device) if latency else None)
    if as_json:
        print_json(entries)
    elif output_format:
        print(audits.audit_page(entries, chosen_recipes), end="")
    else:
        for name, sheet in audits.audit_sheets(entries).items():
            say(name, "bold")
            show(sheet)
        say(audits.method(entries), "dim")
        if notes := audits.inconsistencies(chosen_recipes):
            say("\nInconsistencies in the papers:", "bold")
            say("\n".join(f"- {note}" for note in notes))


def bench(
    parts: Annotated[
        list[str] | None,
        Argument(
            help=f"What to time: {', '.join(PARTS)}. By default, all but {', '.join(_SLOW_PARTS)}."
        ),
    ] = None,
    dataset: Annotated[
        str, Option(help="The dataset to time on. It needs train and val splits.")
    ] = "smoke",
    networks: Annotated[
        str, Option(help=f"Networks to time, with commas between: {', '.join(NETWORKS)}.")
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
    change("imgsz", imgsz)
    data = open_dataset(home, dataset)
    data.for_training()
    from repro.bench.config import BenchConfig, resolve_step
    from repro.bench.suite import describe, run_suite
    from repro.devices.choose import pick_device

    with TemporaryDirectory(prefix=".bench-", dir=home) as scratch:
        torch_device = pick_device(device)
        kind = resolve_step(step, torch_device)
        config = BenchConfig(
            home, Path(scratch), data, torch_device, imgsz, epochs, rounds, detections, run, kind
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
    if imgsz is not None:
        change("imgsz", imgsz)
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
    with TemporaryDirectory(prefix="repro-selftest-") as folder:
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
