"""A plug-in's arguments. `box: {use: FILE.py:NAME, constant: 12.8}` is kept as two keys of its
section, `box` and `box.constant`, so an argument is set, merged and swept like any other key.
"""

import ast
import math
from contextlib import suppress
from typing import Any

from repro.recipes.choices import is_plugin

USE = "use"
MAX_ITEMS = 100  # in a list
MAX_CHARACTERS = 1000
_WORDS = {"true": True, "false": False, "null": None}


def split_key(key: str) -> tuple[str, str]:
    """`box.constant` is the argument `constant` of `box`. Any other key has an empty argument."""
    piece_key, _, argument = key.partition(".")
    return piece_key, argument


def unpacked(key: str, mapping: dict[Any, Any]) -> dict[str, Any]:
    """The keys that the `use:` form stands for."""
    if not isinstance(piece := mapping.get(USE), str):
        raise ValueError(f"{key}: name the piece, as in {{{USE}: FILE.py:NAME, argument: 1}}.")
    arguments = {f"{key}.{name}": value for name, value in mapping.items() if name != USE}
    if arguments and not is_plugin(piece):
        raise ValueError(no_arguments(key, piece))
    return {key: piece} | arguments


def no_arguments(key: str, piece: str | None) -> str:
    hint = " A built-in loss's constants are keys of `loss`, such as `ratio`."
    return (
        f"{key} is {piece or 'not stated'}, and only a plug-in, FILE.py:NAME, takes arguments."
        + (hint if key == "box" else "")
    )


def typed(key: str, value: Any, depth: int = 0) -> Any:
    """A number, true, false, null, text, or a list of them. It may come as text to be read."""
    if isinstance(value, str):
        if len(value) > MAX_CHARACTERS:
            raise ValueError(f"{key} is over the limit of {MAX_CHARACTERS:,} characters.")
        if is_plugin(value):
            raise ValueError(f"{key} cannot be another plug-in. Import that in your file.")
        value = _literal(value)
    if isinstance(value, list | tuple) and depth < 2 and len(value) <= MAX_ITEMS:
        return [typed(key, item, depth + 1) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return float(value)  # which may have been NumPy's
    if value is None or isinstance(value, str | int):
        return value
    raise ValueError(
        f"{key} should be a finite number, true, false, null or text; or a list, or a list of "
        f"lists, of up to {MAX_ITEMS} of those."
    )


def _literal(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if not isinstance(value := ast.literal_eval(text), str):
            return value
    return text
