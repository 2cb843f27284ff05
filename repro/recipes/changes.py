"""Changes to a design: merging them, reading `--set`, and finding the files that they name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from repro.errors import InputError, unknown
from repro.recipes.arguments import split_key
from repro.recipes.choices import is_plugin, reads, takes_backbone
from repro.recipes.design import PIECES, SECTIONS, Changes, Design
from repro.recipes.model_files import locate
from repro.recipes.ultralytics_names import in_place_of
from repro.schema import explain

_FILE_KEYS = ("config", "modules", "init")


def merge_changes(*layers: Changes) -> Design:
    """Apply changes to the defaults. Later ones win, and a piece's arguments go when it does."""
    merged: Changes = {}
    for layer in layers:
        for section, values in layer.items():
            current = merged.setdefault(section, {})
            replaced = {key for key in values if current.get(key, values[key]) != values[key]}
            for key in list(current):
                piece_key, argument = split_key(key)
                if argument and piece_key in replaced:
                    del current[key]
            current.update(values)
    return Design.model_validate(merged)


def without_overruled(changes: Changes, by: Changes) -> Changes:
    """Less the keys that a later layer sets otherwise, and the arguments that went with them."""

    def stands(section: str, key: str) -> bool:
        piece_key, ours, later = split_key(key)[0], changes[section], by.get(section, {})
        return piece_key not in ours or later.get(piece_key, ours[piece_key]) == ours[piece_key]

    return {
        section: {key: value for key, value in values.items() if stands(section, key)}
        for section, values in changes.items()
    }


def map_paths(changes: Changes, convert: Callable[[str, str], str]) -> Changes:
    """The changes with a function of key and path applied to each file that they name."""

    def converted(key: str, value: Any) -> Any:
        if is_plugin(value):
            file, _, name = value.rpartition(":")
            return f"{convert(key, file)}:{name}"
        return convert(key, value) if key in _FILE_KEYS and value else value

    return {
        section: {key: converted(key, value) for key, value in values.items()}
        for section, values in changes.items()
    }


def with_absolute_paths(changes: Changes, folder: Path) -> Changes:
    """The changes with the files that they name found from a folder."""

    def absolute(key: str, path: str) -> str:
        if key == "config":
            return locate(path, folder)
        file = folder / Path(path).expanduser()
        # `init` can also be a name, such as imagenet.
        return str(file.resolve()) if key != "init" or file.is_file() else path

    return map_paths(changes, absolute)


def unread_keys(family: str, changes: Changes) -> list[str]:
    """Those of the changes that a detector family would ignore, as `key=value`."""
    return [
        f"{key}={Path(value).name if _names_code(key, value) else value}"
        for key, value in assignments(changes).items()
        if not (reads(family, key) or value is None)
        or (key == "model.backbone" and not takes_backbone(family, value))
    ]


def _names_code(key: str, value: Any) -> bool:
    return is_plugin(value) or key in ("model.config", "model.modules")


def assignments(changes: Changes) -> dict[str, Any]:
    """Changes under the keys that `--set` takes."""
    return {
        key if section == "settings" else f"{section}.{key}": value
        for section, values in changes.items()
        for key, value in values.items()
    }


def spelt_out(name: str) -> tuple[str, str]:
    """The section and key for `epochs`, `model.node`, just `node`, or `loss.box.constant`."""
    prefix, _, rest = name.partition(".")
    candidates = (
        [(prefix, rest)] if prefix in SECTIONS else [(section, name) for section in SECTIONS]
    )
    for section, key in [("loss", "box")] if name == "loss" else candidates:
        if SECTIONS[section].has_key(key):
            return section, key
    if hint := in_place_of(rest if prefix in SECTIONS and rest else name):
        raise InputError(f"unknown key '{name}'. {hint}")
    keys = [key for section in SECTIONS.values() for key in section.model_fields]
    raise InputError(
        f"{unknown('key', name, [*keys, 'loss'])} A plug-in's argument is KEY.NAME, as in "
        f"loss.box.constant, under any of {', '.join(PIECES)}."
    )


def change(name: str, value: Any) -> Changes:
    """One change, validated."""
    section, key = spelt_out(name)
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
