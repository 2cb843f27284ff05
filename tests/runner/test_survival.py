import errno
import json
import os
import random
import re
import signal
import time

import pytest

from repro.results.history import read_history
from repro.results.store import Store
from repro.training import checkpoint
from repro.training.trainer import Trainer
from tests.runner.processes import finish, outcomes, start, wait_for
from tests.support import QUICK

KILLS = int(os.environ.get("REPRO_TEST_KILLS", 3))
ONE_ROW = ("run", "table6", "--rows", "bifpn-c3ghost", *QUICK)


def epochs_done(home):
    return sum(len(read_history(folder.progress_file)) for folder in Store(home))


def test_a_run_killed_at_random_moments_ends_as_one_left_alone(tmp_path):
    epochs, left_alone, killed = KILLS + 4, tmp_path / "left alone", tmp_path / "killed"
    changes = [f"epochs={epochs}", "loss=wiou-v3", "nominal_batch=24", f"close_mosaic={epochs - 2}"]
    command = (*ONE_ROW, *(f"--set={change}" for change in changes))
    reference, moments, cut_writes = start(left_alone, *command), random.Random(0), 0

    def drafts():
        return set(killed.glob("results/runs/*/.resume*.part"))

    for kill in range(KILLS):
        before, old_drafts, process = epochs_done(killed), drafts(), start(killed, *command)
        if kill % 3 == 1:
            wait_for(lambda old=old_drafts: drafts() - old, process)
        else:
            wait_for(lambda before=before: epochs_done(killed) > before, process)
            time.sleep(moments.uniform(0, 0.4))
        process.kill()
        finish(process, -signal.SIGKILL)
        cut_writes += bool(drafts() - old_drafts)
        assert [folder.state() for folder in Store(killed)] == ["interrupted"]
    assert "Resuming" in finish(start(killed, *command))
    finish(reference)

    assert cut_writes
    assert not drafts()
    assert outcomes(killed) == outcomes(left_alone)


@pytest.mark.parametrize(
    ("signal_number", "device"), [(signal.SIGINT, "cpu"), (signal.SIGTERM, "cpu,cpu")]
)
def test_a_signal_stops_every_worker_cleanly_and_says_how_to_go_on(signal_number, device, tmp_path):
    process = start(tmp_path, *ONE_ROW, "--set", "epochs=500", "--device", device)
    wait_for(lambda: epochs_done(tmp_path), process)
    assert [folder.state() for folder in Store(tmp_path)] == ["running"]
    process.send_signal(signal_number)
    said = finish(process, 130)
    assert "repeat the command" in said
    assert "Traceback" not in said
    assert [folder.state() for folder in Store(tmp_path)] == ["interrupted"]


def test_results_are_the_same_however_runs_are_spread_and_none_is_trained_twice(tmp_path):
    command = ("run", "table6", "--rows", "bifpn,bifpn-c3ghost", *QUICK, "--threads", 1)
    finish(start(tmp_path / "workers", *command, "--device", "cpu,cpu"))
    processes = [start(tmp_path / name, *command) for name in ("alone", "shared", "shared")]
    for process in processes:
        finish(process)
    expected = outcomes(tmp_path / "alone")
    assert len(expected) == 2
    for name in ("workers", "shared"):
        assert outcomes(tmp_path / name) == expected
        assert [
            folder.log_file.read_text().count("Started") for folder in Store(tmp_path / name)
        ] == [
            1,
            1,
        ]


def failing_after(monkeypatch, owner, name, calls, error):
    original, made = getattr(owner, name), iter(range(calls))

    def stand_in(*arguments, **options):
        if next(made, None) is None:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, stand_in)


def test_workers_lines_do_not_run_into_the_bar(tmp_path, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    arguments = ("run", "table6", "--rows", "baseline,bifpn", *QUICK, "--device", "cpu,cpu")
    written = finish(start(tmp_path, *arguments))
    assert "2 runs" in written
    assert "All runs" not in written
    assert len(re.findall(r"\x1b\[2K\w+, seed 0: AP50", written)) == 2


def test_a_full_disk_keeps_what_was_there_and_a_damaged_state_falls_back(repro, home, monkeypatch):
    command = (*ONE_ROW, "--set", "epochs=3")
    with monkeypatch.context() as patch:
        failing_after(patch, checkpoint, "save", 2, OSError(errno.ENOSPC, "No space left"))
        assert "is full" in repro(*command, status=1).err
    (folder,) = Store(home)
    assert (folder.state(), folder.epochs_done()) == ("interrupted", 2)
    assert not list(folder.path.glob(".*.part"))

    content = bytearray(folder.resume_files[0].read_bytes())
    content[len(content) // 2] ^= 1
    folder.resume_files[0].write_bytes(content)
    said = repro(*command).err
    assert "is damaged" in said
    assert "after epoch 1" in said
    resumed = outcomes(home)
    repro("remove", folder.id)
    repro(*command)
    assert outcomes(home) == resumed


def test_a_failing_row_is_recorded_the_others_go_on_and_a_repeat_retries_it(
    repro, home, monkeypatch
):
    command = ("run", "table6", "--rows", "bifpn,bifpn-c3ghost", *QUICK, "--json")
    original = Trainer.validate

    def validate(trainer):
        if trainer.spec.model.node == "c2f":
            raise MemoryError("out of memory")
        return original(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "validate", validate)
        runs = json.loads(repro(*command, status=1).out)
    assert [run["state"] for run in runs] == ["failed", "done"]
    assert "MemoryError: out of memory" in repro("status").out
    assert "Traceback" in Store(home)[runs[0]["id"]].log_file.read_text()
    assert [run["state"] for run in json.loads(repro(*command).out)] == ["done", "done"]


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_a_run_that_is_removed_while_queued_is_skipped(device, repro, home):
    rows = "baseline,pan-c3,bifpn,bifpn-c3ghost"
    process = start(home, "run", "table6", "--rows", rows, *QUICK, "--device", device)
    wait_for(lambda: len(list(Store(home))) == 4, process)
    folder = Store(home).find("bifpn")
    repro("remove", "bifpn")
    assert finish(process).count("Skipped bifpn, seed 0: it was removed") == 1
    assert [folder.state() for folder in Store(home)] == ["done"] * 3
    assert not folder.path.exists()
