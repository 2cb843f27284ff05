"""What a model YAML in ultralytics' format means: its layers, at one scale. Nothing is run."""

import ast
import math
from contextlib import suppress
from typing import Any

from pydantic import Field, JsonValue, ValidationError

from repro.errors import InputError, unknown
from repro.files import digest
from repro.schema import Strict, explain

MAX_LAYERS = 1000
MAX_REPEATS = 100
MAX_VALUES = 200  # in a layer's arguments, with lists flattened
MAX_TEXT = 200  # characters in an argument

CLASSES = "nc"  # stays a name until the dataset is known
_YAML_KEYS = {"inputs": "from", "arguments": "args", "classes": CLASSES, "legacy_head": "legacy"}
_NOT_VARIABLES = (CLASSES, "backbone", "head", "scales")

_UNSUPPORTED_HEADS = {
    "RT-DETR": ("RTDETRDecoder",),
    "classification": ("Classify",),
    "depth estimation": ("Depth",),
    "open-vocabulary detection": ("WorldDetect", "YOLOEDetect"),
    "oriented boxes": ("OBB", "OBB26"),
    "pose estimation": ("Pose", "Pose26"),
    "segmentation": ("Segment", "Segment26", "SemanticSegment", "YOLOESegment", "YOLOESegment26"),
}


class Layer(Strict):
    """`[from, repeats, module, args]`, with the YAML's variables filled in."""

    inputs: int | list[int]
    repeats: int = Field(ge=0, le=MAX_REPEATS)  # before scaling by depth
    module: str
    arguments: list[JsonValue]
    line: int | None = None

    def place(self, path: str, number: int) -> str:
        """For a message."""
        line = f", line {self.line}" if self.line else ""
        return f"{path}{line}: layer {number} ({self.module})"


class LayerList(Strict):
    """A network's layers. It is stored with a run, so that the run can always be rebuilt."""

    path: str  # of the YAML or checkpoint, or a name that ultralytics ships
    classes: int | None = Field(None, ge=1)  # as the file states; a dataset's take their place
    layers: list[Layer]
    scale: str = ""
    depth: float = Field(1.0, gt=0, le=10)
    width: float = Field(1.0, gt=0, le=10)
    max_channels: int | None = Field(None, ge=1)
    activation: str | None = None
    reg_max: int = Field(16, ge=1, le=256)
    end2end: bool = False
    legacy_head: bool | None = None  # YOLOv8's class branch, or YOLO11's. None: the blocks decide

    @property
    def digest(self) -> str:
        """Of its meaning: not its name, comments, layout, other scales or number of classes."""
        ignored: Any = {"path": True, "classes": True, "layers": {"__all__": {"line"}}}
        return digest(self.model_dump(exclude=ignored, exclude_defaults=True))

    @property
    def module_names(self) -> list[str]:
        return sorted({layer.module for layer in self.layers})


def parse_layer_list(
    document: Any, path: str, scale: str = "", lines: list[int] | None = None
) -> LayerList:
    """From a loaded YAML. Without a scale, it takes the first, as ultralytics does."""
    sections = (
        [document.get(key) for key in ("backbone", "head")] if type(document) is dict else [None]
    )
    if not all(isinstance(section, list) for section in sections) or not any(sections):
        raise InputError(f"{path} is not a model: it needs lists of `backbone` and `head` layers.")
    rows = [*document["backbone"], *document["head"]]
    if len(rows) > MAX_LAYERS:
        raise InputError(f"{path} has {len(rows):,} layers, and the limit is {MAX_LAYERS:,}.")
    if "anchors" in document:
        raise InputError(
            f"{path} has `anchors`, as the YOLOv5 and YOLOv7 repositories do. repro trains "
            "anchor-free heads: remove the key, and end the list with `Detect, [nc]`."
        )
    if document.get("channels", document.get("ch", 3)) != 3:
        raise InputError(f"{path} does not take 3 input channels, and repro feeds it RGB.")

    layers = []
    for index, row in enumerate(rows):
        line = lines[index] if lines else None
        try:
            layers.append(_parse_layer(row, document, line))
        except ValueError as error:
            place = f"{path}, line {line}" if line else f"{path}, layer {index}"
            raise InputError(f"{place}: {_problem(error)}") from None
    refuse_other_tasks(path, [layer.module for layer in layers])
    settings = {key: document.get(key) for key in ("activation", "reg_max", "end2end")}
    settings["legacy_head"] = document.get("legacy")
    settings |= {"classes": document.get(CLASSES), **_scaling(document, path, scale)}
    stated = {key: _literal(value) for key, value in settings.items() if value is not None}
    try:
        return LayerList(path=path, layers=layers, **stated)
    except ValidationError as error:
        raise InputError(f"{path}: {_problem(error)}") from None


def refuse_other_tasks(path: str, module_names: list[str]) -> None:
    for task, heads in _UNSUPPORTED_HEADS.items():
        if found := [name for name in module_names if name in heads]:
            raise InputError(
                f"{path} is a model for {task} (it has {found[0]}), which repro does not take. "
                "It takes YOLO models that detect upright boxes."
            )


def _scaling(document: dict[str, Any], path: str, scale: str) -> dict[str, Any]:
    scales = document.get("scales")
    if not scales:
        depth, width = document.get("depth_multiple"), document.get("width_multiple")
        return {"scale": scale, "depth": depth, "width": width}
    if not isinstance(scales, dict):
        raise InputError(f"{path}: `scales` should map a letter to [depth, width, max_channels].")
    scale = scale or next(iter(scales))
    if scale not in scales:
        raise InputError(f"{path}: {unknown('scale', scale, map(str, scales))}")
    if not isinstance(scales[scale], list | tuple) or len(scales[scale]) != 3:
        raise InputError(f"{path}: scale {scale} should be [depth, width, max_channels].")
    depth, width, max_channels = scales[scale]
    max_channels = None if max_channels == math.inf else max_channels
    return {"scale": str(scale), "depth": depth, "width": width, "max_channels": max_channels}


def _parse_layer(row: Any, variables: dict[str, Any], line: int | None) -> Layer:
    if not (isinstance(row, list | tuple) and len(row) == 4 and isinstance(row[3], list | tuple)):
        raise ValueError("a layer should be [from, repeats, module, [args]].")

    def filled_in(value: Any) -> Any:
        is_variable = isinstance(value, str) and value in variables and value not in _NOT_VARIABLES
        return _literal(variables[value] if is_variable else value)

    inputs, repeats, module, arguments = row
    values = [inputs, filled_in(repeats), filled_in(module), list(map(filled_in, arguments))]
    inputs, repeats, module, arguments = _plain(values, budget=[MAX_VALUES])
    if inputs == []:
        raise ValueError("a layer needs an input: -1 is the layer before it.")
    return Layer(inputs=inputs, repeats=repeats, module=module, arguments=arguments, line=line)


def _literal(value: Any) -> Any:
    """YAML leaves `None` and `1e-3` as text, which ultralytics reads as Python literals."""
    if isinstance(value, str) and len(value) <= MAX_TEXT:
        with suppress(ValueError, SyntaxError, TypeError):
            if isinstance(literal := ast.literal_eval(value), int | float | None):
                return literal
    return value


def _plain(value: Any, budget: list[int]) -> Any:
    """As JSON. The budget stops aliases that nest into billions of values, or into themselves."""
    budget[0] -= 1
    if budget[0] < 0:
        raise ValueError(f"the layer has over {MAX_VALUES} values, which is the limit.")
    if isinstance(value, list | tuple):
        return [_plain(item, budget) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, budget) for key, item in value.items()}
    if isinstance(value, str) and len(value) > MAX_TEXT:
        raise ValueError(f"a value has over {MAX_TEXT} characters, which is the limit.")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number.")
    return value


def _problem(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    key = _YAML_KEYS.get(str(first["loc"][0]))
    return f"{key or first['loc'][0]}: {explain(first)}"
