"""Real `repro` processes, and what they leave behind."""

import subprocess
import sys
import time

from repro.results.store import Store
from repro.training.checkpoint import read_tensors


def start(home, *arguments):
    home.mkdir(exist_ok=True)
    command = ["env", f"REPRO_HOME={home}", "OMP_NUM_THREADS=1", sys.executable, "-m", "repro"]
    return subprocess.Popen(
        [*command, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(process, status=0):
    _, errors = process.communicate(timeout=900)
    assert process.returncode == status, errors
    return errors


def wait_for(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def outcomes(home):
    """Each run's history and weights, bit for bit."""
    return {
        folder.id: (
            folder.history_file.read_text(),
            [
                {
                    name: x.numpy().tobytes()
                    for name, x in read_tensors(folder.weights_file(which))[0].items()
                }
                for which in ("best", "last")
            ],
        )
        for folder in Store(home)
    }
