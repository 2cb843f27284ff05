"""What a new user types, and what it gets."""

import signal
import subprocess
import sys

import pytest
import typer

from repro.cli.app import app
from repro.errors import unknown
from repro.recipes.changes import parse_assignments
from tests.cli.test_commands import commands


@pytest.mark.parametrize(
    ("command", "pointer"),
    [
        ("run table6 --dataset data.yaml", "repro data add mine --from data.yaml"),
        ("run table6 --dataset ../drones", "repro data add mine --from ../drones"),
        ("run table6 epochs=3", "--set epochs=3"),
        ("run table6 --set lr=0.1", "That is `lr0` here"),
        ("run table6 --set learning_rate=0.1", "That is `lr0` here"),
        ("run table6 --set batch_size=8", "That is `batch` here"),
        ("run table6 --set optimizer=SGD", "`nesterov` here"),
        ("run table6 --smoke --gpus 0", "--device cpu"),
        ("status --watch --json", "without --json"),
    ],
)
def test_a_natural_mistake_gets_the_right_pointer(command, pointer, repro):
    assert pointer in repro(*command.split(), status=2).err


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("lr", ["lr0", "lrf"]),
        ("wiou", ["wiou-v1", "wiou-v2", "wiou-v3"]),
        ("table8", ["table6", "table7"]),
        ("cbam", ["none", "se", "c3"]),
        ("mosaic_prob", ["mixup", "momentum"]),
        ("test", ["val", "best", "rest"]),
    ],
)
def test_nothing_is_suggested_that_is_merely_similar(name, choices):
    assert "Did you mean" not in unknown("value", name, choices)


@pytest.mark.parametrize(
    ("key", "spelt", "ours"),
    [
        ("loss", "EIoU", "eiou"),
        ("loss", "WIoUv3", "wiou-v3"),
        ("loss", "Inner-MPDIoU", "inner-mpdiou"),
        ("node", "C3Ghost", "c3ghost"),
        ("node", "VoV-GSCSP", "vovgscsp"),
        ("pooling", "SPPF_LSKA", "sppf-lska"),
        ("detector", "Faster R-CNN", "faster-rcnn"),
        ("optimizer", "AdamW", "adamw"),
    ],
)
def test_a_value_can_be_spelt_as_papers_do(key, spelt, ours):
    assert parse_assignments([f"{key}={spelt}"]) == parse_assignments([f"{key}={ours}"])


@pytest.mark.parametrize("path", list(commands(typer.main.get_command(app))), ids=" ".join)
def test_no_flag_is_shown_as_taking_a_value(path, repro):
    assert "bool" not in repro(*path, "--help").out.lower()


@pytest.mark.parametrize("module", ["typer", "pydantic", "repro.cli.runs", "torch"])
def test_ctrl_c_during_an_import_gives_no_traceback(module, home):
    code = (
        "import os, sys\n"
        f"stop = lambda event, args: event == 'import' and args[0] == {module!r}"
        f" and os.kill(os.getpid(), {signal.SIGINT.value})\n"
        "sys.addaudithook(stop)\n"
        "from repro.__main__ import main\nmain()"
    )
    done = subprocess.run([sys.executable, "-c", code, "audit"], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False)
