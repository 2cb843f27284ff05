"""`repro report` and `repro import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from repro.cli.options import Json, Protocol, WhichEpoch
from repro.errors import InputError, WorkError
from repro.progress import notice
from repro.report.collect import Collector
from repro.report.publish import Format, publish, render
from repro.report.terminal import show_report
from repro.report.verdicts import Analysis, unsupported
from repro.results.imported import import_runs
from repro.scoring.protocols import known_protocol
from repro.workspace import workspace


def report(
    recipes: Annotated[list[str] | None, Argument(help="By default, every table.")] = None,
    form: Annotated[Format | None, Option("--format", help="By default, for a terminal.")] = None,
    out: Annotated[Path | None, Option(help="A folder to write to, with plots.")] = None,
    protocol: Protocol = None,
    checkpoint: WhichEpoch = "best",
    scenes: Annotated[
        bool, Option("--scenes", help="With --out, also draw detections on the data's images.")
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 unless all claims are supported.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Set measured beside claimed, and say which claims hold.

    Example: repro report table6 --format latex --out paper/tables
    """
    if scenes and out is None:
        raise InputError("--scenes draws pictures, and needs --out.")
    if as_json and out is None and form not in (None, "json"):
        raise InputError(f"--json and --format {form} both want standard output. Add --out.")
    home = workspace()
    tables = Collector(home, known_protocol(protocol), checkpoint).tables(recipes or [])
    analyses = [Analysis(table) for table in tables]
    if out is not None:
        notice(f"Wrote {publish(analyses, form or 'markdown', out, home if scenes else None)}")
    if as_json or (form and out is None):
        print(render(analyses, "json" if as_json or not form else form), end="")
    elif out is None:
        show_report(analyses, in_full=bool(recipes))
    if check and (objections := unsupported(analyses)):
        raise WorkError("not every claim is supported:\n  " + "\n  ".join(objections))


def import_folders(
    folders: Annotated[list[Path], Argument(help="Each holds a results.csv and an args.yaml.")],
    table: Annotated[str, Option(help="The table to add them to.")] = "imported",
    row: Annotated[str | None, Option(help="Take them as the seeds of this one row.")] = None,
    as_json: Json = False,
) -> None:
    """Take runs that stock ultralytics made into a table. The first is its baseline.

    Example: repro import runs/detect/ciou runs/detect/wiou --table my-losses
    """
    import_runs(workspace(), folders, table, row)
    report([table], as_json=as_json)
