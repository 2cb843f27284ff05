"""`repro report` and `repro import`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from repro.cli.options import (
    Batch,
    Device,
    Errors,
    Half,
    Imgsz,
    Json,
    NmsIou,
    Protocol,
    Slice,
)
from repro.errors import InputError, WorkError
from repro.progress import notice
from repro.recipes.metrics import METRICS
from repro.report.collect import Collector
from repro.report.options import ReportOptions, require_evaluated
from repro.report.publish import SCENES_NEED_A_PAGE, Format, render, write_report
from repro.report.terminal import show_report
from repro.report.verdicts import Analysis, unsupported
from repro.results.imported import import_runs
from repro.results.records import Checkpoint
from repro.schema import names
from repro.workspace import workspace


def report(
    recipes: Annotated[
        list[str] | None, Argument(help="Recipes or imported tables. Default: all.")
    ] = None,
    form: Annotated[
        Format | None, Option("--format", help="Output format. Default: for a terminal.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the report and its plots to this folder.")
    ] = None,
    protocol: Protocol = None,
    checkpoint: Annotated[
        Checkpoint | None,
        Option(
            help="Show each run's best epoch, or its last. Default: best, but last on a test split."
        ),
    ] = None,
    columns: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help=f"The columns to show: {', '.join(METRICS)}; sizes, tiny and classes, which are "
            "several each; or one class's, as in ap50:car.",
        ),
    ] = None,
    metric: Annotated[
        str | None, Option(help="The accuracy that gains and plots are of. Default: ap50.")
    ] = None,
    against: Annotated[
        Literal["baseline", "previous"] | None,
        Option(help="Measure each gain from the baseline, as by default, or from the row before."),
    ] = None,
    split: Annotated[
        str | None, Option(help="Evaluate the rows on this split, once, and show that.")
    ] = None,
    imgsz: Imgsz = None,
    nms_iou: NmsIou = None,
    sliced: Slice = False,
    errors: Errors = False,
    scenes: Annotated[
        bool, Option("--scenes", help="With --out, also draw detections on the data's images.")
    ] = False,
    scene_rows: Annotated[
        str | None,
        Option(metavar="A,B", help="The rows to draw. Default: the baseline and the best other."),
    ] = None,
    scene_images: Annotated[
        str | None,
        Option(metavar="A,B", help="The images to draw. Default: the densest and the sparsest."),
    ] = None,
    batch: Batch = None,
    half: Half = False,
    retime: Annotated[
        bool, Option("--retime", help="Measure latency again, in place of the stored figures.")
    ] = False,
    device: Device = "auto",
    earlier: Annotated[
        bool,
        Option(
            "--earlier",
            help="Add a labelled row for each earlier version of a row: runs of an earlier "
            "plug-in source, settings or revision.",
        ),
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 unless all claims are supported.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show measured beside claimed results, and say which claims hold.

    Example: repro report table6 --format latex --out paper/tables
    """
    if (scenes or scene_rows or scene_images) and out is None:
        raise InputError(SCENES_NEED_A_PAGE)
    if as_json and out is None and form not in (None, "json"):
        raise InputError(f"--json and --format {form} both want standard output. Add --out.")
    options = ReportOptions.of(
        protocol=protocol,
        checkpoint=checkpoint,
        earlier=earlier,
        errors=errors,
        split=split,
        imgsz=imgsz,
        nms_iou=nms_iou,
        slice=sliced or None,
        columns=names(columns),
        metric=metric,
        against=against,
        batch=batch,
        half=half or None,
        retime=retime,
        device=device,
        for_reading=not (as_json or check or form in ("csv", "json")),
    )
    collector = Collector(workspace(), options)
    tables = collector.tables(recipes or [])
    analyses = [Analysis(table) for table in tables]
    if out is not None:
        picked = names(scene_rows), names(scene_images)
        page, *_ = write_report(collector, analyses, form or "markdown", out, scenes, *picked)
        notice(f"Wrote {page}")
    if as_json or (form and out is None):
        print(render(analyses, "json" if as_json or not form else form), end="")
    elif out is None:
        show_report(analyses, named=bool(recipes))
    if recipes:
        require_evaluated(tables)
    if check and (objections := unsupported(analyses)):
        raise WorkError("not every claim is supported:\n  " + "\n  ".join(objections))


def import_folders(
    folders: Annotated[
        list[Path],
        Argument(help="Run folders, each with a results.csv and an args.yaml or opt.yaml."),
    ],
    table: Annotated[str, Option(help="The table to add the runs to.")] = "imported",
    row: Annotated[str | None, Option(help="Import the runs as the seeds of this one row.")] = None,
    as_json: Json = False,
) -> None:
    """Import the logs of ultralytics or YOLOv5 as a table. The first run is its baseline.

    Example: repro import runs/detect/ciou runs/detect/wiou --table my-losses
    """
    import_runs(workspace(), folders, table, row)
    report([table], as_json=as_json)
