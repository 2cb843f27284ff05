"""What to train and how: a network, a loss and the training settings. No torch here."""

import re
from collections.abc import Iterable
from copy import deepcopy
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    field_validator,
    model_validator,
)
from pydantic_core.core_schema import no_info_after_validator_function

from repro.errors import unknown
from repro.recipes.arguments import USE, split_key, typed, unpacked
from repro.recipes.choices import (
    ATTENTIONS,
    BACKBONES,
    BOX_LOSSES,
    CLASS_LOSSES,
    DETECTORS,
    DOWNSAMPLERS,
    FUSIONS,
    LAYER_LIST,
    NECKS,
    NODES,
    OVERLAPS,
    PLUGIN_PATTERN,
    POOLINGS,
    SCALES,
    is_plugin,
    reads,
    takes_backbone,
)
from repro.recipes.ultralytics_names import in_place_of
from repro.schema import Strict

MIN_IMGSZ, MAX_IMGSZ = 64, 4096

Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]


def _folded(name: str) -> str:
    """So that a name can be spelt as papers do: `EIoU`, `C3Ghost`, `WIoUv3` or `VoV-GSCSP`."""
    return re.sub(r"[-_ ]", "", name.lower())


def one_of(choices: Iterable[str], or_plugin: bool = False) -> GetPydanticSchema:
    """The check, and the JSON Schema, of a key that takes one of these names."""
    names = list(choices)
    by_folded = {_folded(name): name for name in names}

    def check(name: str) -> str:
        if or_plugin and is_plugin(name):
            return name
        if _folded(name) in by_folded:
            return by_folded[_folded(name)]
        hint = " Or your own, as FILE.py:NAME." if or_plugin else ""
        raise ValueError(unknown("value", name, names) + hint)

    built_in = {"enum": names, "type": "string"}
    plugin = {"type": "string", "pattern": PLUGIN_PATTERN}
    with_arguments = {"type": "object", "properties": {USE: plugin}, "required": [USE]}
    json_schema = {"anyOf": [built_in, plugin, with_arguments]} if or_plugin else built_in
    return GetPydanticSchema(
        lambda source, handler: no_info_after_validator_function(check, handler(source)),
        lambda schema, handler: dict(json_schema),
    )


# The keys that take a plug-in, with their built-in choices.
PIECES = {
    "backbone": BACKBONES,
    "backbone_node": NODES,
    "fusion": FUSIONS,
    "node": NODES,
    "attention": ATTENTIONS,
    "box": BOX_LOSSES,
    "classification": CLASS_LOSSES,
    "overlap": OVERLAPS,
}


class RecipePart(Strict):
    """A mapping in a recipe. It knows where a key that is not its own belongs."""

    @classmethod
    def explain_unknown_key(cls, key: Any) -> str:
        homes = [name for name, section in SECTIONS.items() if key in section.model_fields]
        sentences = [f"It goes under `{name}:`." for name in homes] + [in_place_of(key) or ""]
        if hint := " ".join(sentences).strip():
            return f"unknown key '{key}'. {hint}"
        return super().explain_unknown_key(key)


class Pieces(RecipePart):
    """A section whose keys may name plug-ins. Their arguments are further keys: `box.constant`."""

    model_config = ConfigDict(extra="allow", json_schema_extra={"additionalProperties": False})

    @classmethod
    def has_key(cls, key: Any) -> bool:
        piece_key, argument = split_key(str(key))
        is_argument = piece_key in PIECES and argument.isidentifier() and argument != USE
        return piece_key in cls.model_fields and (piece_key == key or is_argument)

    @model_validator(mode="before")
    @classmethod
    def _read_arguments(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        flat: dict[Any, Any] = {}
        for key, value in fields.items():
            has_arguments = key in PIECES and isinstance(value, dict)
            flat |= unpacked(key, value) if has_arguments else {key: value}
        return {key: typed(key, value) if "." in str(key) else value for key, value in flat.items()}

    def arguments(self, key: str) -> dict[str, Any]:
        """Those of the plug-in under this key. A built-in piece has none."""
        stated = ((*split_key(name), value) for name, value in (self.model_extra or {}).items())
        arguments = {argument: value for piece_key, argument, value in stated if piece_key == key}
        return deepcopy(arguments) if is_plugin(getattr(self, key)) else {}

    def piece(self, key: str) -> partial[Any]:
        """The class or function under this key, with its arguments. A plug-in must be loaded."""
        return partial(PIECES[key][getattr(self, key)], **self.arguments(key))

    def _with_arguments(self, keys: dict[str, Any]) -> Self:
        """A section of these keys, and of the arguments that their plug-ins are given."""
        arguments = {
            f"{key}.{name}": value
            for key in filter(PIECES.__contains__, keys)
            for name, value in sorted(self.arguments(key).items())
        }
        return type(self)(**{key: keys[key] for key in keys if "." not in key}, **arguments)


class ModelSpec(Pieces):
    """A network. The defaults are stock YOLOv8n. Each detector family reads only some keys."""

    detector: Annotated[str, one_of(DETECTORS)] = "yolov8"
    config: str | None = Field(None, min_length=1)  # a model YAML, in place of the choices below
    modules: str | None = Field(None, min_length=1)  # the Python file of the YAML's own modules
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
    p2: Annotated[str, one_of(["none", "node", "head", "head-narrow"])] = "none"

    @field_validator("scale", mode="before")
    @classmethod
    def _refuse_a_jitter(cls, scale: Any) -> Any:
        return _unless_a_number(scale, "scale")

    @property
    def family(self) -> str:
        """The key in `FAMILIES`."""
        return LAYER_LIST if self.detector == "yolov8" and self.config else self.detector

    def resolved(self) -> Self:
        """The canonical form of this network, so that equal networks share their runs."""
        if self.family == LAYER_LIST:  # its scale is part of what the YAML means
            return type(self)(config=self.config, modules=self.modules)
        keys = {key: value for key, value in self if reads(self.detector, f"model.{key}")}
        if not takes_backbone(self.detector, self.backbone):
            keys["backbone"] = DETECTORS[self.detector].backbones[0]
        if keys.get("backbone") != "darknet":
            keys.pop("backbone_node", None)
        if "fusion" in keys and self.fusion is None:
            keys["fusion"] = "bifpn" if self.neck == "bifpn" else "concat"
        if self.neck == "pan" and keys.get("p2") == "head-narrow":  # PAN's P2 is narrow already
            keys["p2"] = "head"
        return self._with_arguments(keys)


class LossSpec(Pieces):
    """The box and class losses, the assigner's overlap measure, and the weights of the terms."""

    box: Annotated[str, one_of(BOX_LOSSES, or_plugin=True)] = "ciou"
    classification: Annotated[str, one_of(CLASS_LOSSES, or_plugin=True)] = "bce"
    overlap: Annotated[str, one_of(OVERLAPS, or_plugin=True)] = "ciou"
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
        is_a_piece = isinstance(fields, str) or (isinstance(fields, dict) and USE in fields)
        return {"box": fields} if is_a_piece else fields

    @field_validator("box", mode="before")
    @classmethod
    def _refuse_a_gain(cls, box: Any) -> Any:
        return _unless_a_number(box, "box")

    def resolved(self) -> Self:
        """The canonical form of this loss: constants that it never reads are at their defaults."""
        readers = {
            "ratio": ("inner-iou", "inner-mpdiou"),
            "wiou_alpha": ("wiou-v3",),
            "wiou_delta": ("wiou-v3",),
            "wiou_gamma": ("wiou-v2",),
            "wiou_momentum": ("wiou-v2", "wiou-v3"),
        }
        if any(is_plugin(value) for _, value in self):  # it may read any of them
            return self._with_arguments(dict(self))
        unread = {key for key, losses in readers.items() if self.box not in losses}
        return self._with_arguments(self.model_dump(exclude=unread))


def _unless_a_number(value: Any, key: str) -> Any:
    """Under these keys ultralytics has a number, where we have a name."""
    if re.fullmatch(r"[\d.]+", str(value)):
        raise ValueError(f"this takes a name, and not {value}. {in_place_of(key)}")
    return value


class Settings(RecipePart):
    """Training settings. The defaults are those of ultralytics 8.0.196 with SGD."""

    epochs: int = Field(300, ge=1, le=100_000)
    patience: int = Field(50, ge=0)
    imgsz: int = Field(640, ge=MIN_IMGSZ, le=MAX_IMGSZ, multiple_of=32)
    batch: int = Field(16, ge=1, le=4096)
    nominal_batch: int = Field(64, ge=1)
    assigner: Annotated[Literal["2023", "widened"], BeforeValidator(str)] = "2023"
    amp: bool = True
    init: str | None = None  # weights to start from: imagenet, a run's id, a file, or yolov8n.pt

    optimizer: Annotated[str, one_of(["nesterov", "sgd", "adam", "adamw"])] = "nesterov"
    schedule: Annotated[str, one_of(["linear", "cosine", "steps"])] = "linear"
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
    flipud: Fraction = 0.0
    mixup: Fraction = 0.0

    @field_validator("optimizer", mode="before")
    @classmethod
    def _refuse_ultralytics_sgd(cls, optimizer: Any) -> Any:
        if optimizer == "SGD":
            raise ValueError(
                "ultralytics' SGD has Nesterov momentum, and is `nesterov` here, the default. "
                "Write `sgd` for SGD without it."
            )
        return optimizer

    @field_validator("mosaic", mode="before")
    @classmethod
    def _accept_a_probability_of_0_or_1(cls, mosaic: Any) -> Any:
        """Ultralytics writes it so."""
        return {"0.0": False, "1.0": True}.get(mosaic, mosaic) if type(mosaic) is str else mosaic


# Section -> key -> value, holding only what somebody stated.
Changes = dict[str, dict[str, Any]]
SECTIONS: dict[str, type[Strict]] = {"model": ModelSpec, "loss": LossSpec, "settings": Settings}


class Design(RecipePart):
    """A network, a loss and settings, each of whose keys may be left unstated."""

    model: ModelSpec = ModelSpec()
    loss: LossSpec = LossSpec()
    settings: Settings = Settings()

    def stated(self) -> Changes:
        """The keys that were written down, as against those left at their defaults."""
        return self.model_dump(include=set(SECTIONS), exclude_unset=True)

    def stray_arguments(self, changes: Changes) -> dict[str, str | None]:
        """Arguments among the changes that no plug-in here gets, with the piece that is there."""
        pieces = {
            f"{section}.{key}": getattr(getattr(self, section), split_key(key)[0])
            for section, values in changes.items()
            for key in values
            if split_key(key)[1]
        }
        return {key: piece for key, piece in pieces.items() if not is_plugin(piece)}
