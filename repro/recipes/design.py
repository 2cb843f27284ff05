"""What to train and how: a network, a loss and the training settings. No torch here."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from repro.errors import InputError, unknown
from repro.schema import Strict, explain

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]

Node = Literal["c2f", "c2f-ghost", "c2f-dbb", "c3", "c3ghost", "vovgscsp"]
BoxLossName = Literal[
    "iou", "giou", "diou", "ciou", "eiou", "siou", "wiou-v1", "wiou-v2", "wiou-v3",
    "mpdiou", "inner-iou", "inner-mpdiou",
]  # fmt: skip


class ModelSpec(Strict):
    """A YOLOv8 variant. The defaults are stock YOLOv8n."""

    scale: Literal["n", "s", "m"] = "n"
    backbone: Literal["darknet", "efficientvit"] = "darknet"
    backbone_node: Node = "c2f"
    pooling: Literal["sppf", "sppf-lska"] = "sppf"
    neck: Literal["pan", "bifpn"] = "pan"
    fusion: Literal["concat", "adaptive", "weight", "bifpn"] | None = None
    node: Node = "c2f"
    downsample: Literal["conv", "gsconv"] = "conv"
    attention: Literal["none", "se"] = "none"
    p2: Literal["none", "node", "head", "head-narrow"] = "none"

    def resolved(self) -> Self:
        """The one spelling of this network, so that equal networks share their runs."""
        changes: dict[str, str] = {}
        if self.fusion is None:
            changes["fusion"] = "bifpn" if self.neck == "bifpn" else "concat"
        if self.backbone != "darknet":
            changes["backbone_node"] = "c2f"
        if self.neck == "pan" and self.p2 == "head-narrow":  # PAN's P2 is narrow already
            changes["p2"] = "head"
        return self.model_copy(update=changes)


class LossSpec(Strict):
    """The box loss, and the weights of the three terms."""

    box: BoxLossName = "ciou"
    ratio: float = Field(1.2, gt=0, le=10)
    wiou_alpha: float = Field(1.9, gt=1)
    wiou_delta: float = Field(3.0, gt=0)
    wiou_gamma: float = Field(0.5, gt=0)
    wiou_momentum: Share | None = None
    box_gain: Amount = 7.5
    class_gain: Amount = 0.5
    dfl_gain: Amount = 1.5

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_name(cls, fields: Any) -> Any:
        return {"box": fields} if isinstance(fields, str) else fields

    def resolved(self) -> Self:
        """This loss with the constants that it never reads at their defaults."""
        readers = {
            "ratio": ("inner-iou", "inner-mpdiou"),
            "wiou_alpha": ("wiou-v3",),
            "wiou_delta": ("wiou-v3",),
            "wiou_gamma": ("wiou-v2",),
            "wiou_momentum": ("wiou-v2", "wiou-v3"),
        }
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

    lr0: float = Field(0.01, gt=0)
    lrf: Share = 0.01
    momentum: float = Field(0.937, gt=0, lt=1)
    weight_decay: Amount = 0.0005
    warmup_epochs: Amount = 3.0
    warmup_momentum: float = Field(0.8, gt=0, lt=1)
    warmup_bias_lr: Amount = 0.1

    close_mosaic: int = Field(10, ge=0)
    scale_jitter: float = Field(0.5, ge=0, lt=1)
    translate: Share = 0.1
    hsv_h: Share = 0.015
    hsv_s: Share = 0.7
    hsv_v: Share = 0.4
    fliplr: Share = 0.5


# Section -> key -> value, holding only what somebody stated.
Changes = dict[str, dict[str, Any]]
SECTIONS: dict[str, type[Strict]] = {"model": ModelSpec, "loss": LossSpec, "settings": Settings}


class Design(Strict):
    """A network, a loss and settings, of which any part may be left to a layer beneath."""

    model: ModelSpec = ModelSpec()
    loss: LossSpec = LossSpec()
    settings: Settings = Settings()

    def stated(self) -> Changes:
        """The keys that were written down, as against those left at their defaults."""
        return self.model_dump(include=set(SECTIONS), exclude_unset=True)


def layered(*layers: Changes) -> Design:
    """Lay changes over the defaults, the last on top."""
    merged: Changes = {}
    for layer in layers:
        for section, values in layer.items():
            merged.setdefault(section, {}).update(values)
    return Design.model_validate(merged)


def assignments(changes: Changes) -> dict[str, Any]:
    """Changes under the keys that `--set` takes."""
    return {
        key if section == "settings" else f"{section}.{key}": value
        for section, values in changes.items()
        for key, value in values.items()
    }


def parse_assignments(texts: list[str]) -> Changes:
    """Read `--set` options. A key is `epochs`, `model.node`, or just `node`."""
    places = {
        name: (section, key)
        for section, kind in SECTIONS.items()
        for key in kind.model_fields
        for name in (key, f"{section}.{key}")
    } | {"loss": ("loss", "box")}
    layers = []
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set {text}: write KEY=VALUE, as in --set epochs=30.")
        if name not in places:
            bare = (name for name in places if "." not in name)
            raise InputError(f"--set {text}: {unknown('key', name, bare)}")
        section, key = places[name]
        try:
            layers.append(layered({section: {key: value}}).stated())
        except ValidationError as error:
            raise InputError(f"--set {text}: {explain(error.errors()[0])}") from None
    return layered(*layers).stated()
