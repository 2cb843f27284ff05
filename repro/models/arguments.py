"""What goes before a layer's own arguments: ultralytics' rules, and a user's `ARGUMENTS`."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from repro.recipes.layer_list import LayerList

Channels = Any  # a number for a map, and a list of them for several maps
Rule = str | Callable[[Channels, list[Any], int, "Width"], list[Any]]

BACKBONE = "backbone"
RULES = ("c1, c2", "c1, c2, n", "c1", "channels", "head", BACKBONE, "")


class Width(float):
    """The width multiple. Called with a number of channels, it scales that as ultralytics does."""

    max_channels: float

    def __new__(cls, multiple: float, max_channels: int | None = None) -> Self:
        width = super().__new__(cls, multiple)
        width.max_channels = max_channels or math.inf
        return width

    def __call__(self, channels: float) -> int:
        return math.ceil(min(channels, self.max_channels) * self / 8) * 8


class Call(NamedTuple):
    arguments: list[Any]
    copies: int  # of the module, one after another: 1 if it takes the repeats itself


class RuleError(Exception):
    """A layer does not fit the rule for its module."""


def _hg_block(channels: int, arguments: list[Any], repeats: int, width: Width) -> list[Any]:
    return [channels, *arguments[:3], repeats, *arguments[3:]]


_STOCK_NAMES: dict[Rule, str] = {
    "c1, c2": "AConv ADown Bottleneck Conv ConvTranspose DWConv DWConvTranspose2d ELAN1 Focus "
    "GhostBottleneck GhostConv PSA RepNCSPELAN4 SCDown SPP SPPELAN SPPF nn.ConvTranspose2d",
    "c1, c2, n": "A2C2f BottleneckCSP C1 C2 C2PSA C2f C2fCIB C2fPSA C3 C3Ghost C3TR C3k2 C3x RepC3",
    "c1": "AIFI CBLinear HGStem",
    "": "CBFuse Concat ResNetLayer",
    "head": "Detect v10Detect",
    _hg_block: "HGBlock",
    (lambda channels, arguments, repeats, width: arguments[1:]): "Index TorchVision",
    (lambda channels, arguments, repeats, width: [channels]): "nn.BatchNorm2d",
}
# Ultralytics has no rule for these. Forks give theirs one, so a user's needs an entry.
_AS_WRITTEN = ("Conv2", "RepConv", "RepVGGDW")
STOCK_RULES = {name: rule for rule, names in _STOCK_NAMES.items() for name in names.split()}


def lineage(name: str, module: Any) -> list[str]:
    """A module's name in the YAML, and those of its class and that class's bases."""
    return [name, *(base.__name__ for base in getattr(module, "__mro__", ()))]


def stock_rule(name: str, module: Any) -> Rule | None:
    """That of the nearest stock module, by name, so that a user's copy of one counts too."""
    name = name.removeprefix("torch.") if name.startswith("torch.nn.") else name
    if name in _AS_WRITTEN and module.__module__.startswith("ultralytics."):
        return ""
    if name in STOCK_RULES or "." not in name:
        return next(
            (STOCK_RULES[base] for base in lineage(name, module) if base in STOCK_RULES), None
        )
    return ""  # as torch's layers are written


def guess_rule(module: Any) -> str:
    """From the names of its parameters. Only ever shown, for the user to confirm."""
    first, second, third = [*_parameters(module), "", "", ""][:3]
    if first == "nc":
        return "head"
    if second in ("c2", "out_channels", "out_channel", "out_ch", "ouc", "oup", "out_planes"):
        return "c1, c2, n" if third == "n" else "c1, c2"
    if "list" in first or first == "channels_in":
        return "channels"
    return "c1" if first else ""


def apply_rule(
    rule: Rule, module: Any, channels: Channels, arguments: list[Any], repeats: int, of: LayerList
) -> Call:
    width = Width(of.width, of.max_channels)
    if callable(rule):
        built = rule(channels, list(arguments), repeats, width)
        if not isinstance(built, list | tuple):
            raise RuleError("its function in ARGUMENTS must return a list of arguments.")
        takes_repeats = repr(built) != repr(rule(channels, list(arguments), repeats + 1, width))
        return Call(list(built), 1 if takes_repeats else repeats)
    if rule in ("", BACKBONE):
        return Call(arguments, repeats)
    if rule in ("channels", "head"):
        channels = channels if isinstance(channels, list) else [channels]
        if rule == "channels":
            return Call([channels, *arguments], repeats)
        # From 8.4, a head also takes two of the YAML's top-level keys.
        if _parameters(module)[len(arguments) :][:2] == ["reg_max", "end2end"]:
            arguments = [*arguments, of.reg_max, of.end2end]
        return Call([*arguments, channels], repeats)
    if not isinstance(channels, int):
        raise RuleError(f'"{rule}" is for a layer with one input, and this has several.')
    if rule == "c1":
        return Call([channels, *arguments], repeats)
    if not arguments or type(arguments[0]) not in (int, float):
        raise RuleError(f'"{rule}" needs a number of output channels as the first argument.')
    start = [channels, width(arguments[0])]
    if rule == "c1, c2, n":
        return Call([*start, repeats, *arguments[1:]], 1)
    return Call([*start, *arguments[1:]], repeats)


def adapt_to_scale(names: list[str], arguments: list[Any], scale: str) -> list[Any]:
    """At their larger scales, YOLO11's blocks nest a C3k, and YOLO12's get a residual."""
    if "C3k2" in names and scale in ("m", "l", "x"):
        return [*arguments[:3], True, *arguments[4:]]
    if "A2C2f" in names and scale in ("l", "x"):
        return [*arguments, True, 1.2]
    return arguments


def _parameters(module: Any) -> list[str]:
    """The named ones, of the first constructor up its bases that does not just pass them on."""
    bases = getattr(module, "__mro__", ())
    for function in [vars(base)["__init__"] for base in bases if "__init__" in vars(base)] or [
        module
    ]:
        parameters = list(inspect.signature(function).parameters.values())[1 if bases else 0 :]
        if not parameters or parameters[0].kind != parameters[0].VAR_POSITIONAL:
            return [parameter.name for parameter in parameters]
    return []
