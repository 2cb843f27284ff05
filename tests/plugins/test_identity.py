"""What makes a plug-in another plug-in, and what does not."""

import random

import pytest

from repro.errors import InputError
from repro.plugins import source as plugin_source
from repro.plugins.loading import load_plugins, loaded_piece
from tests.support import design, write

FILES = {
    "mine.py": '''"""My pieces."""
import torch
from torch import nn

import tools.maths
from helper import SCALE, Base as Parent

OFFSET = 1


def shifted(x):
    return x + OFFSET  # why


class Piece(Parent):
    """A docstring."""

    def forward(self, x):
        from late import bend

        return bend(shifted(x)) * SCALE + tools.maths.twice(x)


class Unrelated(nn.Module):
    act = nn.SiLU()
''',
    "helper.py": "from torch import nn\nSCALE = 2\nSPARE = 3\nclass Base(nn.Module): pass\n",
    "late.py": "def bend(x): return x.relu()\n",
    "tools/__init__.py": "",
    "tools/maths.py": "from .constants import *\ndef twice(x): return TWO * x\ndef half(x): ...\n",
    "tools/constants.py": "TWO = 2\nTHREE = 3\n",
    "other.py": "class Extra: pass\n",
}


def spec_of(folder, files, name="Piece", top="mine.py"):
    for file, source in files.items():
        write(folder / file, source)
    return design(f"attention={folder / top}:{name}")


def edited(file, old, new):
    """An empty `old` appends."""
    assert old in FILES[file]
    return FILES | {file: FILES[file].replace(old, new) if old else f"{FILES[file]}\n{new}\n"}


@pytest.mark.parametrize(
    "edit",
    [
        ("mine.py", "# why", "# why not"),
        ("mine.py", "A docstring.", "Another."),
        ("mine.py", "x + OFFSET", "(\n  x\n  + OFFSET\n)"),
        ("mine.py", "\n", "\r\n"),
        ("mine.py", '"""My', '\ufeff"""My'),
        (
            "mine.py",
            "import torch\nfrom torch import nn",
            "from torch import nn, Tensor\nimport os",
        ),
        ("mine.py", "SCALE, Base as Parent", "Base as Parent, SPARE, SCALE"),
        ("mine.py", "nn.SiLU()", "nn.ReLU(inplace=True)"),
        ("mine.py", "", "class New(nn.Module):\n  def forward(self, x): return eval('x')"),
        ("mine.py", "", "@torch.no_grad()\ndef new(x, act=nn.GELU()): return x"),
        ("mine.py", "", "from other import Extra\nclass New(Extra): pass"),
        ("mine.py", "", "from einops import rearrange\n__all__ = ['Piece']\nGAINS = {'a': 1}"),
        ("mine.py", "", "if __name__ == '__main__':\n  print(Unrelated())"),
        ("helper.py", "SPARE = 3", "SPARE = 4"),
        ("helper.py", "SCALE = 2\nSPARE = 3", "SPARE = 3\nSCALE = 2  # moved"),
        ("tools/maths.py", "def half(x): ...", "def half(x): return x / 2"),
        ("tools/constants.py", "THREE = 3", "THREE = 4"),
        ("other.py", "pass", "x = 1"),
    ],
    ids=str,
)
def test_comments_layout_and_unrelated_definitions_do_not_count(edit, tmp_path):
    assert spec_of(tmp_path / "a", FILES).id == spec_of(tmp_path / "b", edited(*edit)).id


@pytest.mark.parametrize(
    "edit",
    [
        ("mine.py", "OFFSET = 1", "OFFSET = 1.0"),
        ("mine.py", "x + OFFSET", "x - OFFSET"),
        ("mine.py", "import SCALE,", "import SPARE as SCALE,"),
        ("mine.py", "", "OFFSET = 5"),
        ("mine.py", "", "OFFSET += 1"),
        ("mine.py", "", "def shifted(x): return x"),
        ("mine.py", "", "Piece.forward = Unrelated.forward"),
        ("mine.py", "", "_ = setattr(Piece, 'gain', 2)"),
        ("mine.py", "", "def new(x=torch.set_flush_denormal(True)): pass"),
        ("mine.py", "", "class New:\n  Piece.gain = 2"),
        ("mine.py", "", "@tools.maths.half\nclass New: pass"),
        ("mine.py", "", "if torch.cuda.is_available():\n  OFFSET = 2"),
        ("mine.py", "", "from other import *"),
        ("mine.py", "", "UNUSED = (OFFSET := 2)"),
        ("helper.py", "SCALE = 2", "SCALE = 50"),
        ("helper.py", "pass", "gain = 2"),
        ("helper.py", "", "nn.Module.gain = 2"),
        ("late.py", "relu", "tanh"),
        ("tools/__init__.py", "", "import torch\ntorch.set_default_dtype(torch.float64)"),
        ("tools/maths.py", "TWO * x", "THREE * x"),
        ("tools/constants.py", "TWO = 2", "TWO = 3"),
    ],
    ids=str,
)
def test_code_that_can_affect_the_piece_counts(edit, tmp_path):
    assert spec_of(tmp_path / "a", FILES).id != spec_of(tmp_path / "b", edited(*edit)).id


@pytest.mark.parametrize(
    "source",
    [
        "def Piece(): return globals()['K']",
        "def Piece(): return eval('K')",
        "import sys\ndef Piece(): return getattr(sys.modules[__name__], 'K')",
        "import helper\ndef Piece(): return getattr(helper, 'K')",
        "def Piece():\n  import helper\n  return helper.K",
        "try:\n  from helper import K as J\nexcept ImportError:\n  J = 0\ndef Piece(): return J",
        "def set_up():\n  global J\n  J = K\nset_up()\ndef Piece(): return J",
        "class Base: pass\nclass Sub(Base): k = K\ndef Piece(): return Base.__subclasses__()[0].k",
        "T = []\nclass Base:\n  def __init_subclass__(cls): T.append(cls)\nclass Sub(Base): k = K\n"
        "def Piece(): return T[0].k",
        "T = {}\ndef register(f): T['f'] = f\n@register\ndef f(): return K\n"
        "def Piece(): return T['f']()",
        "T = {}\nALIAS = T\nALIAS['k'] = K\ndef Piece(): return T['k']",
    ],
)
def test_a_definition_that_is_reached_indirectly_counts(source, tmp_path):
    ids = set()
    for value in (1, 2):
        files = {"mine.py": f"K = {value}\n{source}", "helper.py": f"K = {value}"}
        spec = spec_of(tmp_path / str(value), files)
        load_plugins(spec.plugins)
        assert loaded_piece(spec.model.attention)() == value
        ids.add(spec.id)
    assert len(ids) == 2


def test_order_counts_where_a_name_is_bound_twice(tmp_path):
    first, second = (
        spec_of(tmp_path, {"mine.py": f"{lines}\ndef Piece(): return K"}).id
        for lines in ("K = 1\nK = 2", "K = 2\nK = 1")
    )
    assert first != second


@pytest.mark.parametrize("seed", range(12))
def test_in_a_random_program_the_id_changes_just_when_the_result_does(seed, tmp_path):
    """Each function adds its constant to some later functions, which may be in other files."""
    generator = random.Random(seed)
    homes = ["mine", *generator.choices(["mine", "near", "pack.far"], k=9)]
    imports, calls = dict.fromkeys(["mine", "near", "pack.far"], ""), [""] * 10
    homes.sort(key=list(imports).index)  # so that the imports make no cycle
    for caller, home in enumerate(homes):
        for callee in (later for later in range(caller + 1, 10) if generator.random() < 0.25):
            there, name = homes[callee], f"f{callee}"
            line, call = generator.choice(
                [
                    (f"from {there} import {name}", name),
                    (f"from {there} import {name} as g{callee}", f"g{callee}"),
                    (f"from {there} import *", name),
                    (f"import {there}", f"{there}.{name}"),
                    (f"import {there} as m{callee}", f"m{callee}.{name}"),
                ]
            )
            imports[home] += "" if there == home else f"{line}\n"
            calls[caller] += f" + {name if there == home else call}()"

    def result_and_id(changed):
        files = {f"{home.replace('.', '/')}.py": lines for home, lines in imports.items()}
        for index, home in enumerate(homes):
            body = f"{1 + (index == changed)}{calls[index]}"
            files[f"{home.replace('.', '/')}.py"] += f"def f{index}(): return {body}\n"
        spec = spec_of(tmp_path, files, "f0")
        load_plugins(spec.plugins)
        return loaded_piece(spec.model.attention)(), spec.id

    result, run_id = result_and_id(None)
    for changed in range(10):
        new_result, new_id = result_and_id(changed)
        assert (new_id == run_id) == (new_result == result)


def test_a_plug_in_keeps_its_id_when_it_is_renamed_and_stores_what_it_imports(tmp_path):
    spec = spec_of(tmp_path / "a", FILES)
    renamed = spec_of(
        tmp_path / "b", FILES | {"my idea.v2.py": FILES["mine.py"]}, top="my idea.v2.py"
    )
    assert renamed.id == spec.id
    (plugin,) = spec.plugins.values()
    assert set(plugin.imports) == set(FILES) - {"mine.py", "other.py"}
    load_plugins(renamed.plugins)
    assert loaded_piece(renamed.model.attention).__name__ == "Piece"


def test_an_id_is_the_same_in_every_version_of_python(tmp_path):
    assert spec_of(tmp_path, FILES).id == "ea484b1fd895"


def test_files_that_import_each_other_are_followed_to_an_end(tmp_path):
    files = {
        "mine.py": "from pack import x\nPiece = x",
        "pack/__init__.py": "from pack.x import x\nfrom mine import *",
        "pack/x.py": "from pack import *\nx = 1",
    }
    assert spec_of(tmp_path, files).id != spec_of(tmp_path, files | {"pack/x.py": "x = 2"}).id


def test_too_much_source_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(plugin_source, "MAX_SOURCE_BYTES", len(FILES["mine.py"]) + 10)
    with pytest.raises(InputError, match="over the limit"):
        spec_of(tmp_path, FILES)
