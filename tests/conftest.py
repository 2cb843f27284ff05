import gc
import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from repro.data.cache import scaled_images
from repro.data.custom import add
from repro.data.fetch import fetch
from repro.data.library import open_dataset
from tests.crowded_scenes import write_crowded_scenes
from tests.file_server import serving

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores between them
    os.environ["OMP_NUM_THREADS"] = "1"

os.environ.pop("COLUMNS", None)  # output is as for a pipe, whichever terminal the tests are in

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("REPRO_TEST_DATA"):
        pytest.skip("needs real data, and REPRO_TEST_DATA is not set")
    return Path(os.environ["REPRO_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def visdrone(real_data, tmp_path_factory):
    return fetch(tmp_path_factory.mktemp("visdrone"), "visdrone", [real_data / "visdrone"])


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    return open_dataset(tmp_path_factory.mktemp("smoke"), "smoke")


@pytest.fixture(scope="session")
def crowded(visdrone):
    """VisDrone's training images, at a size of the test's choosing."""
    return lambda imgsz: scaled_images(visdrone.split("train"), imgsz, visdrone.cache_folder)


@pytest.fixture(scope="session")
def generated_crowds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowds")
    return add(folder, "crowds", write_crowded_scenes(folder / "source"), layout="visdrone")


@pytest.fixture(scope="session", params=["generated", "real"])
def crowded_dataset(request):
    """Runs a test twice: on generated scenes, which need no data, and on VisDrone."""
    fixture = {"generated": "generated_crowds", "real": "visdrone"}[request.param]
    return request.getfixturevalue(fixture)


@pytest.fixture(scope="session")
def crowded_images(crowded_dataset):
    """The training images of `crowded_dataset`, at a size of the test's choosing."""
    split = crowded_dataset.split("train")
    return lambda imgsz: scaled_images(split, imgsz, crowded_dataset.cache_folder)


@pytest.fixture
def card():
    """A simulated GPU of 12 GB, on which the CUDA branches run."""
    from tests.cuda.driver import CAN_SIMULATE, simulated_cuda

    if not CAN_SIMULATE:
        pytest.skip("the simulated GPU needs Linux, a CUDA build of torch, and no real GPU")
    # A run on a GPU often collects garbage, which need not go through all that earlier tests left.
    gc.freeze()
    with simulated_cuda() as simulated:
        yield simulated
    gc.unfreeze()


@pytest.fixture
def gpu_trainer(card, smoke, monkeypatch):
    """Makes small runs there. Eager steps pad as a graph does, so that both round sums alike."""
    from tests.cuda.runs import YoloDetector, padded_targets, small_trainer

    monkeypatch.setattr(YoloDetector, "targets", padded_targets)
    return partial(small_trainer, smoke)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty workspace, which is also the current folder."""
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("REPRO_HOME", str(folder))
    return folder


@pytest.fixture
def repro(home, capsys):
    """Run a command in this process, and check its exit status."""
    from repro.cli.app import main

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert ending.value.code == status, output.err
        return output

    return run


@pytest.fixture
def server():
    """A real HTTP server on loopback."""
    with serving() as host:
        yield host
