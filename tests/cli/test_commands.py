import json
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer

from repro.api import load
from repro.cli.app import app
from repro.data.images import read_image
from repro.results.store import Store
from repro.training.learner import Learner
from tests.support import QUICK, write, write_visdrone

TRAINED = ("run", "table6", "--rows", "bifpn", "--smoke")


@pytest.fixture(scope="module")
def trained_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("trained")
    load("table6", home).run(rows=["bifpn"], smoke=True)
    return home


@pytest.fixture
def trained(trained_home, home):
    """A workspace with one smoke run, which has learnt enough to find things."""
    shutil.copytree(trained_home, home, dirs_exist_ok=True)
    (folder,) = Store(home)
    return folder


def commands(group, path=()):
    yield path
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*path, name))


@pytest.mark.parametrize("path", list(commands(typer.main.get_command(app))), ids=" ".join)
def test_every_help_has_an_example(path, repro):
    assert f"Example: {' '.join(['repro', *path])}" in repro(*path, "--help").out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("run table6 --smoke --rows bifpn-c3gost", "Did you mean 'bifpn-c3ghost'"),
        ("run table6 --smoke --set epoch=3", "Did you mean 'epochs'"),
        ("run table6 --smoke --set epochs=0", "greater than or equal to 1"),
        ("run table6 --smoke --set epochs", "KEY=VALUE"),
        ("run table6 --smoke --set init=gone.pt", "no file gone.pt"),
        ("run table6 --smoke --device gpu", "--device gpu"),
        ("run table6 --smoke --seeds 99999", "limit"),
        ("run table6", "repro data fetch visdrone"),
        ("run table6 --dataset visdron", "Did you mean 'visdrone'"),
        ("report --protocol cocoa", "Did you mean 'coco'"),
        ("score gone.json", "there is no gone.json"),
        ("predict nothing .", "unknown run"),
        ("data fetch visdrone --from gone", "there is no"),
        ("data add mine --from .", "found no labelled images"),
    ],
)
def test_a_mistake_gets_one_clear_message_before_any_work(arguments, said, repro, home):
    assert said in repro(*arguments.split(), status=2).err
    assert not (home / "results").exists()


def test_a_plan_goes_seed_by_seed_and_shares_runs_between_tables(repro, home):
    runs = json.loads(
        repro("run", "table2", "fusion", "table5", "table6", "--dry-run", "--json").out
    )
    assert [run["seed"] for run in runs] == [0] * 16 + [1] * 16 + [2] * 16
    assert len({run["id"] for run in runs}) == 48
    assert not list(home.iterdir())


def test_a_dry_run_estimates_time_and_disk_and_trains_nothing(repro, home):
    assert "GB of disk" in repro(*TRAINED, "--dry-run").out
    assert not (home / "results").exists()


def test_a_smoke_run_learns_is_labelled_and_is_not_repeated(trained, repro):
    before = trained.result_file.stat().st_mtime_ns
    assert "no evidence about the paper" in repro(*TRAINED).out
    assert trained.result_file.stat().st_mtime_ns == before
    rows = {row["row"]: row for row in json.loads(repro("report", "table5", "--json").out)}
    assert rows["bifpn"]["ap50"] > 10
    assert (rows["bifpn"]["smoke"], rows["bifpn-dbb"]["ap50"]) == (True, None)


def test_each_setting_gets_its_own_table_and_a_partial_copy_is_labelled(trained, repro, home):
    repro("data", "fetch", "visdrone", "--from", write_visdrone(home / "source"))
    shown = repro("run", "table6", "--rows", "bifpn", "--seeds", 1, *QUICK[1:]).out
    assert "partial copy: train has 2 of 6,471 images" in shown
    assert "short schedule: 2 epochs" in shown
    assert "partial copy" in repro("status").out
    frame = load("table6").results()
    assert frame.dropna(subset="ap50").dataset.tolist() == ["visdrone", "smoke"]


def test_light_commands_never_import_torch(trained, home):
    light = ["--help", "list", "list table6", "status", "data stats smoke", f"score {trained.id}"]
    light += ["report --out report", " ".join(TRAINED)]
    script = (
        "import sys; from repro.cli.app import main\n"
        f"for command in {light}:\n"
        "    try: main(command.split())\n"
        "    except SystemExit as ending: assert not ending.code, command\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(("form", "out"), [("visdrone", "out.zip"), ("coco", "out.json")])
def test_a_runs_exported_predictions_score_as_its_record_says(form, out, trained, repro):
    repro("export", trained.id, "--format", form, "--out", out)
    scores = json.loads(repro("score", out, "--dataset", "smoke", "--json").out)
    for protocol, recorded in trained.result.scores["best"].items():
        assert scores[protocol]["ap"] == pytest.approx(recorded.ap, abs=0.01)
    assert (
        "exists already"
        in repro("export", trained.id, "--format", form, "--out", out, status=2).err
    )


def test_a_run_is_scored_on_another_split_and_keeps_its_scores_without_weights(trained, repro):
    assert (
        json.loads(repro("score", "bifpn", "--split", "train", "--json").out)["coco"]["ap50"] > 10
    )
    repro("remove", "bifpn", "--weights")
    assert "end of the curve" in repro("score", "bifpn", "--explain", "--plot", "curves.png").out
    assert "no weights" in repro("predict", "bifpn", "curves.png", status=2).err


def test_a_score_names_its_split_protocol_threshold_and_cap(trained, repro):
    recorded = trained.result.scores["best"]["ultralytics-8.0"]
    shown = repro("score", trained.id).out
    assert "images of smoke val (generated scenes)" in shown
    line = next(line for line in shown.splitlines() if line.startswith("ultralytics-8.0"))
    assert line.split()[-3:] == [f"{recorded.threshold:.3f}", "300", str(recorded.images_at_cap)]
    assert re.search(
        r"Scored on smoke val .* under coco", repro("report", "--protocol", "coco").out
    )


def test_what_is_recorded_is_what_ran(repro, home, monkeypatch):
    seen, update = [], Learner._update

    def watched(learner, hyperparameters):
        update(learner, hyperparameters)
        group = learner.optimizer.param_groups[0]
        seen.append((type(learner.optimizer).__name__, group["lr"], group["betas"][0]))

    monkeypatch.setattr(Learner, "_update", watched)
    asked = {"optimizer": "adam", "lr0": 0.0007, "momentum": 0.85, "warmup_epochs": 0, "epochs": 1}
    asked |= {"batch": 50, "nominal_batch": 50, "imgsz": 64}
    load("table6").run(rows=["baseline"], smoke=True, changes=asked)
    (folder,) = Store(home)
    assert folder.run.spec.settings.model_dump(include=set(asked)) == asked
    assert seen == [("Adam", 0.0007, 0.85)] * 3  # 128 images in batches of 50
    assert [epoch.lr for epoch in folder.history] == [0.0007]


def test_the_api_leaves_a_notebooks_allocator_alone_and_the_command_does_not(repro, monkeypatch):
    tuned = []
    monkeypatch.setattr("repro.devices.tuning.tune_malloc", lambda: tuned.append(True))
    changes = {"epochs": 1, "imgsz": 64}
    load("table6").run(rows=["baseline"], smoke=True, changes=changes, device="cpu")
    assert not tuned
    repro(*TRAINED, *QUICK[1:], "--device", "cpu")
    assert tuned


def test_rows_that_take_unequal_shares_of_their_weights_are_flagged(trained, repro):
    options = ("--set", f"init={trained.id}", "--set", "epochs=1", "--set", "imgsz=64")
    shown = repro("run", "table6", "--rows", "baseline,bifpn", "--smoke", *options).out
    assert re.search(r"do not start equally.* baseline \d\d%, bifpn 100%", shown)


@pytest.mark.parametrize(
    ("module", "arguments", "said"),
    [
        ("onnx", "export bifpn --format onnx --out m.onnx", '"onnx>=1.18" "onnxruntime>=1.22"'),
        ("sahi", "score bifpn --slice", '"shapely>=2.0.6" "tqdm" && pip install --no-deps "sahi'),
        ("submitit", "run table6 --smoke --executor slurm", '"submitit>=1.5.4"'),
    ],
)
def test_a_missing_extra_gives_its_install_command(
    module, arguments, said, trained, repro, monkeypatch
):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"Run: pip install {said}" in repro(*arguments.split(), status=2).err


def test_a_run_can_start_from_another(trained, repro):
    output = repro(*TRAINED, "--set", f"init={trained.id}", "--set", "epochs=1")
    assert "100% of its weights" in output.err
    assert "pretrained: bifpn 100%" in output.out


def test_predict_on_a_folder_gives_the_runs_own_score_and_draws(trained, repro, home):
    images = home / "datasets/smoke/scenes/val/images"
    repro("predict", trained.id, images, "--out", "out", "--min-score", 0.001)
    scores = json.loads(repro("score", "out/predictions.json", "--dataset", "smoke", "--json").out)
    assert scores["coco"]["ap50"] == pytest.approx(
        trained.result.scores["best"]["coco"].ap50, abs=0.05
    )
    drawn, plain = (read_image(folder / "scene000.png") for folder in (home / "out", images))
    assert drawn.shape == plain.shape
    assert (drawn != plain).any()
    for out, problem in {images: "the source of the dataset", "results": "not empty"}.items():
        assert problem in repro("predict", trained.id, images, "--out", out, status=2).err


def test_predict_on_a_video(trained, repro, home):
    frame = cv2.imread(str(home / "datasets/smoke/scenes/val/images/scene000.png"))
    writer = cv2.VideoWriter("flight.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, frame.shape[1::-1])
    for _ in range(11):
        writer.write(frame)
    writer.release()
    repro("predict", trained.id, "flight.avi", "--min-score", 0.05)
    out = home / "predictions" / trained.id
    assert {entry["frame"] for entry in json.loads((out / "predictions.json").read_text())} == set(
        range(11)
    )
    assert cv2.VideoCapture(str(out / "flight.avi.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 11
    assert (
        "not a readable video"
        in repro("predict", trained.id, write(home / "bad.mp4", ""), status=2).err
    )


def write_video(path, codec, frames):
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*codec), 10, (192, 144))
    for number in range(frames):
        writer.write(cv2.imread(f"datasets/smoke/scenes/val/images/scene{number:03}.png"))
    writer.release()
    return Path(path)


def test_a_video_is_turned_as_its_metadata_says(trained, repro):
    video = write_video("phone.mp4", "mp4v", 3)
    content = bytearray(video.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", 0, 65536, 0, -65536, 0)  # by 90 degrees
    video.write_bytes(content)
    repro("predict", trained.id, video, "--out", "out")
    assert cv2.VideoCapture("out/phone.mp4").read()[1].shape == (192, 144, 3)


def test_a_video_that_was_cut_short_is_reported(trained, repro):
    video = write_video("flight.avi", "MJPG", 20)
    assert "cut short" not in repro("predict", trained.id, video).err
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert re.search(r"ends after \d+ of the 20 frames", repro("predict", trained.id, video).err)


def test_slicing_finds_what_shrinking_a_large_frame_loses(trained, repro, home):
    pytest.importorskip("sahi")
    scenes, rows = home / "datasets/smoke/scenes/val", []
    tiles = [cv2.imread(str(scenes / f"images/scene{n:03}.png"))[::2, ::2] for n in range(16)]
    for n in range(16):
        labels = np.loadtxt(scenes / f"annotations/scene{n:03}.txt", delimiter=",", ndmin=2)
        labels[:, :4] = labels[:, :4] / 2 + [n % 4 * 96, n // 4 * 72, 0, 0]
        rows += [",".join(map(str, row)) for row in labels]
    write(home / "large/annotations/0.txt", "\n".join(rows))
    (home / "large/images").mkdir()
    cv2.imwrite(
        "large/images/0.png", np.vstack([np.hstack(tiles[n : n + 4]) for n in range(0, 16, 4)])
    )
    repro("data", "add", "large", "--from", "large")
    whole, sliced = (
        json.loads(repro("score", trained.id, "--dataset", "large", "--json", *option).out)["coco"][
            "ap50"
        ]
        for option in ((), ("--slice",))
    )
    assert sliced > whole + 10


def test_scenes_and_every_plot_are_drawn(trained, repro, home):
    rows = {f"r{ratio}": {"loss": {"box": "inner-iou", "ratio": ratio}} for ratio in (0.8, 1, 1.2)}
    write(home / "sweep.yaml", json.dumps({"rows": rows}))
    repro("run", "sweep.yaml", *QUICK, "--set", "epochs=1")
    repro("report", "sweep.yaml", "--out", "report", "--scenes")
    plots = [
        f"sweep-{name}.png"
        for name in ("gains", "cost", "classes", "sweep", "learning", "losses", "precision")
    ]
    assert {path.name for path in (home / "report").iterdir()} == {
        *plots,
        "scenes-sweep.jpg",
        "index.md",
    }


def test_audit_gives_counts_beside_claims_and_names_the_hardware_it_timed(repro, home):
    write(home / "one.yaml", "rows: {small: {settings: {imgsz: 64}, claimed: {gflops: 0.05}}}")
    (row,) = json.loads(repro("audit", "one.yaml", "--latency", "--json").out)
    assert (row["row"], row["params"]) == ("small", 3_012_798)
    assert (row["gflops"], row["gap"]) == pytest.approx((0.082, 0.032), abs=0.001)
    assert row["latency_ms"] > 0 < len(row["hardware"])
    assert "40.1 in liu2023/table3, 33.3 in liu2023/table4" in repro("audit", "per-class").out
