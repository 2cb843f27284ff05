"""A plug-in's source: its file, and the files that it imports from beside it. Nothing is run."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

from pydantic import Field

from repro.errors import InputError
from repro.schema import Strict

MAX_SOURCE_BYTES = 5_000_000

# Always the installed ones, even if the plug-in lies in a clone of repro or a fork of ultralytics.
LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "repro", "timm", "torch", "torchvision", "ultralytics")
}

Dotted = tuple[str, ...]  # `a.b.c`, split at its dots


class PluginFile(Strict):
    """The user's code, kept with the run so that the run can always be rebuilt."""

    path: str
    source: str
    imports: dict[str, str] = Field(default_factory=dict)  # sources, by path from its folder

    @property
    def paths(self) -> list[str]:
        """Where its files were when they were read."""
        return [self.path, *(str(Path(self.path).parent / file) for file in self.imports)]


def read_plugin(path: Path) -> PluginFile:
    """The file, with every file in or under its folder that an `import` statement leads to."""
    sources: dict[str, str] = {}
    unread, imported, size = [path.name], set(), 0
    while unread:
        if (file := unread.pop()) in sources:
            continue
        if (size := size + (path.parent / file).stat().st_size) > MAX_SOURCE_BYTES:
            raise InputError(
                f"{path} and the files that it imports are over the limit of "
                f"{MAX_SOURCE_BYTES:,} bytes. Install large packages, and do not keep them there."
            )
        sources[file] = _read_source(path.parent / file)
        for target in _local_targets(sources[file], PurePosixPath(file).parent.parts):
            files = list(_files_run_by(target, path.parent))
            imported.update(files)
            unread += files
    imports = {file: sources[file] for file in sorted(imported)}
    return PluginFile(path=str(path), source=sources[path.name], imports=imports)


def module_name(file: str) -> Dotted:
    """`ops/dcn.py` is `ops.dcn`, and `ops/__init__.py` is `ops`."""
    return PurePosixPath(file.removesuffix(".py").removesuffix("/__init__")).parts


def import_targets(node: ast.Import | ast.ImportFrom, package: Dotted) -> list[Dotted]:
    """What a statement in this package imports, by full name. For `*`, that is the module."""
    if isinstance(node, ast.Import):
        return [tuple(alias.name.split(".")) for alias in node.names]
    start = package[: max(len(package) + 1 - node.level, 0)] if node.level else ()
    module = (*start, *node.module.split(".")) if node.module else start
    return [module if alias.name == "*" else (*module, alias.name) for alias in node.names]


def nested_imports(tree: ast.AST, package: Dotted) -> Iterator[tuple[Dotted, bool]]:
    """All that is imported anywhere inside some code, and whether by a relative import."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            is_relative = isinstance(node, ast.ImportFrom) and node.level > 0
            for target in import_targets(node, package):
                yield target, is_relative


def _read_source(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


@cache
def _local_targets(source: str, package: Dotted) -> list[Dotted]:
    """The imports, at any depth, that may be of the user's files."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # loading it will name the line
        return []
    imports = nested_imports(tree, package)
    return [target for target, is_relative in imports if is_relative or target[0] not in LIBRARIES]


def _files_run_by(target: Dotted, folder: Path) -> Iterator[str]:
    """As Python has it: each package on the way runs, and a package hides a module of its name."""
    for depth in range(1, len(target) + 1):
        stem = "/".join(target[:depth])
        if _is_file_as_spelt(folder, f"{stem}/__init__.py"):
            yield f"{stem}/__init__.py"
        elif _is_file_as_spelt(folder, f"{stem}.py"):
            yield f"{stem}.py"
            return


def _is_file_as_spelt(folder: Path, name: str) -> bool:
    """An import heeds case, even on a disk that does not."""
    path = folder / name
    steps = [path, *path.parents][: name.count("/") + 1]
    return path.is_file() and all(
        step.name in {x.name for x in step.parent.iterdir()} for step in steps
    )
