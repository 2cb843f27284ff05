"""Recipes and changes that are given as Python values."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from repro.errors import InputError
from repro.files import digest, plain_name, write_text
from repro.recipes import catalog


def plain(value: Any) -> Any:
    """As JSON would hold it: paths as text, and numpy's numbers and arrays as Python's."""

    def convert(other: Any) -> Any:
        if isinstance(other, range):
            return list(other)
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    try:
        return json.loads(json.dumps(value, default=convert))
    except (TypeError, ValueError) as error:
        raise InputError(f"give only text, numbers, paths, lists and dicts: {error}") from None


def save(stated: Mapping[str, Any], folder: Path, name: str) -> Path:
    """A recipe as a file, so that the commands can report its runs too."""
    keys = plain(dict(stated))
    keys["root"] = str(Path(str(keys.get("root", "."))).expanduser().resolve())
    text = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)
    path = folder / digest(text) / f"{plain_name(name, 'recipe')}.yaml"
    if not path.exists():
        write_text(path, text)
        try:
            catalog.load(path)
        except InputError as error:
            path.unlink()
            problem = re.sub(rf"{re.escape(str(path))}(, line \d+)?", name, str(error))
            raise InputError(problem) from None
    return path
