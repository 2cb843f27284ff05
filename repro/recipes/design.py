"""What to train and how: a network, a loss and the training settings. No torch here."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, GetPydanticSchema, model_validator
from pydantic_core.core_schema import no_info_after_validator_function

from repro.errors import unknown
from repro.recipes.choices import (
    ATTENTIONS,
    BACKBONES,
    BOX_LOSSES,
    DETECTORS,
    DOWNSAMPLERS,
    FUSIONS,
    NECKS,
    NODES,
    PLUGIN_PATTERN,
    POOLINGS,
    SCALES,
    is_plugin,
    reads,
    takes_backbone,
)
from repro.schema import Strict

Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]


def one_of(choices: Iterable[str], or_plugin: bool = False) -> GetPydanticSchema:
    """The check, and the JSON Schema, of a key that takes one of these names."""
    names = list(choices)

    def check(name: str) -> str:
        if name in names or (or_plugin and is_plugin(name)):
            return name
        hint = " Or your own, as FILE.py:NAME." if or_plugin else ""
        raise ValueError(unknown("value", name, names) + hint)

    built_in = {"enum": names, "type": "string"}
    plugin = {"type": "string", "pattern": PLUGIN_PATTERN}
    return GetPydanticSchema(
        lambda source, handler: no_info_after_validator_function(check, handler(source)),
        lambda schema, handler: {"anyOf": [built_in, plugin]} if or_plugin else dict(built_in),
    )


class ModelSpec(Strict):
    """A network. The defaults are stock YOLOv8n. Each detector family reads only some keys."""

    detector: Annotated[str, one_of(DETECTORS)] = "yolov8"
    slim: bool = False  # fewer channels and proposals, for smoke runs
    scale: Annotated[str, one_of(SCALES)] = "n"
    backbone: Annotated[str, one_of(BACKBONES, or_plugin=True)] = "darknet"
    backbone_node: Annotated[str, one_of(NODES, or_plugin=True)] = "c2f"
    pooling: Annotated[str, one_of(POOLINGS)] = "sppf"
    neck: Annotated[str, one_of(NECKS)] = "pan"
    fusion: Annotated[str, one_of(FUSIONS, or_plugin=True)] | None = None
    node: Annotated[str, one_of(NODES, or_plugin=True)] = "c2f"
    downsample: Annotated[str, one_of(DOWNSAMPLERS)] = "conv"
    attention: Annotated[str, one_of(ATTENTIONS, or_plugin=True)] = "none"
    p2: Literal["none", "node", "head", "head-narrow"] = "none"

    def resolved(self) -> Self:
        """The canonical form of this network, so that equal networks share their runs."""
        keys = {key: value for key, value in self if reads(self.detector, f"model.{key}")}
        if not takes_backbone(self.detector, self.backbone):
            keys["backbone"] = DETECTORS[self.detector].backbones[0]
        if keys.get("backbone") != "darknet":
            keys.pop("backbone_node", None)
        if "fusion" in keys and self.fusion is None:
            keys["fusion"] = "bifpn" if self.neck == "bifpn" else "concat"
        if self.neck == "pan" and keys.get("p2") == "head-narrow":  # PAN's P2 is narrow already
            keys["p2"] = "head"
        return type(self)(**keys)


class LossSpec(Strict):
    """The box loss, and the weights of the three terms."""

    box: Annotated[str, one_of(BOX_LOSSES, or_plugin=True)] = "ciou"
    ratio: float = Field(1.2, gt=0, le=10)
    wiou_alpha: float = Field(1.9, gt=1)
    wiou_delta: float = Field(3.0, gt=0)
    wiou_gamma: float = Field(0.5, gt=0)
    wiou_momentum: Fraction | None = None
    box_gain: NonNegative = 7.5
    class_gain: NonNegative = 0.5
    dfl_gain: NonNegative = 1.5

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_name(cls, fields: Any) -> Any:
        return {"box": fields} if isinstance(fields, str) else fields

    def resolved(self) -> Self:
        """The canonical form of this loss: constants that it never reads are at their defaults."""
        readers = {
            "ratio": ("inner-iou", "inner-mpdiou"),
            "wiou_alpha": ("wiou-v3",),
            "wiou_delta": ("wiou-v3",),
            "wiou_gamma": ("wiou-v2",),
            "wiou_momentum": ("wiou-v2", "wiou-v3"),
        }
        if is_plugin(self.box):  # it may read any of them
            return self
        unread = {key for key, losses in readers.items() if self.box not in losses}
        return self.model_validate(self.model_dump(exclude=unread))


class Settings(Strict):
    """Training settings. The defaults are those of ultralytics 8.0.196 with SGD."""

    epochs: int = Field(300, ge=1, le=100_000)
    patience: int = Field(50, ge=0)
    imgsz: int = Field(640, ge=64, le=4096, multiple_of=32)
    batch: int = Field(16, ge=1, le=4096)
    nominal_batch: int = Field(64, ge=1)
    assigner: Literal["2023", "widened"] = "2023"
    amp: bool = True
    init: str | None = None  # weights to start from: imagenet, a run's id, a file, or yolov8n.pt

    optimizer: Literal["nesterov", "sgd", "adam"] = "nesterov"
    schedule: Literal["linear", "steps"] = "linear"
    lr0: float = Field(0.01, gt=0)
    lrf: Fraction = 0.01
    momentum: float = Field(0.937, gt=0, lt=1)
    weight_decay: NonNegative = 0.0005
    warmup_epochs: NonNegative = 3.0
    warmup_momentum: float = Field(0.8, gt=0, lt=1)
    warmup_bias_lr: NonNegative = 0.1

    mosaic: bool = True
    close_mosaic: int = Field(10, ge=0)
    scale_jitter: float = Field(0.5, ge=0, lt=1)
    translate: Fraction = 0.1
    hsv_h: Fraction = 0.015
    hsv_s: Fraction = 0.7
    hsv_v: Fraction = 0.4
    fliplr: Fraction = 0.5


# Section -> key -> value, holding only what somebody stated.
Changes = dict[str, dict[str, Any]]
SECTIONS: dict[str, type[Strict]] = {"model": ModelSpec, "loss": LossSpec, "settings": Settings}


class Design(Strict):
    """A network, a loss and settings, each of whose keys may be left unstated."""

    model: ModelSpec = ModelSpec()
    loss: LossSpec = LossSpec()
    settings: Settings = Settings()

    def stated(self) -> Changes:
        """The keys that were written down, as against those left at their defaults."""
        return self.model_dump(include=set(SECTIONS), exclude_unset=True)
