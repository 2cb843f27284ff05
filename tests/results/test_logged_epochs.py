"""Reading results.csv, and picking an epoch from it."""

import json
import random
from importlib import import_module
from types import SimpleNamespace

import pytest

from repro.report.imported import imported_table
from repro.results.imported import import_runs, imported_tables
from tests.results.logs import HEADER, imported, lines, stock_arguments, stock_run
from tests.support import write

COLUMNS = (
    "train/box_loss,train/cls_loss,train/dfl_loss,metrics/precision(B),metrics/recall(B),"
    "metrics/mAP50(B),metrics/mAP50-95(B),val/box_loss,val/cls_loss,val/dfl_loss,"
    "lr/pg0,lr/pg1,lr/pg2\n"
)
# Recall is over AP50 and the losses are under 1, so that the wrong columns would pass for metrics.
FIRST, SECOND = (
    f"0.9,0.8,0.9,0.7,0.6,{ap50},0.2,1.5,0.9,0.9,0.01,0.01,0.01" for ap50 in (0.3, 0.4)
)
RULES_DISAGREE = "1,0.5,0.4,0.50,0.20\n2,0.5,0.4,0.30,0.21\n3,0.5,0.4,0.10,0.05\n"


@pytest.mark.parametrize(("separator", "point"), [(";", ","), (";", "."), ("\t", ".")])
def test_a_log_that_a_spreadsheet_saved_again(separator, point, home, repro):
    log = stock_run(home / "run") / "results.csv"
    write(log, "\ufeff" + log.read_text().upper().replace(",", separator).replace(".", point))
    assert json.loads(repro("import", log.parent, "--json").out)[0]["ap50"] == 30


@pytest.mark.parametrize("row", ["2,0.5,0.4", "2,0.5,0.4,nan,0.2", "2,50,40,30,20"])
def test_a_bad_line_is_named(row, home, repro):
    folder = stock_run(home / "run", f"1,0.5,0.4,0.3,0.2\n{row}")
    assert "results.csv, line 3" in repro("import", folder, status=2).err


@pytest.mark.parametrize(
    ("epochs", "ap50", "appended"),
    [
        ([1, 2, 3, 1, 2], 20, True),
        ([0, 1, 2, 0, 1], 20, True),
        ([0, 1, 2, 1, 2], 20, True),  # by a later release
        ([1, 2, 3, 3, 4], 40, False),  # resumed
        ([1, 2, 3, 2, 3], 30, False),  # resumed from an earlier checkpoint
        ([5, 4, 3, 2, 1], 50, False),  # sorted in a spreadsheet
    ],
)
def test_only_the_epochs_of_the_last_run_count(epochs, ap50, appended, home, repro):
    folder = stock_run(home / "run", lines(30, 40, 50, 10, 20, epochs=epochs))
    (row,) = imported(repro, folder)
    assert (row["ap50"], row["caveat"]) == (ap50, None)
    assert ("whose 3 lines were left out" in repro("report", "imported").out) == appended


def test_two_runs_that_wrote_at_once_are_refused(home, repro):
    folder = stock_run(home / "run", lines(*range(8), epochs=[1, 1, 2, 2, 3, 3, 4, 4]))
    assert "two runs write at once" in repro("import", folder, status=2).err


@pytest.mark.parametrize(
    "log",
    [
        f"epoch,{COLUMNS}1,{FIRST}\n2,75.1,{SECOND}\n",
        f"epoch,{COLUMNS}1,{FIRST}\n2,75.1,{SECOND}{',0.01' * 5}\n",
        f"epoch,time,{COLUMNS}1,75.1,{FIRST}\n2,150.3,{SECOND}{',0.01' * 5}\n",
        f"epoch,time,{COLUMNS}1,75.1,{FIRST}\n2,{SECOND}\n",
        f"epoch,{COLUMNS}1,{FIRST}\nepoch,time,{COLUMNS}2,75.1,{SECOND}\n",
        f"epoch,{COLUMNS[:-1]},\n1,{FIRST},\n2,75.1,{SECOND}\n",
        f"epoch,{COLUMNS[:-1]},,\n1,{FIRST},a note,\n2,{SECOND},,7\n",
    ],
    ids=["time", "time and rates", "rates", "no time", "new header", "saved again", "notes"],
)
def test_columns_that_change_midway(log, home, repro):
    (row,) = imported(repro, stock_run(home / "run", log, header=""))
    assert [row[key] for key in ("precision", "recall", "ap50", "ap")] == [70, 60, 40, 20]


def test_a_line_with_two_readings_is_refused_until_it_has_a_header(home, repro):
    first, wider = f"epoch,{COLUMNS}1,{FIRST}\n", f"2,0.5,{SECOND},0.01\n"
    folder = stock_run(home / "run", first + wider, header="")
    assert "line 3: the header has 14 columns" in repro("import", folder, status=2).err
    stock_run(folder, f"{first}epoch,loss,{COLUMNS[:-1]},lr/pg3\n{wider}", header="")
    assert imported(repro, folder)[0]["ap50"] == 40


def test_a_last_line_that_was_cut_after_its_metrics_is_read(home, repro):
    metrics = "metrics/precision(B),metrics/recall(B),metrics/mAP50(B),metrics/mAP50-95(B)"
    header = f"epoch,box,cls,dfl,{metrics},val/box,val/cls,val/dfl\n"
    log = "1,0.9,0.8,0.7,0.6,0.5,0.2,0.1,1,1,1\n2,0.9,0.8,0.7,0.6,0.5,0.4,0.3,1"
    assert imported(repro, stock_run(home / "run", log, header))[0]["ap50"] == 40


def test_a_line_that_was_cut_inside_a_metric_is_refused(home, repro):
    log = f"epoch,{COLUMNS}1,{FIRST}\n2,1.4,1.1,1.2,0.7,0.6,0.4,0.2"
    assert "line 3" in repro("import", stock_run(home / "run", log, header=""), status=2).err


@pytest.mark.parametrize(
    ("arguments", "flaw"),
    [
        ({"epochs": 4}, None),
        ({"epochs": 300}, "is unfinished, at epoch 4 of 300"),
        ({"epochs": 300, "patience": 2}, None),
        ({"epochs": 300, "patience": 3}, "is unfinished, at epoch 4 of 300"),
        ({"epochs": 300, "patience": 0}, "is unfinished, at epoch 4 of 300"),
        ({"epochs": 300, "time": 1}, None),
        ({"epochs": 4, "time": 2}, "is unfinished, after 1.00 of 2 hours"),
        ({"epochs": 3}, "logged 4 epochs, where its arguments give 3"),
        ({"split": "train"}, "was validated on its training images"),
    ],
)
def test_an_unfinished_run_is_told_from_one_that_stopped_early(arguments, flaw, home, repro):
    log = lines(10, 30, 20, 20).replace("\n", ",3600\n")
    folder = stock_run(home / "run", log, HEADER.replace("\n", ",time\n"), **arguments)
    assert imported(repro, folder)[0]["caveat"] == (flaw and f"run {flaw}")


def test_a_log_without_its_first_epochs_is_flagged(home, repro):
    folder = stock_run(home / "run", lines(10, 20, epochs=[9, 10]), epochs=10)
    assert imported(repro, folder)[0]["caveat"] == "run lacks 8 of its 10 epochs in its log"


@pytest.mark.parametrize("short", ["base", "mine"])
def test_an_unfinished_row_or_baseline_gives_no_result(short, home, repro):
    for row, level in {"base": 30, "mine": 40}.items():
        for seed in range(3):
            ap50s = [level + seed + len(row) * seed / 100] * (1 if row == short else 2)
            folder = stock_run(home / f"{row}{seed}", lines(*ap50s), seed=seed, epochs=2)
            said = repro("import", folder, "--row", row).out
    assert "confounded" in said
    assert "better" not in said


@pytest.mark.parametrize(
    ("keys", "ap50", "rule", "in_doubt"),
    [
        ([], 50, "0.1 AP50 + 0.9 mAP50-95, since the release cannot be told", True),
        (["overlap_mask"], 50, "0.1 AP50 + 0.9 mAP50-95, as in ultralytics 8.3.195", False),
        (["overlap_mask", "compile"], 30, "mAP50-95 alone, as in most of ultralytics 8.3", True),
        (["overlap_mask", "compile", "rle"], 30, "mAP50-95 alone, as in ultralytics 8.4.0", False),
    ],
)
def test_the_best_epoch_follows_the_release(keys, ap50, rule, in_doubt, home, repro):
    folder = stock_run(home / "run", RULES_DISAGREE, **dict.fromkeys(keys, 1))
    assert imported(repro, folder)[0]["ap50"] == ap50
    said = repro("report", "imported").out
    assert f"Best epoch by {rule}" in said
    assert ("does not show how best.pt was picked" in said) == in_doubt


@pytest.mark.parametrize(
    ("arguments", "shown"), [(stock_arguments(), ("last", 10)), ({"rle": 1}, ("best", 30))]
)
def test_a_test_split_picks_no_epoch_if_the_release_validated_on_it(arguments, shown, home):
    arguments = arguments | {"split": "test"}
    import_runs(home, [stock_run(home / "run", RULES_DISAGREE, **arguments)], "t")
    table = imported_table("t", imported_tables(home)["t"], None)
    assert (table.checkpoint, table.baseline.mean("ap50")) == shown


@pytest.mark.parametrize("seed", range(5))
def test_a_log_that_stock_ultralytics_writes_and_stops_gives_its_best_epoch(seed, home, repro):
    import_module("repro.models.stock")  # which keeps ultralytics offline
    from ultralytics.engine.trainer import BaseTrainer
    from ultralytics.utils.metrics import Metric
    from ultralytics.utils.torch_utils import EarlyStopping

    folder = stock_run(home / "run", **stock_arguments(patience=4))
    trainer = SimpleNamespace(csv=folder / "results.csv", epoch=0, train_time_start=0)
    trainer.csv.unlink()
    draw, stopper, stop = random.Random(seed), EarlyStopping(4), False
    while not stop:
        figures = [0.5, 0.4, draw.randint(40, 90) / 100, draw.randint(1, 4) / 10]  # with ties
        BaseTrainer.save_metrics(
            trainer, dict(zip(HEADER.strip().split(",")[1:], figures, strict=True))
        )
        fitness = Metric.fitness(SimpleNamespace(mean_results=figures.copy))
        trainer.epoch += 1
        stop = stopper(trainer.epoch, fitness)
        if fitness == stopper.best_fitness:  # when the trainer writes best.pt
            best = figures
    (row,) = imported(repro, folder)
    assert (row["ap50"], row["caveat"]) == (pytest.approx(100 * best[2]), None)
