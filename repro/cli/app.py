"""The `repro` command: its subcommands, and what becomes of errors and signals."""

import errno
import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from repro.cli import costs, data, deploy, measure, recipes, report, runs, score, status
from repro.cli.help import Command, Group
from repro.devices.cpu.tuning import limit_openmp_spin
from repro.errors import InputError, WorkError, is_out_of_memory
from repro.progress import notice

app = typer.Typer(
    help="Reproduce the tables of two papers on YOLOv8 for drones, and test your own ideas.",
    epilog="Example: repro run table6 --smoke\n\nData and results go to $REPRO_HOME, or else here.",
    cls=Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., Any]] = {
    "list": recipes.list_recipes,
    "new": recipes.new,
    "audit": costs.audit,
    "show": costs.show_layers,
    "run": runs.run,
    "status": status.status,
    "remove": status.remove,
    "report": report.report,
    "import": report.import_folders,
    "score": score.score,
    "predict": deploy.predict,
    "export": deploy.export,
    "bench": measure.bench,
    "selftest": measure.selftest,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=Command)(_command)
for _info in data.app.registered_commands:
    _info.cls = Command
app.add_typer(data.app, name="data", cls=Group)


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(version("uav-repro"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 when work failed, 2 for bad input, and 130 when stopped."""
    limit_openmp_spin()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale with no ✓ must not stop a report
        is_piped_on_windows = sys.platform == "win32" and not sys.stdout.isatty()
        sys.stdout.reconfigure(encoding="utf-8" if is_piped_on_windows else None, errors="replace")
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="repro")
    except (InputError, WorkError) as error:
        notice(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else error
        notice(f"Error: {problem}.", "red")
        bad_path = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)
        sys.exit(2 if error.errno in bad_path else 1)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        notice("Error: out of GPU memory. Free the GPU, or pass --device cpu.", "red")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
