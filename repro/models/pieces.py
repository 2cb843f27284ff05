"""Named pieces of networks and losses: the built-in ones, and those in users' own files."""

import linecache
import sys
import traceback
from types import ModuleType
from typing import TypeVar

from repro.errors import InputError, unknown
from repro.recipes.run_spec import PluginFile

Piece = TypeVar("Piece")

_modules: dict[str, ModuleType] = {}  # by `DIGEST.py`


class Pieces(dict[str, Piece]):
    """Built-in pieces by name. The name of a loaded plug-in gives that in the same way."""

    def __missing__(self, reference: str) -> Piece:
        file, _, name = reference.rpartition(":")
        module = _modules[file]
        own = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        if name not in own:
            raise InputError(f"{module.__file__}: {unknown('name', name, own)}")
        return getattr(module, name)


def load_plugins(plugins: dict[str, PluginFile]) -> None:
    """Run users' files, from the source that the run recorded."""
    for file, plugin in plugins.items():
        if file not in _modules:
            module = ModuleType(f"repro_plugin_{file.removesuffix('.py')}")
            module.__file__, sys.modules[module.__name__] = plugin.path, module
            lines = plugin.source.splitlines(keepends=True)
            linecache.cache[plugin.path] = (len(plugin.source), None, lines, plugin.path)
            try:
                exec(compile(plugin.source, plugin.path, "exec"), vars(module))
            except Exception as error:
                raise blame(plugin.path, error) from None
            _modules[file] = module


def blame(path: str, error: Exception, line: int | None = None) -> InputError:
    """An error in the user's terms: at the last line of their file that ran."""
    frames = [one for one in traceback.extract_tb(error.__traceback__) if one.filename == path]
    line = frames[-1].lineno if frames else getattr(error, "lineno", line)
    place = f"{path}, line {line}" if line else path
    return InputError(f"{place}: {type(error).__name__}: {error}")
