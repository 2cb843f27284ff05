"""Finding and reading a model YAML: the user's own, or one that ultralytics ships."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from repro.errors import InputError
from repro.progress import notice_once
from repro.recipes.layer_list import LayerList, parse_layer_list
from repro.schema import TypedLoader, load_yaml, yaml_bytes

_NOT_PRINTABLE = re.compile(r"[\x01-\x09\x0b\x0c\x0e-\x1f\x7f-\xa0\u2028\u2029\ufffe\uffff]")
_EXAMPLES = [f"yolo{name}.yaml" for name in ("v5nu", "v8n-p2", "v9t", "v10n", "11s", "12n", "26n")]


def locate(config: str, folder: Path) -> str:
    """The full path from a folder. A name that is not there, and that ultralytics ships, stays."""
    path = folder / Path(config).expanduser()
    if _own_file(path) is None and is_shipped(config):
        return config
    return str(path.parent.resolve() / path.name)  # a link's own name gives the scale


def find_model_file(config: str) -> Path | None:
    """The file behind a result of `locate`."""
    return _shipped_file(config) or _own_file(Path(config))


def is_shipped(name: str) -> bool:
    return _shipped_file(name) is not None


def not_found(config: str) -> str:
    return (
        f"there is no model file {config}. Give a file, or a name that ultralytics ships, such as "
        f"{', '.join(_EXAMPLES)}."
    )


def load_model_yaml(file: Path) -> tuple[Any, yaml.Node | None]:
    """Ultralytics overlooks tabs, and comments in any encoding or garbled by one. So does this."""
    text = yaml_bytes(file).decode("utf-8-sig", errors="replace")
    return load_yaml(_NOT_PRINTABLE.sub(" ", text), file, TypedLoader)


def read_layer_list(config: str, scale: str | None = None) -> LayerList:
    """`scale` is the recipe's, if it states one. The file's name or its `scale` key may too."""
    file = find_model_file(config)
    if file is None:
        raise InputError(not_found(config))
    if not Path(config).is_file() and is_shipped(Path(config).name) and not is_shipped(config):
        notice_once(f"{Path(config).name} is read from your {file}, and not from ultralytics.")
    document, node = load_model_yaml(file)
    keys = document if isinstance(document, dict) else {}
    if scale and "backbone" in keys and not keys.get("scales"):
        raise InputError(f"{config} has no `scales`, so model.scale={scale} cannot apply to it.")
    stated = {
        "the key model.scale": scale,
        "its name": scale_in_name(Path(config).name),
        "its `scale` key": keys.get("scale"),
    }
    letters = {
        origin: value for origin, value in stated.items() if isinstance(value, str) and value
    }
    if len(set(letters.values())) > 1:
        sources = " and ".join(f"{letter} from {origin}" for origin, letter in letters.items())
        raise InputError(f"{config} has two scales: {sources}. State it in one place.")
    return parse_layer_list(document, config, next(iter(letters.values()), ""), _layer_lines(node))


def scale_in_name(name: str) -> str | None:
    match = re.search(r"yolov?\d+([nslmx])", name)
    return match[1] if match else None


def _layer_lines(node: yaml.Node | None) -> list[int]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    lists = {key.value: value.value for key, value in pairs if isinstance(value, yaml.SequenceNode)}
    return [row.start_mark.line + 1 for key in ("backbone", "head") for row in lists.get(key, [])]


def _without_scale(name: str) -> str:
    """`yolo11s-mine.yaml` is scale s of `yolo11-mine.yaml`, as in ultralytics."""
    return re.sub(r"(yolov?\d+)[nslmx]", r"\1", name, count=1)


def _own_file(path: Path) -> Path | None:
    return next(filter(Path.is_file, (path, path.parent / _without_scale(path.name))), None)


def _shipped_file(name: str) -> Path | None:
    name = re.sub(r"^(yolov[35][\w-]*)u(?=\.yaml$)", r"\1", name)  # yolov5nu.yaml
    name = re.sub(r"^(yolov[58][nslmx])6(?=\.yaml$)", r"\1-p6", name)  # yolov5n6.yaml
    return _shipped().get(name) or _shipped().get(_without_scale(name))


@cache
def _shipped() -> dict[str, Path]:
    package = find_spec("ultralytics")  # which does not import it
    assert package is not None
    assert package.origin is not None
    return {file.name: file for file in Path(package.origin).parent.glob("cfg/models/*/*.yaml")}
