"""Inductor's code for the step builds for a T4 and for an H100."""

import json
import os
import subprocess
import sys

import pytest

from repro.workspace import BUNDLED
from tests.cuda.driver import CAN_SIMULATE

pytestmark = pytest.mark.skipif(not CAN_SIMULATE, reason="needs Linux and a CUDA build of torch")


def built(*arguments):
    command = [sys.executable, "-m", "tests.cuda.inductor", *map(str, arguments)]
    finished = subprocess.run(command, cwd=BUNDLED, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def test_augmentation_is_a_few_kernels_that_move_under_a_gigabyte():
    assert 0 < built("resident", 75)["kernels"] <= 4
    assert 0.1 < built("streamed", 90)["gb_moved"] < 1


@pytest.mark.skipif(not os.environ.get("REPRO_TEST_SLOW"), reason="needs REPRO_TEST_SLOW=1")
@pytest.mark.parametrize("capability", [75, 90])
def test_the_forward_and_backward_pass_build(capability):
    assert built("loss", capability)["modules"] == 2
