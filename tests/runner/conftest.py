import shutil

import pytest

from repro.api import load
from repro.data.library import open_dataset
from repro.results.store import Store
from repro.runner import train_run
from repro.training.trainer import Trainer
from tests.support import write

RECIPE = """\
dataset: smoke
settings: {epochs: 2, imgsz: 64, batch: 16, nominal_batch: 16, warmup_epochs: 0, lr0: 0.001}
rows:
  a: {}
  b: {loss: eiou}
"""


@pytest.fixture(scope="session")
def two_trainings(tmp_path_factory):
    """Two workspaces whose runs of row `a` have one id and other weights, as on two GPUs."""
    ours, theirs = (tmp_path_factory.mktemp(name) for name in ("ours", "theirs"))
    load(write(ours / "r.yaml", RECIPE), ours).run(seeds=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            train_run,
            "Trainer",
            lambda spec, *more, **options: Trainer(spec.replace(seed=7), *more, **options),
        )
        load(write(theirs / "r.yaml", RECIPE), theirs).run(rows=["a"], seeds=1)
    return ours, theirs


@pytest.fixture
def run_a(two_trainings, home):
    """A finished run in this workspace, beside one of row `b`."""
    shutil.copytree(two_trainings[0], home, dirs_exist_ok=True)
    open_dataset(home, "smoke")  # which says once that its source has moved
    return Store(home).find("a")
