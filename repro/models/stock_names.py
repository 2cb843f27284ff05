"""State-dict keys of ultralytics' YOLOv8 and of a ResNet, renamed to those of our networks."""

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


def from_ultralytics(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the `model.N.` keys of yolov8 or yolov8-p2. Any other key is left as it is."""
    four_heads = any(key.startswith("model.28.") for key in state)
    layers = _COMMON_LAYERS | (_FOUR_HEADS if four_heads else _THREE_HEADS)
    prefixes = {f"model.{layer}": name for layer, name in layers.items()}
    renamed = {}
    for key, tensor in state.items():
        prefix = ".".join(key.split(".")[:2])
        renamed[prefixes.get(prefix, prefix) + key[len(prefix) :]] = tensor
    return renamed
