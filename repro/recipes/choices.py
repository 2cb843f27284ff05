"""Every name that a recipe can choose, and what implements it.

An implementation is given as `module:attribute` and imported on first use, so that reading a recipe
needs no torch. To add a block, a loss or a detector, add its line here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

from repro.plugins.loading import loaded_piece

PLUGIN_PATTERN = r"^.+\.py:\w+$"


def is_plugin(name: object) -> bool:
    """Whether a name is `FILE.py:NAME`, a piece of the user's own."""
    return isinstance(name, str) and re.match(PLUGIN_PATTERN, name) is not None


@dataclass(frozen=True)
class Registry:
    """Classes or functions by name. A loaded plug-in is looked up in the same way."""

    implementations: dict[str, str]

    def __iter__(self) -> Iterator[str]:
        return iter(self.implementations)

    def __contains__(self, name: object) -> bool:
        return name in self.implementations

    def __len__(self) -> int:
        return len(self.implementations)

    def __getitem__(self, name: str) -> Any:
        return loaded_piece(name) if is_plugin(name) else resolve_name(self.implementations[name])


RESNETS = ("resnet18", "resnet50")

# (model_spec), and has `widths`: the channels of its P2 to P5
BACKBONES = Registry(
    {
        "darknet": "repro.models.backbones:darknet",
        "efficientvit": "repro.models.backbones:efficientvit",
        **dict.fromkeys(RESNETS, "repro.models.backbones:ResNet"),
    }
)

# (in_channels, out_channels)
POOLINGS = Registry(
    {"sppf": "repro.models.backbones:sppf", "sppf-lska": "repro.models.backbones:sppf_lska"}
)

# (model_spec, the backbone's channels by level)
NECKS = Registry({"pan": "repro.models.necks:PAN", "bifpn": "repro.models.necks:BiFPN"})

# (the channels of each input, out_channels)
FUSIONS = Registry(
    {
        "concat": "repro.models.fusion:Concatenation",
        "adaptive": "repro.models.fusion:GatedSum",
        "weight": "repro.models.fusion:ProjectedSum",
        "bifpn": "repro.models.fusion:NormalisedSum",
    }
)

# (in_channels, out_channels, repeats, shortcut)
NODES = Registry(
    {
        "c2f": "repro.models.stock:C2f",
        "c2f-ghost": "repro.models.nodes:C2fGhost",
        "c2f-dbb": "repro.models.nodes:C2fDBB",
        "c3": "repro.models.nodes:c3",
        "c3ghost": "repro.models.nodes:c3ghost",
        "vovgscsp": "repro.models.nodes:VoVGSCSP",
    }
)

# (in_channels, out_channels, kernel, stride)
DOWNSAMPLERS = Registry({"conv": "repro.models.stock:Conv", "gsconv": "repro.models.nodes:GSConv"})

# (channels)
ATTENTIONS = Registry({"none": "torch.nn:Identity", "se": "repro.models.attention:SqueezeExcite"})

# A function of `BoxPairs`, or a module built from (loss_spec, steps)
BOX_LOSSES = Registry(
    {
        "iou": "repro.detectors.box_losses:iou",
        "giou": "repro.detectors.box_losses:giou",
        "diou": "repro.detectors.box_losses:diou",
        "ciou": "repro.detectors.box_losses:ciou",
        "eiou": "repro.detectors.box_losses:eiou",
        "siou": "repro.detectors.box_losses:siou",
        "wiou-v1": "repro.detectors.box_losses:wiou_v1",
        "wiou-v2": "repro.detectors.box_losses:FocusedWIoU",
        "wiou-v3": "repro.detectors.box_losses:FocusedWIoU",
        "mpdiou": "repro.detectors.box_losses:mpdiou",
        "inner-iou": "repro.detectors.box_losses:Inner",
        "inner-mpdiou": "repro.detectors.box_losses:Inner",
    }
)

# A function of (logits, targets), or a module built from (loss_spec, steps)
CLASS_LOSSES = Registry({"bce": "repro.detectors.class_losses:bce"})

# As a box loss, but higher for a better match: at most 1, and taken as 0 where it is negative
OVERLAPS = Registry(
    {"ciou": "repro.detectors.assigner:ciou_overlap", "iou": "repro.detectors.assigner:iou_overlap"}
)


class Scale(NamedTuple):
    """One of YOLOv8's sizes."""

    channels: dict[int, int]  # by level, where level k has stride 2**k
    repeats: int  # of a neck's nodes, and of the backbone's at P2 and P5; twice this between


SCALES = {
    "n": Scale({1: 16, 2: 32, 3: 64, 4: 128, 5: 256}, repeats=1),
    "s": Scale({1: 32, 2: 64, 3: 128, 4: 256, 5: 512}, repeats=1),
    "m": Scale({1: 48, 2: 96, 3: 192, 4: 384, 5: 576}, repeats=2),
    "l": Scale({1: 64, 2: 128, 3: 256, 4: 512, 5: 512}, repeats=3),
    "x": Scale({1: 80, 2: 160, 3: 320, 4: 640, 5: 640}, repeats=3),
}


class Family(NamedTuple):
    """A kind of detector. Every family reads `detector`, and the settings that none lists."""

    builder: str  # (design, classes, steps) to a `Detector`
    reads: tuple[str, ...]  # keys, as `--set` takes them; `loss` is all of that section
    backbones: tuple[str, ...]  # the built-in ones that it takes, its default first


_YOLO_KEYS = (
    *("model.scale", "model.backbone", "model.backbone_node", "model.pooling", "model.neck"),
    *("model.fusion", "model.node", "model.downsample", "model.attention", "model.p2"),
    *("loss", "assigner"),
)
_NON_YOLO_KEYS = ("model.backbone", "model.slim")
_NON_YOLO_BACKBONES = ("resnet50", "resnet18", "efficientvit")

DETECTORS = {
    "yolov8": Family("repro.detectors.yolo:YoloDetector", _YOLO_KEYS, tuple(BACKBONES)),
    "faster-rcnn": Family(
        "repro.detectors.torchvision:faster_rcnn", _NON_YOLO_KEYS, _NON_YOLO_BACKBONES
    ),
    "cascade-rcnn": Family(
        "repro.detectors.torchvision:cascade_rcnn", _NON_YOLO_KEYS, _NON_YOLO_BACKBONES
    ),
    "retinanet": Family(
        "repro.detectors.torchvision:retinanet", _NON_YOLO_KEYS, _NON_YOLO_BACKBONES
    ),
    "centernet": Family(
        "repro.detectors.centernet:CenterNetDetector", _NON_YOLO_KEYS, _NON_YOLO_BACKBONES
    ),
}

# The same YOLO detector, with the network that `model.config` describes.
LAYER_LIST = "a model YAML"
_LAYER_LIST_KEYS = ("model.config", "model.modules", "model.scale", "loss", "assigner")
FAMILIES = DETECTORS | {LAYER_LIST: Family(DETECTORS["yolov8"].builder, _LAYER_LIST_KEYS, ())}


@cache
def reads(family: str, key: str) -> bool:
    """Whether a family is changed by a key, which is spelt as `--set` takes it."""
    key = ".".join(key.split(".")[:2])  # a plug-in's arguments are read if it is
    if {key, key.partition(".")[0]} & set(FAMILIES[family].reads):
        return True
    is_setting = "." not in key
    listed = any(key in other.reads for other in FAMILIES.values())
    return key == "model.detector" or (is_setting and not listed)


def takes_backbone(family: str, backbone: str) -> bool:
    return backbone in FAMILIES[family].backbones or is_plugin(backbone)
