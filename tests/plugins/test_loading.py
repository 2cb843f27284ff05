import shutil
import sys

import pytest
import torch

from repro.errors import InputError
from repro.plugins.loading import load_plugins, loaded_piece
from repro.training.python_state import PythonStateError, python_state_unchanged
from tests.support import design, write


def load(folder, files):
    for file, source in files.items():
        write(folder / file, source)
    spec = design(f"attention={folder / 'mine.py'}:Piece")
    shutil.rmtree(folder)  # only the stored source is left
    load_plugins(spec.plugins)
    return loaded_piece(spec.model.attention)


@pytest.mark.parametrize(
    "statement",
    [
        "from mods import K",
        "from .mods import K",
        "from . import mods\nK = mods.K",
        "import plain.inner\nK = plain.inner.K",
        "from pack import K",
        "import sys, os\nsys.path = [os.path.dirname(__file__), *sys.path]\nfrom mods import *",
    ],
)
def test_two_runs_in_one_process_each_have_their_own_helper(statement, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path)
    shared = {
        "mine.py": f"{statement}\ndef Piece(): return K",
        "plain/inner.py": "from ..mods import K",
        "pack/__init__.py": "from .inner import K",
        "pack/inner.py": "from mods import K",
    }
    pieces = [load(tmp_path / "idea", shared | {"mods.py": f"K = {value}"}) for value in (1, 2)]
    assert [piece() for piece in pieces] == [1, 2]
    assert "mods" not in sys.modules


def test_two_plug_ins_of_one_folder_share_their_modules(home):
    write(home / "blocks.py", "SEEN = []\ndef block(): SEEN.append(1)")
    write(home / "losses.py", "from blocks import SEEN\ndef loss(): return SEEN")
    spec = design("attention=blocks.py:block", "loss=losses.py:loss")
    load_plugins(spec.plugins)
    loaded_piece(spec.model.attention)()
    assert loaded_piece(spec.loss.box)() == [1]


def test_a_fork_of_a_library_beside_a_plug_in_is_not_imported(tmp_path):
    files = {
        "mine.py": "import random\nfrom repro.plugins import Conv\n"
        "from ultralytics.nn.modules import Conv as Theirs\ndef Piece(): return Conv is Theirs",
        **dict.fromkeys(["ultralytics/__init__.py", "repro/__init__.py", "random.py"], "1 / 0"),
    }
    assert load(tmp_path / "idea", files)()


@pytest.mark.parametrize(
    ("helper", "said"),
    [
        ("\nK = oops", r"mods.py, line 2: NameError"),
        ("\n\nK = (", r"mods.py, line 3: SyntaxError"),
        ("J = 1", r"mine.py, line 1: ImportError: cannot import name 'K' from 'mods'"),
    ],
)
def test_a_fault_in_an_imported_file_is_named_at_its_line(helper, said, tmp_path):
    with pytest.raises(InputError, match=said):
        load(tmp_path / "idea", {"mine.py": "from mods import K\nPiece = K", "mods.py": helper})


def test_a_file_is_read_in_the_encoding_that_it_declares(home):
    source = "def Piece(): return '注意力'"
    ids = set()
    for content in (source.encode(), f"# coding: gbk\n{source}".encode("gbk")):
        (home / "mine.py").write_bytes(content)
        ids.add((spec := design("attention=mine.py:Piece")).id)
        load_plugins(spec.plugins)
        assert loaded_piece(spec.model.attention)() == "注意力"
    assert len(ids) == 1
    (home / "mine.py").write_bytes(source.encode("gbk"))
    with pytest.raises(InputError, match="not UTF-8"):
        design("attention=mine.py:Piece")


def test_code_from_elsewhere_is_said_not_to_be_tracked(tmp_path, monkeypatch, capsys):
    write(tmp_path / "elsewhere" / "far_away.py", "K = 1")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    load(tmp_path / "idea", {"mine.py": "import far_away, yaml\ndef Piece(): pass"})
    said = capsys.readouterr().err
    assert "far_away.py, which is not stored" in said
    assert "yaml" not in said


def test_state_in_an_imported_file_keeps_a_piece_out_of_a_cuda_graph(tmp_path):
    source = (
        "import mods, torch\nclass Piece(torch.nn.Module):\n def forward(self): mods.STEPS += 1"
    )
    piece = load(tmp_path / "idea", {"mine.py": source, "mods.py": "STEPS = 0"})()
    assert isinstance(piece, torch.nn.Module)
    with pytest.raises(PythonStateError, match="STEPS"), python_state_unchanged(piece):
        piece()
