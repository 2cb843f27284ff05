"""The equal-cost control, and tables over several datasets."""

import json
import shutil
import subprocess
import sys

import pytest

from repro.api import load
from repro.data import custom
from repro.detectors.build import build_detector
from repro.errors import InputError
from repro.models.counting import count_flops
from repro.recipes import catalog
from repro.recipes.changes import parse_assignments
from repro.recipes.recipe import Conditions
from repro.runner.plan import plan, register
from repro.workspace import BUNDLED
from tests.data.sources import write_yolo
from tests.report.test_formats import compiles
from tests.support import write, write_visdrone

MATCHED = """\
dataset: first
rows:
  base: {}
  p2: {model: {p2: head}}
  control: {match_gflops: p2}
"""
TWO = """\
dataset: [first, second]
rows:
  base: {claimed: {ap50: 30}, claimed_on: {second: {ap50: 60}}}
  new: {loss: eiou, claimed: {ap50: 35}, claimed_on: {second: {ap50: 64}}}
"""


@pytest.fixture(autouse=True)
def datasets(home):
    for index, name in enumerate(("first", "second")):
        custom.add(home, name, write_yolo(home / name, train=range(4), val=[8, 9 + index]))


def planned(home, text, *changes, **options):
    recipes = catalog.find([str(write(home / "idea.yaml", text))])
    return plan(home, recipes, Conditions(changes=parse_assignments(list(changes))), **options)


def finish(jobs, ap50):
    """Give the runs a real one's record, with the AP50 of their dataset and row."""
    real = next((BUNDLED / "results/runs").iterdir())
    for number, (job, folder) in enumerate(zip(jobs, register(jobs), strict=True)):
        result, request = json.loads((real / "result.json").read_text()), job.requests[0]
        for scores in result["scores"].values():
            level = ap50[request.data.name][request.row]
            scores["ultralytics-8.0"]["ap50"] = level + number**2 / 1000
        write(folder.result_file, json.dumps(result))
        shutil.copy(real / "history.csv", folder.history_file)


def report(repro, *options, **status):
    return json.loads(repro("report", "idea.yaml", "--json", *options, **status).out)


@pytest.mark.parametrize(
    ("target", "control", "imgsz", "step"),
    [
        ("p2: head", "scale: n", 320, 32),
        ("scale: s", "config: yolo11n.yaml", 256, 32),
        ("neck: bifpn", "scale: s", 256, 32),
        ("scale: s", "config: yolov8n-p6.yaml", 320, 64),
        ("scale: n", "scale: m", 64, 32),
    ],
)
def test_no_size_is_nearer_in_cost_than_the_one_chosen(target, control, imgsz, step, home):
    rows = f"{{a: {{model: {{{target}}}}}, b: {{model: {{{control}}}, match_gflops: a}}}}"
    a, b = planned(home, f"dataset: first\nrows: {rows}", f"imgsz={imgsz}", seeds=1)
    classes = len(a.requests[0].data.classes)
    wanted = sum(count_flops(build_detector(a.spec, classes).network, imgsz))
    network = build_detector(b.spec, classes).network
    gaps = {size: abs(sum(count_flops(network, size)) - wanted) for size in range(64, 705, step)}
    assert b.spec.settings.imgsz == min(gaps, key=gaps.get)


@pytest.mark.parametrize(("p2", "result"), [(38, "better"), (32, "worse"), (35, "unclear")])
def test_the_report_says_whether_a_row_beats_its_control(p2, result, home, repro):
    finish(planned(home, MATCHED), {"first": {"base": 30, "p2": p2, "control": 35}})
    base, _, control = report(repro)
    expected = {
        "row": "p2",
        "imgsz": 800,
        "result": result,
        "gain": pytest.approx(p2 - 35, abs=0.1),
    }
    assert {key: control["equal_cost"][key] for key in expected} == expected
    assert (base["equal_cost"], control["result"], control["confounds"]) == ({}, "better", [])
    page = repro("report", "idea.yaml", "--format", "markdown").out
    assert "| p2 | control (800 px) |" in page
    assert "all 3 comparisons" in page


def test_a_stored_match_needs_no_torch(home):
    finish(planned(home, MATCHED), {"first": {"base": 30, "p2": 38, "control": 35}})
    code = (
        "import sys, contextlib\nfrom repro.cli.app import main\n"
        "with contextlib.suppress(SystemExit): main(['run', 'idea.yaml'])\n"
        "sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "control (800 px)" in done.stdout


def test_a_control_does_not_outlive_an_edit_to_its_target(home, repro):
    finish(planned(home, MATCHED), {"first": {"base": 30, "p2": 38, "control": 35}})
    write(home / "idea.yaml", MATCHED.replace("p2: head", "scale: s"))
    assert [row["seeds"] for row in report(repro)] == [3, 0, 0]
    assert "an earlier match to p2" in repro("report", "idea.yaml").out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gflops: p2", "gflops: p3", "unknown row 'p3'. Choose from: base, p2"),
        ("gflops: p2", "gflops: control", "no input size of its own"),
        ("gflops: p2", "gflops: p2, settings: {imgsz: 320}", "Keep one"),
        ("base: {}", "base: {claimed_on: {other: {ap50: 1}}}", "unknown dataset 'other'"),
        ("base: {}", "base: {claimed_on: {first: {ap50: 1}}}", "go under `claimed`"),
    ],
)
def test_a_reference_that_cannot_hold_is_refused(old, new, message, home):
    with pytest.raises(InputError, match=message):
        planned(home, MATCHED.replace(old, new))


FIGURES = {"first": {"base": 30, "new": 35}, "second": {"base": 60, "new": 56}}


def test_several_datasets_make_one_table_and_each_has_its_own_verdict(home, repro):
    finish(planned(home, TWO), FIGURES)
    rows = [
        (row["dataset"], row["row"], row["claimed_ap50"], row["verdict"]) for row in report(repro)
    ]
    assert rows == [
        ("first", "base", 30, None),
        ("first", "new", 35, "supported"),
        ("second", "base", 60, None),
        ("second", "new", 64, "not reproduced"),
    ]
    assert "idea on second: new" in repro("report", "idea.yaml", "--check", status=1).err
    page = repro("report", "idea.yaml", "--format", "markdown").out
    assert page.count("## idea") == 1
    (line,) = (line for line in page.splitlines() if line.startswith("| base |"))
    assert line.index("| 30.0 ±") < line.index("| 60.0 ±")
    assert repro("run", "idea.yaml").out.count("idea\n") == 1
    assert list(load("idea.yaml").run()["dataset"]) == ["first"] * 2 + ["second"] * 2

    repro("report", "idea.yaml", "--format", "latex", "--out", "paper")
    assert "{c}{second}" in (home / "paper/report.tex").read_text()
    assert (home / "paper/idea-on-second-gains.pdf").exists()
    assert compiles(home / "paper/report.tex")


def test_a_dataset_that_was_not_run_says_so_and_fails_the_check(home, repro):
    finish(planned(home, TWO, dataset="first"), FIGURES)
    assert [(row["seeds"], row["departures"]) for row in report(repro)] == [(3, [])] * 2 + [
        (0, [])
    ] * 2
    assert "second: Not run." in repro("report", "idea.yaml").out
    assert "not run" in repro("report", "idea.yaml", "--check", status=1).err


def test_tables_under_other_settings_are_not_joined(home, repro):
    finish(planned(home, TWO), FIGURES)
    finish(planned(home, TWO, "epochs=5", dataset="second"), FIGURES)
    page = repro("report", "idea.yaml", "--format", "markdown").out
    assert (page.count("## idea"), page.count("short schedule: 5 epochs).")) == (2, 1)


def test_a_table_about_one_dataset_borrows_no_runs_on_another(home, repro):
    finish(planned(home, TWO), FIGURES)
    rows = json.loads(repro("report", "carpk", "shwd", "--json").out)
    assert [(row["row"], row["seeds"]) for row in rows] == [("baseline", 0), ("full", 0)] * 2


def test_all_leaves_out_the_recipes_whose_data_is_not_fetched(home, repro, tmp_path):
    repro("data", "fetch", "visdrone", "--from", write_visdrone(tmp_path / "visdrone"))
    command = ("run", "all", "--rows", "full", "--dry-run", "--json")
    plain, named = repro(*command), repro(*command, "carpk")
    assert "Left out zhang2025/carpk, zhang2025/shwd" in plain.err
    assert {run["dataset"] for run in json.loads(plain.out)} == {"visdrone"}
    assert {run["dataset"] for run in json.loads(named.out)} == {"visdrone", "carpk"}
