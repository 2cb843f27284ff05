"""No output lands inside a source."""

import pytest

from repro.data import custom
from repro.data.library import open_dataset
from tests.data.sources import write_yolo
from tests.support import write_visdrone

COMMANDS = [
    ("data", "export", "mine", "--format", "yolo"),
    ("data", "stats", "mine"),
    ("report", "table6"),
]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("out", ["source/new", "source/images/val/new", "link/new"])
def test_a_place_inside_a_source_is_refused(command, out, home, repro):
    source = write_yolo(home / "source", train=[0], val=[1])
    (home / "link").symlink_to(source / "images")
    custom.add(home, "mine", source)
    assert "the source of the dataset mine" in repro(*command, "--out", out, status=2).err
    assert not (home / out).exists()
    repro(*command, "--out", "source-new")


def test_a_project_folder_that_is_also_the_source_takes_output_and_does_not_read_it(home, repro):
    before = custom.add(home, "mine", write_visdrone(home)).for_training()
    for number, command in enumerate(COMMANDS):
        repro(*command, "--out", f"out{number}")
        repro(*command, "--out", "VisDrone2019-DET-val/images/out", status=2)
    assert open_dataset(home, "mine").for_training() == before
    assert custom.add(home, "mine", home).for_training() == before
