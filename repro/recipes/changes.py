"""Changes to a design: merging them, reading `--set`, and finding the files that they name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from repro.errors import InputError, unknown
from repro.recipes.choices import is_plugin, reads, takes_backbone
from repro.recipes.design import SECTIONS, Changes, Design
from repro.schema import explain


def merge_changes(*layers: Changes) -> Design:
    """Apply changes to the defaults. Later ones win."""
    merged: Changes = {}
    for layer in layers:
        for section, values in layer.items():
            merged.setdefault(section, {}).update(values)
    return Design.model_validate(merged)


def map_paths(changes: Changes, convert: Callable[[str], str]) -> Changes:
    """The changes with a function applied to each plug-in's file, and to `init`."""

    def converted(key: str, value: Any) -> Any:
        if is_plugin(value):
            file, _, name = value.rpartition(":")
            return f"{convert(file)}:{name}"
        return convert(value) if key == "init" and value else value

    return {
        section: {key: converted(key, value) for key, value in values.items()}
        for section, values in changes.items()
    }


def with_absolute_paths(changes: Changes, folder: Path) -> Changes:
    """The changes with the files that they name found from a folder."""

    def absolute(path: str) -> str:
        file = folder / Path(path).expanduser()
        # `init` can also be a name, such as imagenet.
        return str(file.resolve()) if path.endswith(".py") or file.is_file() else path

    return map_paths(changes, absolute)


def unread_keys(detector: str, changes: Changes) -> list[str]:
    """Those of the changes that a detector family would ignore, as `key=value`."""
    return [
        f"{key}={Path(value).name if is_plugin(value) else value}"
        for key, value in assignments(changes).items()
        if not reads(detector, key)
        or (key == "model.backbone" and not takes_backbone(detector, value))
    ]


def assignments(changes: Changes) -> dict[str, Any]:
    """Changes under the keys that `--set` takes."""
    return {
        key if section == "settings" else f"{section}.{key}": value
        for section, values in changes.items()
        for key, value in values.items()
    }


def change(name: str, value: Any) -> Changes:
    """One change, validated. Its name is `epochs`, `model.node`, or just `node`."""
    spellings = {
        spelling: (section, key)
        for section, kind in SECTIONS.items()
        for key in kind.model_fields
        for spelling in (key, f"{section}.{key}")
    } | {"loss": ("loss", "box")}
    if name not in spellings:
        raise InputError(unknown("key", name, (key for key in spellings if "." not in key)))
    section, key = spellings[name]
    try:
        return merge_changes({section: {key: value}}).stated()
    except ValidationError as error:
        raise InputError(f"{name}: {explain(error.errors()[0])}") from None


def parse_assignments(texts: list[str]) -> Changes:
    """Read `--set` options. An empty value unsets a key such as `init`."""
    layers = []
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set {text}: write KEY=VALUE, as in --set epochs=30.")
        layers.append(change(name, value or None))
    return with_absolute_paths(merge_changes(*layers).stated(), Path())
