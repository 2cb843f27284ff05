import shutil

import pytest

from repro.api import load
from repro.data import custom
from repro.data.scenes import write_scenes
from repro.results.store import Store
from repro.workspace import BUNDLED
from tests.support import write

RECIPE = """\
dataset: scenes
settings: {imgsz: 96, epochs: 12, batch: 8, nominal_batch: 8, close_mosaic: 2}
rows:
  base: {}
"""


@pytest.fixture(scope="session")
def trained_workspace(tmp_path_factory):
    """One run that has learned something, on generated scenes that have a test split."""
    home, source = tmp_path_factory.mktemp("trained"), tmp_path_factory.mktemp("scenes")
    write_scenes(source)
    for part in ("images", "annotations"):
        (source / "test" / part).mkdir(parents=True)
        for file in sorted((source / "val" / part).iterdir())[:10]:
            file.rename(source / "test" / part / file.name)
    custom.add(home, "scenes", source, layout="visdrone")
    load(write(home / "idea.yaml", RECIPE), home).run(seeds=1)
    return home


@pytest.fixture
def trained(trained_workspace, home):
    """That run, in this workspace. Its recipe is idea.yaml, and its row is `base`."""
    shutil.copytree(trained_workspace, home, dirs_exist_ok=True)
    return Store(home).find("base")


@pytest.fixture
def study(home):
    """The committed study's records, and nothing else of its workspace."""
    shutil.copytree(
        BUNDLED / "results",
        home / "results",
        ignore=shutil.ignore_patterns("*.safetensors", "*.npz"),
    )
