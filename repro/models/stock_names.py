"""State-dict keys of ultralytics' YOLOv8 and of a ResNet, and those of our networks."""

import re
from collections.abc import Iterable, Mapping

from torch import Tensor

_COMMON_LAYERS = {
    0: "backbone.stages.0.0",
    1: "backbone.stages.0.1",
    2: "backbone.stages.0.2",
    3: "backbone.stages.1.0",
    4: "backbone.stages.1.1",
    5: "backbone.stages.2.0",
    6: "backbone.stages.2.1",
    7: "backbone.stages.3.0",
    8: "backbone.stages.3.1",
    9: "pooling",
    12: "neck.top_down.p4.node",
    15: "neck.top_down.p3.node",
}
_THREE_HEADS = {
    16: "neck.bottom_up.p4.arrive",
    18: "neck.bottom_up.p4.node",
    19: "neck.bottom_up.p5.arrive",
    21: "neck.bottom_up.p5.node",
    22: "head",
}
_FOUR_HEADS = {
    18: "neck.top_down.p2.node",
    19: "neck.bottom_up.p3.arrive",
    21: "neck.bottom_up.p3.node",
} | {layer + 6: name for layer, name in _THREE_HEADS.items()}
_YOLOV8_BACKBONE = ("Conv", "Conv", "C2f", "Conv", "C2f", "Conv", "C2f", "Conv", "C2f", "SPPF")

_RESNET = {
    "conv1": "backbone.stages.0.0",
    "bn1": "backbone.stages.0.1",
    "layer1": "backbone.stages.0.4",
    "layer2": "backbone.stages.1",
    "layer3": "backbone.stages.2",
    "layer4": "backbone.stages.3",
}


def from_resnet(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys of timm's or torchvision's ResNet. Any other key is left as it is."""
    renamed = {}
    for key, tensor in state.items():
        prefix = key.partition(".")[0]
        renamed[_RESNET.get(prefix, prefix) + key[len(prefix) :]] = tensor
    return renamed


def from_ultralytics(
    state: dict[str, Tensor], modules: Mapping[int, str] | None = None
) -> dict[str, Tensor]:
    """Rename the `model.N.` keys that have a place in our YOLOv8. Any other is left as it is.

    `modules` are the layers' class names, where those are known.
    """
    return _with_prefixes(state, _yolov8_prefixes(state, modules or {}))


def to_ultralytics(
    state: dict[str, Tensor], keys: Iterable[str], modules: Mapping[int, str]
) -> dict[str, Tensor]:
    """The reverse, for the layer list that has these keys and class names."""
    prefixes = _yolov8_prefixes(keys, modules)
    return _with_prefixes(state, {ours: theirs for theirs, ours in prefixes.items()})


def _yolov8_prefixes(keys: Iterable[str], modules: Mapping[int, str]) -> dict[str, str]:
    """In another layout, such as YOLO11's, a number past the backbone stands for another layer."""
    numbers = {int(found[1]) for key in keys if (found := re.match(r"model\.(\d+)\.", key))}
    layers = _COMMON_LAYERS | (_FOUR_HEADS if 28 in numbers else _THREE_HEADS)
    if not numbers <= layers.keys():
        layers = {
            number: layers[number]
            for number, name in enumerate(_YOLOV8_BACKBONE)
            if modules.get(number, name) == name
        }
    return {f"model.{number}.": f"{name}." for number, name in layers.items()}


def _with_prefixes(state: dict[str, Tensor], prefixes: dict[str, str]) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in state.items():
        prefix = next(filter(key.startswith, prefixes), "")
        renamed[prefixes.get(prefix, "") + key.removeprefix(prefix)] = tensor
    return renamed
