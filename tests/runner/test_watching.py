"""A study that is under way: its status, curves and weights so far, and steering it."""

import json
import re
import shutil
import signal

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from repro.api import load
from repro.results.store import Store
from repro.runner import execute, trained
from repro.training.checkpoint import read_tensors
from repro.training.trainer import Trainer
from tests.runner.processes import finish, start, wait_for
from tests.support import QUICK, write

RECIPE = """\
dataset: smoke
settings: {epochs: 4, imgsz: 64, batch: 16, nominal_batch: 16}
rows: {a: {}}
"""
RUN = ("run", "r.yaml", "--seeds", 1)


@pytest.fixture(scope="module")
def stopped_workspace(tmp_path_factory):
    """Seed 0 was stopped after 3 of its 4 epochs, of which the second is best. Seed 1 waits."""
    home, run_epoch = tmp_path_factory.mktemp("stopped"), Trainer.run_epoch

    def stopping(trainer, **options):
        if len(trainer.history) == 3:
            raise KeyboardInterrupt
        return run_epoch(trainer, **options)

    scores = iter([(10, 5), (30, 15), (20, 10)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", stopping)
        patch.setattr(Trainer, "validate", lambda trainer: next(scores))
        with pytest.raises(KeyboardInterrupt):
            load(write(home / "r.yaml", RECIPE), home).run(seeds=2, tensorboard=True)
    return home


@pytest.fixture
def stopped(stopped_workspace, home):
    shutil.copytree(stopped_workspace, home, dirs_exist_ok=True)
    return next(folder for folder in Store(home) if folder.spec.seed == 0)


def test_status_gives_the_scores_so_far_and_the_time_left(stopped, repro):
    first, second = json.loads(repro("status", "--json").out)
    assert (first["last_ap50"], first["best_ap50"], first["best_epoch"]) == (20, 30, 2)
    assert second["seconds_left"] == pytest.approx(4 * first["seconds_left"])
    assert (second["best_ap50"], first["seconds_left"] > 0) == (None, True)
    shown = repro("status").out
    assert re.search(r"3/4 +20.0 +30.0 +\d+ s +interrupted", shown)
    assert "left on 1 worker" in shown


def test_watch_follows_a_study_to_its_end(stopped, home):
    training = start(home, "run", home / "r.yaml", "--seeds", 2)
    watching = start(home, "status", "--watch")
    finish(training)
    shown, _ = watching.communicate(timeout=60)
    assert "pending" in shown
    assert (watching.returncode, "\n2 done." in shown) == (0, True)


def test_a_report_draws_the_curves_so_far_and_gives_them_no_figure(stopped, repro, home):
    repro("report", "--out", "page")
    page = (home / "page/index.md").read_text()
    assert "a, seed 0, at epoch 3 of 4" in page
    assert "| a | unfinished |" in page
    assert {file.name for file in home.glob("page/*.png")} == {"r-learning.png", "r-losses.png"}
    (row,) = json.loads(repro("report", "r.yaml", "--json").out)
    assert (row["ap50"], row["seeds"]) == (None, 0)
    epochs = load("r.yaml").histories()
    assert (epochs.ap50.tolist(), epochs.finished.any()) == ([10, 30, 20], False)


@pytest.mark.parametrize(("epoch", "prefix"), [("best", "best."), ("last", "average.")])
def test_score_and_predict_take_the_weights_so_far(epoch, prefix, stopped, repro, monkeypatch):
    loaded, with_weights = [], trained._with_weights
    monkeypatch.setattr(
        trained, "_with_weights", lambda *given: loaded.append(with_weights(*given)) or loaded[-1]
    )
    scores = json.loads(repro("score", stopped.id, "--checkpoint", epoch, "--json").out)
    assert "unfinished, after 3 of 4 epochs" in scores["coco"]["caveat"]
    saved = read_tensors(stopped.resume_files[0]).tensors
    assert all(saved[prefix + key].equal(x) for key, x in loaded[0].state_dict().items())
    assert not all(
        saved[f"best.{key}"].equal(saved[f"average.{key}"]) for key in loaded[0].state_dict()
    )
    assert "unfinished" in repro("predict", stopped.id, "datasets/smoke/scenes/val/images").err
    assert not list(stopped.path.glob("predictions-*"))


def test_a_run_with_no_epoch_has_no_weights(stopped, repro, home):
    (waiting,) = (folder for folder in Store(home) if folder.spec.seed == 1)
    assert "no weights of a whole epoch" in repro("score", waiting.id, status=2).err


def test_tensorboard_has_each_epoch_once_after_a_resume(stopped, repro):
    repro(*RUN, "--tensorboard")
    (folder,) = stopped.path.glob("tensorboard-a-seed-0")
    events, history = EventAccumulator(str(folder)).Reload(), type(stopped)(stopped.path).history
    for tag, values in {
        "val/AP50": [epoch.ap50 for epoch in history],
        "train/box_loss": [epoch.losses["box"] for epoch in history],
    }.items():
        assert [event.step for event in events.Scalars(tag)] == [1, 2, 3, 4]
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(values)
    repro("remove", stopped.id)
    assert not stopped.path.exists()


def test_more_epochs_start_afresh_and_say_why(stopped, repro):
    def said(*options):
        return repro(*RUN, "--dry-run", "--json", *options).err

    assert "Starting a afresh for 9 epochs, and not from the 4" in said("--set", "epochs=9")
    assert "afresh" not in said() + said("--set", "epochs=9", "--set", "lr0=0.5")


@pytest.mark.parametrize(
    ("text", "seeds"),
    [("2", [0, 1]), ("7,", [7]), ("5, 3,5", [5, 3]), ("0,4294967295", [0, 2**32 - 1])],
)
def test_seeds_are_a_number_or_a_list(text, seeds, repro):
    plan = repro(
        "run", "table6", "--rows", "bifpn", "--smoke", "--seeds", text, "--dry-run", "--json"
    )
    assert [run["seed"] for run in json.loads(plan.out)] == seeds


@pytest.mark.parametrize("text", ["0", "-1", "1-3", "a", ",", "1,,2", "1,4294967296", "9" * 30])
def test_other_seeds_are_refused(text, repro):
    assert "--seeds" in repro("run", "table6", "--smoke", "--seeds", text, status=2).err


def test_the_largest_seed_trains(repro):
    repro("run", "table6", "--rows", "bifpn", *QUICK, "--set", "epochs=1", "--seeds", "4294967295,")


def test_a_dry_run_gives_each_rows_cost(repro):
    shown = repro(
        "run", "table6", "--rows", "baseline,bifpn", "--smoke", "--seeds", 2, "--dry-run"
    ).out
    assert re.search(r"^baseline +3\.01 +2 +\d+ \w+ +\d+ \w+", shown, re.M)
    assert re.search(r"^bifpn +\d\.\d\d +2 ", shown, re.M)


def test_an_ambiguous_name_lists_what_tells_its_runs_apart(stopped, repro):
    repro(*RUN, "--set", "epochs=1", "--set", "loss=eiou")
    said = repro("score", "a", status=2).err
    assert f"{stopped.id} (seed 0, loss.box=ciou, epochs=4, state=interrupted)" in said
    assert "(seed 0, loss.box=eiou, epochs=1, state=done)" in said


def test_workers_end_when_their_command_is_killed(home):
    process = start(home, "run", "table6", "--smoke", "--set", "epochs=500", "--device", "cpu,cpu")
    wait_for(lambda: len(list(home.glob("results/runs/*/log.txt"))) == 2, process)
    workers = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGKILL)
    try:
        process.communicate(timeout=30)  # until no worker holds its output open
    finally:
        for worker in filter(psutil.Process.is_running, workers):
            worker.kill()
    assert "running" not in {folder.state() for folder in Store(home)}


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        (["--smoke"], [2, 2, 2, 2]),
        (["--smoke", "--threads", 8], [8]),
        (["--smoke", "--set", "imgsz=640"], [None]),
        (["--smoke", "--rows", "baseline,bifpn"], [None]),
        (["--dataset", "smoke", "--set", "imgsz=96"], [None]),
    ],
)
def test_a_smoke_table_is_spread_over_the_cores(options, threads, repro, monkeypatch):
    workers = []
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    monkeypatch.setattr(execute, "_work_with", lambda home, folders, given: workers.extend(given))
    repro("run", "table6", "--device", "cpu", *options, status=1)
    assert [worker.threads for worker in workers] == threads
