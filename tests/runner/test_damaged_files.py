"""A run's files as a failing disk, a stopped copy, Notepad and Excel leave them."""

import csv
import io
import json
import random
import re
import shutil

import pytest

from repro.results.history import read_history
from repro.results.store import Store

DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "garbage": lambda content: random.Random(0).randbytes(500),
}
RUN = ("run", "r.yaml", "--seeds", 1)
REPORT = ("report", "r.yaml", "--out", "out", "--scenes")


@pytest.fixture(params=DAMAGE)
def damage(request):
    return lambda path: path.write_bytes(DAMAGE[request.param](path.read_bytes()))


def hinted(error):
    """The command in an error of one line."""
    (line,) = error.splitlines()
    assert "damaged" in line
    return re.search(r"`repro (.*?)`", line)[1].split()


@pytest.mark.parametrize("name", ["run.json", "result.json"])
def test_a_damaged_record_stops_no_listing_and_can_be_removed(name, damage, run_a, repro, home):
    other = Store(home).find("b")
    damage(run_a.path / name)
    export = ("export", run_a.id, "--format", "coco", "--out", "a.json")
    for command in (RUN, ("report",), ("score", "a"), export):
        assert hinted(repro(*command, status=2).err) == ["remove", run_a.id]
    assert hinted(repro("status").err) == ["remove", run_a.id]
    assert [run["id"] for run in json.loads(repro("status", "--json").out)] == [other.id]
    repro("score", other.id[:6])
    repro("remove", run_a.id[:6])
    repro("report")


def test_damaged_predictions_are_made_again_if_there_are_weights(damage, run_a, repro, home):
    right = repro("score", "a", "--json").out
    (file,) = run_a.path.glob("predictions-best-*")
    damage(file)
    assert "made again" in repro(*REPORT).err
    assert repro("score", "a", "--json") == (right, "")

    damage(file)
    repro("remove", "a", "--weights")
    assert hinted(repro("score", "a", status=2).err) == ["remove", run_a.id]


def test_damaged_weights_are_named_and_leave_stored_predictions_usable(damage, run_a, repro):
    right = repro("score", "a", "--json").out
    damage(run_a.weights_file("best"))
    assert repro("score", "a", "--json").out == right
    for command in ("score a --split train", "predict a datasets/smoke/scenes/val/images"):
        assert hinted(repro(*command.split(), status=2).err) == ["remove", run_a.id]


def test_a_damaged_history_is_named_and_a_report_can_do_without(damage, run_a, repro):
    damage(run_a.history_file)
    (line,) = repro(*REPORT, status=2).err.splitlines()
    assert "history.csv is damaged" in line
    run_a.history_file.unlink()
    repro(*REPORT)


def test_a_history_that_lacks_whole_epochs_is_damaged(run_a, repro):
    run_a.history_file.write_text("\n".join(run_a.history_file.read_text().splitlines()[:-1]))
    assert "history.csv is damaged" in repro(*REPORT, status=2).err


def test_an_unfinished_run_goes_on_whatever_is_damaged(damage, run_a, repro):
    right = run_a.history
    run_a.result_file.unlink()
    run_a.history_file.rename(run_a.progress_file)
    run_a.failure_file.write_text("mémoire épuisée", "utf-8")
    for file in run_a.resume_files:
        shutil.copy(run_a.weights_file("last"), file)
    for file in (run_a.progress_file, run_a.failure_file, run_a.log_file, *run_a.resume_files):
        damage(file)
    assert "failed" in repro("status").out
    repro(*RUN)
    assert read_history(run_a.history_file) == right


@pytest.mark.parametrize(("delimiter", "point"), [(",", "."), (";", ","), ("\t", ".")])
def test_files_that_notepad_and_excel_saved_again_give_the_same(delimiter, point, run_a, repro):
    before = repro("report", "r.yaml", "--json").out, run_a.history
    rows = list(csv.reader(run_a.history_file.read_text().splitlines()))
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(
        [cell.replace(".", point) for cell in row] for row in [*rows, [""] * len(rows[0])]
    )
    run_a.history_file.write_text(text.getvalue())
    for file in (run_a.run_file, run_a.result_file, run_a.history_file, run_a.log_file):
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert (repro("report", "r.yaml", "--json").out, read_history(run_a.history_file)) == before
    assert "Runs to train" not in repro(*RUN).err
    repro(*REPORT)
