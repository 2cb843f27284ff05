"""Finished runs, checkpoints, predictions and logs, evaluated apart from training."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from PIL import Image

from repro.api import load
from repro.data.readers import visdrone
from repro.report import curves
from repro.report.collect import Collector
from repro.runner.trained import TrainedModel, load_detector
from tests.checkpoints import saved
from tests.oracle import ultralytics_network
from tests.report.conftest import RECIPE
from tests.report.test_controls import finish, planned, report
from tests.report.test_formats import compiles
from tests.results.logs import imported, lines, stock_run
from tests.support import QUICK, write


def scored(repro, *options, model="base"):
    return json.loads(repro("score", model, "--json", *options).out)


def needs_torch(*arguments):
    code = (
        "import sys\nfrom repro.cli.app import main\n"
        "try: main(sys.argv[1:])\n"
        "except SystemExit as ending: print(ending.code, 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    status, imported = done.stdout.split()[-2:]
    assert status == "0", done.stderr
    return imported == "True"


@pytest.fixture
def no_predicting(monkeypatch):
    return lambda: monkeypatch.delattr(TrainedModel, "detect_function")


@pytest.fixture
def mixed(trained, repro, home):
    """The run, beside its own weights as a checkpoint, its own predictions, and two logs."""
    model = ultralytics_network("yolov8n.yaml", len(visdrone.classes()))
    model.names = dict(enumerate(visdrone.classes()))
    ours = load_detector(trained, "best").network.state_dict().values()
    model.load_state_dict(dict(zip(model.state_dict(), ours, strict=True)))
    saved(model, home / "best.pt", imgsz=96)
    repro("export", "base", "--format", "coco", "--out", "found.json")
    for seed, ap50 in enumerate([20, 22]):
        stock_run(home / f"log{seed}", lines(10, ap50), seed=seed, epochs=2)
    rows = """\
  theirs: {weights: best.pt, claimed: {ap50: 99, params: 3.0}}
  boxes: {predictions: found.json}
  logged: {logs: [log0, log1]}
"""
    write(home / "idea.yaml", RECIPE + rows)


@pytest.mark.parametrize(
    "options",
    [["--split", "test"], ["--imgsz", 128], ["--nms-iou", 0.1], ["--split", "test", "--imgsz", 64]],
    ids=str,
)
def test_a_report_gives_what_score_gives_at_the_same_settings(options, trained, repro):
    (as_trained,), (row,) = report(repro), report(repro, *options)
    expected = scored(repro, *options)["ultralytics-8.0"]
    assert (row["ap50"], row["ap"], row["split"]) == (
        pytest.approx(expected["ap50"]),
        pytest.approx(expected["ap"]),
        expected["split"],
    )
    assert 0 < row["ap50"] != as_trained["ap50"]
    assert report(repro) == [as_trained]


def test_a_sliced_report_gives_what_sliced_score_gives(trained, repro):
    pytest.importorskip("sahi")
    (row,), expected = report(repro, "--slice"), scored(repro, "--slice")["ultralytics-8.0"]
    assert row["ap50"] == pytest.approx(expected["ap50"])
    assert row["ap50"] != report(repro)[0]["ap50"]
    assert "slicing" in repro("report", "idea.yaml", "--slice").out


def test_an_evaluation_is_made_once_and_then_needs_no_torch(trained):
    options = ["--split", "test", "--errors", "--columns", "tiny,gflops_fused,latency"]
    assert needs_torch("report", "idea.yaml", *options)
    assert not needs_torch("report", "idea.yaml", *options, "--out", "page")


def test_an_evaluation_opens_without_its_data_or_weights(trained, repro, home):
    before = report(repro, "--split", "test", "--errors")
    shutil.rmtree(home / "datasets")
    for file in [*trained.path.glob("*.npz"), *trained.path.glob("*.safetensors")]:
        file.unlink()
    assert report(repro, "--split", "test", "--errors") == before


def test_a_smoke_table_with_no_test_split_does_not_fail_the_real_ones(trained, repro):
    repro("run", "idea.yaml", *QUICK, "--set", "epochs=1")
    real, smoke = report(repro, "--split", "test")
    assert (real["split"], real["seeds"], smoke["seeds"]) == ("test", 1, 0)
    assert "unknown split 'test'" in smoke["not_evaluated"][0]


def test_a_damaged_evaluation_is_made_again(trained, repro):
    before = report(repro, "--split", "test")
    (file,) = trained.path.glob("evaluation-*.json")
    file.write_text(file.read_text()[:50])
    assert report(repro, "--split", "test") == before


def test_a_recipe_and_its_rows_state_their_evaluation(trained, repro, home):
    larger = "  larger: {evaluation: {imgsz: 128}}\n"
    write(home / "idea.yaml", f"evaluation: {{split: test}}\n{RECIPE}{larger}")
    assert "Runs to train" not in repro("run", "idea.yaml", "--seeds", 1).err
    base, larger = report(repro)
    assert base["runs"] == larger["runs"] == [trained.id]
    for row, imgsz in ((base, 96), (larger, 128)):
        expected = scored(repro, "--split", "test", "--imgsz", imgsz, model=trained.id)
        assert row["ap50"] == pytest.approx(expected["ultralytics-8.0"]["ap50"])
    assert larger["gflops"] == pytest.approx(base["gflops"] * (128 / 96) ** 2, rel=0.01)
    assert [row["split"] for row in report(repro, "--split", "val")] == ["val", "val"]


def test_what_an_old_run_lacks_is_filled_in_from_its_predictions(trained, repro, no_predicting):
    (expected,), by_size = report(repro, "--protocol", "coco"), scored(repro, "--tiny")
    result = json.loads(trained.result_file.read_text())
    for part in (*result["scores"].values(), *result["curves"].values()):
        del part["coco"]
    write(trained.result_file, json.dumps(result))
    no_predicting()
    assert report(repro, "--protocol", "coco") == [expected]
    (row,) = report(repro, "--columns", "sizes,tiny")
    assert row["ap_small"] == pytest.approx(by_size["coco"]["ap_by_size"]["small"])
    assert row["ap_s"] == pytest.approx(by_size["tiny"]["ap_s"])
    assert json.loads(trained.result_file.read_text()) == result


def test_status_takes_a_recipe(trained, repro):
    assert [run["id"] for run in json.loads(repro("status", "idea.yaml", "--json").out)] == [
        trained.id
    ]
    assert "no runs of table6" in repro("status", "table6").out


def test_errors_of_a_row_are_those_of_its_run(trained, repro):
    (row,), expected = report(repro, "--errors"), scored(repro, "--errors")
    assert row["errors"] == pytest.approx(expected["errors"])
    assert sum(row["errors"].values()) > 0


def test_one_model_scores_alike_as_a_run_a_checkpoint_and_predictions(mixed, repro):
    base, theirs, boxes, logged = rows = report(repro)
    assert [row["origin"] for row in rows] == ["trained", "weights", "predictions", "logs"]
    assert boxes["ap50"] == pytest.approx(base["ap50"], abs=0.05)
    assert theirs["ap50"] == pytest.approx(base["ap50"], abs=0.5)  # it was saved in float16
    assert (theirs["params"], theirs["gflops"]) == (base["params"], pytest.approx(base["gflops"]))
    assert (theirs["claimed_ap50"], boxes["gflops"]) == (99, None)
    assert (logged["ap50"], logged["seeds"]) == (pytest.approx(21), 2)
    assert "Runs to train" not in repro("run", "idea.yaml", "--seeds", 1).err
    assert not needs_torch("report", "idea.yaml")


def test_files_of_one_split_are_not_shown_as_another(mixed, repro):
    _, theirs, boxes, logged = report(repro, "--split", "test")
    assert (theirs["split"], theirs["seeds"]) == ("test", 1)
    assert (boxes["ap50"], boxes["not_evaluated"]) == (None, ["its predictions are of val."])
    assert (logged["ap50"], logged["not_evaluated"]) == (None, ["its logs are of val."])


def test_a_checkpoint_is_counted_at_its_own_size_beside_rows_at_640(mixed, repro, home):
    at_96 = report(repro)[1]["gflops"]
    rows = "rows: {base: {}, theirs: {weights: best.pt}}"
    for imgsz in ("640", "96"):
        finish(planned(home, f"dataset: scenes\n{rows}", f"imgsz={imgsz}"), {"scenes": {"base": 1}})
    assert {row["gflops"] for row in report(repro) if row["row"] == "theirs"} == {at_96}


def test_logs_in_a_recipe_are_shown_as_imported_ones_are(repro, home):
    stock_run(home / "log", lines(60, 40, epochs=[51, 52]), split="test", epochs=52)
    write(home / "idea.yaml", "dataset: shwd\nrows: {theirs: {logs: log}}")
    (row,), (expected,) = report(repro, "--split", "test"), imported(repro, "log")
    assert (row["ap50"], row["protocol"]) == (expected["ap50"], "as logged") == (40, "as logged")
    assert "--protocol" in repro("report", "idea.yaml", "--protocol", "coco", status=2).err

    (table,), axes = Collector(home).tables(["idea.yaml"]), Figure().subplots()
    curves.learning(table, axes)
    assert axes.lines[0].get_xydata().tolist() == [[51, 60], [52, 40]]


def test_a_misspelt_class_in_a_recipe_is_refused(trained, repro, home):
    write(home / "idea.yaml", f"report: {{metric: 'ap50:cars'}}\n{RECIPE}")
    assert "Did you mean 'car'" in repro("report", "idea.yaml", status=2).err


def test_histories_need_no_evaluation(trained, home):
    write(home / "idea.yaml", f"evaluation: {{split: test}}\n{RECIPE}")
    assert load("idea.yaml").histories().epoch.tolist() == list(range(1, 13))


def test_an_earlier_version_is_not_the_row_before(study, repro, home):
    recipe = home / "results/study.yaml"
    write(recipe, recipe.read_text().replace("{p2: head}", "{p2: node}"))
    options = ["--earlier", "--against", "previous", "--json"]
    against = {
        row["row"]: row["against"] for row in json.loads(repro("report", recipe, *options).out)
    }
    assert any("@" in name for name in against)
    assert against["proposed"] == "p2-head"


def test_a_file_that_has_changed_is_evaluated_again(mixed, repro, home):
    before = report(repro)[2]["ap50"]
    found = json.loads((home / "found.json").read_text())
    write(home / "found.json", json.dumps([box for box in found if box["score"] < 0.1]))
    assert report(repro)[2]["ap50"] < before


def test_a_broken_file_fails_the_report_and_hides_no_other_row(mixed, repro, home):
    write(home / "best.pt", "not a checkpoint")
    output = repro("report", "idea.yaml", "--json", status=1)
    assert [bool(row["ap50"]) for row in json.loads(output.out)] == [True, False, True, True]
    assert "theirs" in output.err


def test_latency_is_kept_until_it_is_asked_for_again(mixed, repro):
    options = ["--columns", "latency,latency_nms,fps", "--batch", 2]
    base, theirs, boxes, _ = report(repro, *options)
    assert base["fps"] == pytest.approx(1000 / base["latency"])
    assert min(base["latency_nms"], theirs["latency"]) > 0
    assert (base["timing"]["batch"], base["timing"]["half"], boxes["latency"]) == (2, False, None)
    assert report(repro, *options)[0] == base
    assert report(repro, *options, "--retime")[0]["latency"] != base["latency"]


def test_audit_and_report_count_alike(trained, repro):
    (row,) = report(repro, "--columns", "gflops,gflops_fused,params,params_fused")
    (audited,) = json.loads(repro("audit", "idea.yaml", "--json").out)
    for key in ("gflops", "gflops_fused", "params", "params_fused"):
        assert row[key] == pytest.approx(audited[key])


def test_every_kind_of_figure_compiles(mixed, repro, home):
    options = ["--errors", "--columns", "ap50,gflops,latency", "--scene-rows", "base,boxes,theirs"]
    repro("report", "idea.yaml", "--format", "latex", "--out", "paper", *options)
    kinds = [
        "gains",
        "cost",
        "latency",
        "classes",
        "learning",
        "losses",
        "precision",
        "errors",
        "confusion-1",
    ]
    assert {f"idea-{kind}.pdf" for kind in kinds} <= {file.name for file in Path("paper").iterdir()}
    assert compiles(home / "paper/report.tex")


def test_scenes_are_of_the_rows_and_images_that_were_picked(mixed, repro):
    def size(*options):
        repro("report", "idea.yaml", "--out", "page", *options)
        return Image.open("page/scenes-idea.jpg").size

    width, height = size("--scene-rows", "base,boxes", "--scene-images", "scene012")
    three = size("--scene-rows", "base,boxes", "--scene-images", "scene012,scene013.png,scene020")
    assert three == (width, pytest.approx(3 * height, rel=0.03))
    assert "Detections of base, boxes" in Path("page/index.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--split", "tset"], "test"),
        (["--columns", "ap_tiny"], "unknown column"),
        (["--columns", "ap50:boat"], "unknown class"),
        (["--columns", "gflops:car"], "a class has only"),
        (["--metric", "gflops"], "one accuracy"),
        (["--columns", "precision", "--protocol", "coco"], "no row has P"),
        (["--batch", 4], "needs a column of latency"),
        (["--columns", "latency", "--half", "--device", "cpu"], "needs a GPU"),
        (["--imgsz", 100], "32"),
        (["--out", "page", "--scene-rows", "bass"], "base"),
        (["--out", "page", "--scene-images", "nowhere"], "--scene-images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_that_cannot_apply_is_refused(options, message, trained, repro):
    assert message in repro("report", "idea.yaml", *options, status=2).err
    assert not Path("page").exists()


def test_the_api_evaluates_as_the_command_does(trained, repro):
    frame = load("idea.yaml").results(split="test", columns=["sizes"], errors=True)
    (row,) = report(repro, "--split", "test", "--columns", "sizes", "--errors")
    assert (frame.ap_small[0], frame.errors[0]) == (row["ap_small"], row["errors"])
