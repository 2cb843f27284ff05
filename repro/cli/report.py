"""`repro report` and `repro import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from repro.cli.options import Json, Protocol
from repro.data.source_guard import outside_sources
from repro.errors import InputError, WorkError
from repro.progress import notice
from repro.report.collect import Collector
from repro.report.publish import Format, publish, render
from repro.report.terminal import show_report
from repro.report.verdicts import Analysis, unsupported
from repro.results.imported import import_runs
from repro.results.records import Checkpoint
from repro.scoring.protocols import known_protocol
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
    scenes: Annotated[
        bool, Option("--scenes", help="With --out, also draw detections on the data's images.")
    ] = False,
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
    if scenes and out is None:
        raise InputError("--scenes draws pictures, and needs --out.")
    if as_json and out is None and form not in (None, "json"):
        raise InputError(f"--json and --format {form} both want standard output. Add --out.")
    home = workspace()
    tables = Collector(home, known_protocol(protocol), checkpoint, earlier).tables(recipes or [])
    analyses = [Analysis(table) for table in tables]
    if out is not None:
        with outside_sources(home, out):
            page = publish(analyses, form or "markdown", out, home if scenes else None)
        notice(f"Wrote {page}")
    if as_json or (form and out is None):
        print(render(analyses, "json" if as_json or not form else form), end="")
    elif out is None:
        show_report(analyses, in_full=bool(recipes))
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
