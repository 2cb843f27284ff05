import json

import pytest

from tests.support import write

HEADER = "epoch,metrics/precision(B),metrics/recall(B),metrics/mAP50(B),metrics/mAP50-95(B)\n"


def stock_run(folder, rows="1,0.5,0.4,0.3,0.2\n", seed=0, batch=16):
    write(folder / "results.csv", HEADER + rows)
    return write(folder / "args.yaml", f"seed: {seed}\nbatch: {batch}\n").parent


def test_six_public_runs_import(real_data, repro):
    rows = json.loads(
        repro("import", *sorted((real_data / "ultralytics-runs").iterdir()), "--json").out
    )
    assert [(row["imported"], row["seeds"]) for row in rows] == [(True, 1)] * 6
    assert [round(row["ap50"], 2) for row in rows[:3]] == [54.98, 56.02, 56.12]


def test_a_loss_ablation_that_changed_its_batch_is_flagged(real_data, repro):
    said = repro("import", *sorted((real_data / "ultralytics-runs").glob("baseline_*"))).out
    assert "baseline_wiou is not comparable with baseline_ciou: batch 9 against 18." in said
    assert "Imported" in said


def test_folders_can_be_the_seeds_of_one_row_and_importing_again_changes_nothing(home, repro):
    folders = [
        stock_run(home / f"run{seed}", f"1,0.5,0.4,0.{seed + 3},0.2\n", seed) for seed in (0, 1)
    ]
    for _ in range(2):
        (row,) = json.loads(repro("import", *folders, "--row", "mine", "--json").out)
        assert (row["seeds"], row["ap50"]) == (2, 35)
    other = stock_run(home / "other", "1,0,0,0,0\n", seed=2, batch=8)
    assert "differs from run0 in batch" in repro("import", other, "--row", "mine", status=2).err


def test_another_run_of_the_same_name_does_not_replace_the_first(home, repro):
    repro("import", stock_run(home / "a" / "train"))
    assert "--row" in repro("import", stock_run(home / "b" / "train", "1,0,0,0,0\n"), status=2).err


@pytest.mark.parametrize(("separator", "point"), [(";", ","), (";", "."), ("\t", ".")])
def test_a_log_that_a_spreadsheet_saved_again(separator, point, home, repro):
    log = stock_run(home / "run") / "results.csv"
    write(log, "\ufeff" + log.read_text().upper().replace(",", separator).replace(".", point))
    assert json.loads(repro("import", log.parent, "--json").out)[0]["ap50"] == 30


@pytest.mark.parametrize("row", ["2,0.5,0.4", "2,0.5,0.4,nan,0.2", "2,50,40,30,20"])
def test_a_bad_line_is_named(row, home, repro):
    folder = stock_run(home / "run", f"1,0.5,0.4,0.3,0.2\n{row}")
    assert "results.csv, line 3" in repro("import", folder, status=2).err
