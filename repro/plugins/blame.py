"""Placing an error at the user's own file and line."""

import inspect
import re
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from repro.errors import InputError
from repro.plugins.source import PluginFile

PACKAGE_PREFIX = "repro_plugin_"  # of the packages that users' files are loaded as


def where_defined(plugin: PluginFile, piece: Any) -> str:
    """The user's file and line. A piece that comes from a library has only the file."""
    with suppress(OSError, TypeError):
        if (path := inspect.getfile(piece)) in plugin.paths:
            return f"{path}, line {inspect.getsourcelines(piece)[1]}"
    return plugin.path


def blame(plugin: PluginFile, error: Exception, otherwise: str | None = None) -> InputError:
    """An error in the user's terms: at the last line of their files that ran, if any did."""
    return InputError(users_error([plugin], error, otherwise or plugin.path))


def users_error(plugins: Iterable[PluginFile], error: Exception, otherwise: str = "") -> str:
    """The text of `blame`. It has no place in it if none of their code ran and none is given."""
    paths = {path for plugin in plugins for path in plugin.paths}
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno))
    locations = [f"{path}, line {line}" for path, line in frames if path in paths]
    location = locations[-1] if locations else otherwise
    message = re.sub(rf"{PACKAGE_PREFIX}\w+\.", "", str(error))
    return ": ".join(filter(None, [location, type(error).__name__, message]))
