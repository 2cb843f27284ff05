import ast
import os
import subprocess
import sys
from pathlib import Path

import repro

PACKAGE = Path(repro.__file__).parent

# A part may import only from the lines below its own, and from the single modules at the top level.
LAYERS = [
    {"cli", "api", "plugins.__init__", "__main__"},
    {"bench"},
    {"report"},
    {"runner"},
    {"training", "plugins.check"},
    {"detectors"},
    {"augment"},
    {"inference"},
    {"devices"},
    {"models", "results"},
    {"recipes"},
    {"scoring"},
    {"data", "plugins"},
]


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in node.names:
                    yield path.relative_to(PACKAGE).with_suffix(""), (start + name.name).split(".")


def part_of(dotted):
    """The package, unless the module has a layer of its own."""
    module = ".".join(dotted[:2])
    return module if any(module in layer for layer in LAYERS) else dotted[0]


def depth(part):
    return next((n for n, layer in enumerate(LAYERS) if part in layer), len(LAYERS))


def test_imports_run_one_way():
    crossings = {
        (part_of(path.parts), part_of(name[1:]))
        for path, name in imports()
        if name[0] == "repro" and name[1:]
    }
    wrong = {
        (importer, imported)
        for importer, imported in crossings - {("__main__", "cli")}
        if importer != imported
        and depth(imported) <= depth(importer)
        and depth(imported) < len(LAYERS)
    }
    assert ("detectors", "models") in crossings
    assert wrong == set()


def test_one_module_imports_ultralytics():
    assert {path.as_posix() for path, name in imports() if name[0] == "ultralytics"} == {
        "models/stock"
    }


def test_nothing_that_predicts_or_scores_can_read_a_clock():
    timed = {path.as_posix() for path, name in imports() if name[0] in ("time", "datetime")}
    below = ("training/", "detectors/", "augment/", "inference/", "devices/", "models/", "scoring/")
    assert {path for path in timed if path.startswith(below)} == {
        "devices/timing",  # for benchmarks, and to judge whether compiling will pay
        "training/trainer",  # for the record
    }


def test_importing_ultralytics_leaves_no_trace_and_opens_no_connection(tmp_path):
    script = """
import os, sys, cv2, torch
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(3)
sys.addaudithook(refuse)
before = dict(os.environ), torch.get_num_threads(), torch.save
import repro.models.stock
assert (dict(os.environ), torch.get_num_threads(), torch.save) == before
"""
    hidden = ("OMP_NUM_THREADS", "XDG_CONFIG_HOME")
    environment = {key: value for key, value in os.environ.items() if key not in hidden}
    environment |= {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())
