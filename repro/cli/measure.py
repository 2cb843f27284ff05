"""`repro audit`, `repro bench` and `repro selftest`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli.options import Device, Json, names, one_device, print_json
from repro.data.library import SMOKE, open_dataset
from repro.errors import WorkError
from repro.recipes import catalog
from repro.recipes.design import change
from repro.report import audits
from repro.report.layout import Column, Sheet
from repro.report.terminal import say, show
from repro.results.records import StepChoice
from repro.workspace import workspace


def audit(
    recipes: Annotated[list[str] | None, Argument(help="By default, all.")] = None,
    latency: Annotated[bool, Option("--latency", help="Also time one image on --device.")] = False,
    device: Device = "auto",
    form: Annotated[
        Literal["markdown"] | None, Option("--format", help="By default, for a terminal.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Count parameters and GFLOPs beside the papers', and compare their tables with each other.

    Example: repro audit table6 --latency
    """
    found, device = catalog.find(recipes or ["all"]), one_device(device)
    from repro.devices.choose import pick_device
    from repro.runner.audit import audit

    entries = audit(found, pick_device(device) if latency else None)
    if as_json:
        print_json(entries)
    elif form:
        print(audits.audit_page(entries, found), end="")
    else:
        for name, sheet in audits.audit_sheets(entries).items():
            say(name, "bold")
            show(sheet)
        say(audits.method(entries), "dim")
        if notes := audits.inconsistencies(found):
            say("\nInconsistencies in the papers:", "bold")
            say("\n".join(f"- {note}" for note in notes))


def bench(
    parts: Annotated[
        list[str] | None,
        Argument(
            help="Of start-up, cache, augmentation, assigner, step, scoring, training, prediction "
            "and table. By default, all but table."
        ),
    ] = None,
    dataset: Annotated[str, Option(help="Any dataset with train and val.")] = "smoke",
    networks: Annotated[
        str, Option(help="Of baseline, bifpn-c3ghost, full-p2head and yolov8s, as in a,b.")
    ] = "baseline",
    imgsz: Annotated[int, Option(help="The input size.")] = 640,
    epochs: Annotated[int, Option(min=1, help="In the parts that train.")] = 2,
    rounds: Annotated[int, Option(min=1, help="Turns that each side takes at a short part.")] = 5,
    detections: Annotated[
        Path | None, Option(help="Result files to score, in place of made-up detections.")
    ] = None,
    run: Annotated[str | None, Option(help="A run to predict with, in place of a new one.")] = None,
    device: Device = "auto",
    step: Annotated[
        StepChoice,
        Option(
            help="On a GPU. auto compiles if it can, as a long run does; stock compiles if we do."
        ),
    ] = "auto",
    as_json: Json = False,
) -> None:
    """Time repro beside stock ultralytics, in turns, on this machine.

    Example: repro bench assigner training --dataset visdrone --networks baseline,full-p2head
    """
    home, device = workspace(), one_device(device)
    change("imgsz", imgsz)
    data = open_dataset(home, dataset)
    data.for_training()
    from repro.bench.setting import Setting, step_of_a_long_run
    from repro.bench.suite import describe, run_suite
    from repro.devices.choose import pick_device

    with TemporaryDirectory(prefix=".bench-", dir=home) as scratch:
        chosen = pick_device(device)
        kind = step_of_a_long_run(step, chosen)
        setting = Setting(
            home, Path(scratch), data, chosen, imgsz, epochs, rounds, detections, run, kind
        )
        timings = run_suite(setting, parts, names(networks) or [])
    if as_json:
        print_json([timing.record() | {"setting": describe(setting)} for timing in timings])
        return
    rates = [timing.images_per_second for timing in timings]
    columns = [
        Column("Part", [timing.part for timing in timings], text=True),
        Column("Network", [timing.network for timing in timings], text=True),
        Column("repro", [f"{timing.ours:,.2f} {timing.unit}" for timing in timings]),
        Column("stock", [f"{timing.stock:,.2f} {timing.unit}" for timing in timings]),
        Column("Ratio", [f"{timing.stock / timing.ours:.2f}x" for timing in timings]),
        Column("Our images/s", [f"{rate:,.1f}" if rate else "" for rate in rates]),
    ]
    show(Sheet.of_filled(columns))
    say(describe(setting), "dim")


def selftest(
    full: Annotated[
        bool,
        Option("--full", help="Also check the compiled step and the four other detectors."),
    ] = False,
    imgsz: Annotated[
        int | None, Option(help="Of the step that is checked and timed: 640, or 320 on a CPU.")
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
    from repro.bench.selftest import SelfTest
    from repro.bench.setting import Setting
    from repro.devices.choose import pick_device
    from repro.devices.describe import machine_report
    from repro.devices.tuning import configure_torch

    configure_torch(chosen := pick_device(device))
    imgsz = imgsz or (640 if chosen.type == "cuda" else 320)
    machine, verdicts = machine_report(chosen), []
    if not as_json:
        say("\n".join(f"{name}: {value}" for name, value in machine.items()))
    with TemporaryDirectory(prefix="repro-selftest-") as folder:
        scratch = Path(folder)
        setting = Setting(
            scratch, scratch, open_dataset(scratch, SMOKE), chosen, imgsz, 1, rounds=7
        )
        for verdict in SelfTest(setting).run(full):  # printed as they come, in case one hangs
            verdicts.append(verdict)
            if not as_json:
                mark, style = ("ok    ", None) if verdict.passed else ("FAILED", "red")
                say(f"{mark} {verdict.check} ({verdict.seconds:.0f} s): {verdict.detail}", style)
    if as_json:
        print_json({"machine": machine, "checks": [verdict._asdict() for verdict in verdicts]})
    if failed := [verdict.check for verdict in verdicts if not verdict.passed]:
        raise WorkError(f"these checks failed: {', '.join(failed)}.")
