"""Other disks, other installs, and what Windows forbids, as far as Linux can stand in for it."""

import ntpath
import os
import subprocess
import sys
import tomllib
from pathlib import Path, PureWindowsPath

import psutil
import pytest

from repro import files
from repro.bench import timing
from repro.data import custom
from repro.data.cache import scaled_images
from repro.models import stock
from repro.results.run_folder import RunFolder
from repro.workspace import BUNDLED
from tests.data.sources import write_yolo
from tests.support import write


def test_workspaces_that_share_a_cache_leave_each_others_images_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    for number, name in enumerate("ab"):
        source = write_yolo(tmp_path / name / "source", train=[number], val=[9])
        dataset = custom.add(tmp_path / name, "mine", source)
        scaled_images(dataset.split("train"), 64, dataset.cache_folder)
    assert [file.parents[1].name for file in tmp_path.rglob("*.rgb")] == ["cache", "cache"]


@pytest.mark.parametrize("version", ["8.3.9", stock.VERSION])
def test_another_ultralytics_on_the_path_is_refused_and_not_run(version, home):
    write(home / "fork/ultralytics/__init__.py", f'__version__ = "{version}"\nprint("it ran")')
    done = subprocess.run(
        [sys.executable, "-m", "repro", "audit", "table6"],
        env=os.environ | {"PYTHONPATH": f"{home / 'fork'}{os.pathsep}{BUNDLED}"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert str(home / "fork/ultralytics") in done.stderr


def test_the_ultralytics_that_is_required_is_the_one_that_is_installed():
    project = tomllib.loads((BUNDLED / "pyproject.toml").read_text())["project"]
    assert f"ultralytics-opencv-headless=={stock.VERSION}" in project["dependencies"]


def test_a_path_on_another_drive_stays_absolute(monkeypatch):
    monkeypatch.setattr(files.os, "path", ntpath)
    monkeypatch.setattr(files, "PurePath", PureWindowsPath)
    root = PureWindowsPath(r"C:\data\mine")
    paths = [files.relative_path(path, root) for path in (r"C:\data\a\b", r"D:\images")]
    monkeypatch.undo()
    assert paths == ["../a/b", "D:/images"]


def test_a_write_waits_for_a_reader_on_windows(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(), PermissionError()]

    def refusing(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(sys, "platform", "win32")
    files.write_text(write(tmp_path / "progress.csv", "old"), "new")
    assert (tmp_path / "progress.csv").read_text() == "new"


def test_an_empty_folder_is_filled_without_being_replaced(tmp_path, monkeypatch):
    replace = Path.replace

    def as_on_windows(source, target):
        assert not target.is_dir()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with files.atomic_folder(tmp_path) as draft:
        write(draft / "a.txt", "a")
    assert (tmp_path / "a.txt").exists()


def test_removing_a_run_deletes_no_file_that_it_has_open(tmp_path, monkeypatch):
    unlink = os.unlink

    def as_on_windows(path, **options):
        assert Path(path).name not in {Path(one.path).name for one in psutil.Process().open_files()}
        unlink(path, **options)

    for name in ("run.json", "result.json", "logs/a.txt"):
        write(tmp_path / "run" / name, "12345")
    monkeypatch.setattr(os, "unlink", as_on_windows)
    assert RunFolder(tmp_path / "run").remove(weights_only=False) == 15
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("platform", ["win32", sys.platform])
def test_a_benchmarks_peak_memory_is_measured(platform, monkeypatch):
    code = "import time; held = b'x' * 300_000_000; time.sleep(0.5); raise SystemExit(3)"
    child = subprocess.Popen([sys.executable, "-c", code])
    monkeypatch.setattr(sys, "platform", platform)
    assert timing._wait_for_peak_bytes(child) > 300_000_000
    assert child.returncode == 3
