"""Building a network from a layer list.

Each layer is run on a blank image as soon as it is built. So channels and strides are measured,
and a shape error is found at the layer that causes it.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_leaves, tree_map_only

from repro.errors import InputError
from repro.models.arguments import BACKBONE, RuleError, adapt_to_scale, apply_rule, lineage
from repro.models.heads import HeadError, run_head, runs_as_stock
from repro.models.layer_modules import (
    argument_value,
    building_a_head,
    default_activation,
    find_module,
    find_rule,
)
from repro.models.layer_network import (
    BACKBONE_LAYERS,
    BuiltLayer,
    LayerNetwork,
    as_list,
    gather_inputs,
    shape_text,
    store_output,
)
from repro.models.stock import SPPF, Conv, Detect
from repro.models.tensors import tensors_in
from repro.models.yolo import initialise
from repro.plugins.blame import PACKAGE_PREFIX, users_error
from repro.plugins.loading import loaded_names
from repro.progress import notice_once
from repro.recipes.layer_list import Layer, refuse_other_tasks
from repro.recipes.run_spec import RunSpec

PROBE_SIZE = 256
MAX_PARAMETERS = 1_000_000_000
MAX_TENSORS = 20_000
MAX_MAP_VALUES = 200_000_000  # in all the layers' outputs for the probe
_DEPTHWISE_HEAD_AFTER = {"C3k2", "A2C2f", "C2fCIB"}  # any of these gives `Detect` YOLO11's form
_OLD_DETECT_HINT = (
    "\nIf its base class had that in your release of ultralytics, copy that class, such as Detect, "
    "into the modules file."
)


def build_layer_network(spec: RunSpec, classes: int) -> LayerNetwork:
    """The spec's plug-ins must be loaded. A fault is reported at the user's line."""
    return _Builder(spec, classes).network()


class _Builder:
    def __init__(self, spec: RunSpec, classes: int) -> None:
        assert spec.layer_list
        self.list, self.classes, self.plugins = spec.layer_list, classes, spec.plugins.values()
        self.users_names = loaded_names(spec.model.modules) if spec.model.modules else {}
        self.modules: list[nn.Module] = []
        self.built: list[BuiltLayer] = []
        self.outputs: dict[int, Any] = {-1: torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE)}
        self.module_names: set[str] = set()
        self.doing = self.list.path  # where an error is said to be

    def network(self) -> LayerNetwork:
        try:
            with default_activation(self.list.activation, self.users_names), _size_limited():
                for layer in self.list.layers[:-1]:
                    module, inputs = self._add(layer)
                    self._measure(module, inputs)
                head, features = self._add(self.list.layers[-1], is_head=True)
            return self._finish(head, as_list(features))
        except InputError:
            raise
        except (RuleError, HeadError) as error:
            raise InputError(f"{self.doing.removesuffix(',')}: {error}") from None
        except Exception as error:  # a user's module may raise anything
            cause = users_error(self.plugins, error)
            if isinstance(error, AttributeError) and isinstance(error.obj, Detect | super):
                cause += _OLD_DETECT_HINT
            raise InputError(f"{self.doing} fails.\n{cause}") from None

    def _add(self, layer: Layer, is_head: bool = False) -> tuple[nn.Module, Any]:
        number = max(self.outputs) + 1
        self.doing = layer.place(self.list.path, number)
        sources = self._sources(layer, number)
        inputs = gather_inputs(self.outputs, sources)
        constructor = find_module(layer.module, self.users_names)
        names = lineage(layer.module, constructor)
        refuse_other_tasks(self.list.path, names)
        self.module_names.update(names)
        rule, is_stock_rule = find_rule(layer.module, constructor, self.users_names)

        repeats = layer.repeats
        if repeats > 1:
            repeats = max(round(repeats * self.list.depth), 1)
        arguments = [argument_value(value, self.classes) for value in deepcopy(layer.arguments)]
        arguments, copies = apply_rule(
            rule, constructor, _channels(inputs), arguments, repeats, self.list
        )
        if is_stock_rule:
            arguments = adapt_to_scale(names, arguments, self.list.scale)
        shown = ", ".join(map(repr, arguments))
        self.doing += f", built as {layer.module}({shown}) and given {self._described(sources)},"

        if is_head:
            with building_a_head(constructor, self._has_legacy_head(names)):
                blocks = [constructor(*arguments)]
        else:
            blocks = [constructor(*arguments) for _ in range(max(copies, 1))]
        for block in blocks:
            if not isinstance(block, nn.Module):
                raise RuleError("it is not a torch.nn.Module.")
            if _is_old_sppf(block, arguments):
                block.cv1.act = Conv.default_act  # type: ignore[union-attr]
        self.modules.append(blocks[0] if len(blocks) == 1 else nn.Sequential(*blocks))
        number += BACKBONE_LAYERS - 1 if rule == BACKBONE else 0
        self.built.append(BuiltLayer(number, sources, repeats, shown, layer, rule == BACKBONE))
        return self.modules[-1], inputs

    def _has_legacy_head(self, head_names: list[str]) -> bool:
        if self.list.legacy_head is not None:
            return self.list.legacy_head
        if self.module_names & _DEPTHWISE_HEAD_AFTER:
            return False
        looks_newer = re.search("C3k2|A2C2f|C2PSA", " ".join(self.module_names))
        if looks_newer and "Detect" in head_names and "v10Detect" not in head_names:
            notice_once(
                f"{self.list.path} has no C3k2 of ultralytics', so as there, Detect gets YOLOv8's "
                "class branch. Add `legacy: false` to it for YOLO11's, or `legacy: true` for this."
            )
        return True

    def _sources(self, layer: Layer, number: int) -> int | list[int]:
        def absolute(source: int) -> int:
            counted = source + number if source < 0 else source
            if counted not in self.outputs or (counted < 0 and number > 0):
                raise RuleError(f"it takes layer {source}, which is not one before it.")
            return counted

        inputs = layer.inputs
        return absolute(inputs) if isinstance(inputs, int) else list(map(absolute, inputs))

    def _described(self, sources: int | list[int]) -> str:
        return ", ".join(
            f"{shape_text(self.outputs[source])} from "
            + ("the image" if source < 0 else f"layer {source}")
            for source in tree_leaves(sources)
        )

    @torch.no_grad()
    def _measure(self, module: nn.Module, inputs: Any) -> None:
        module.eval()  # in training mode, it would move batch norm's statistics
        if not any(type(part).__module__.startswith(PACKAGE_PREFIX) for part in module.modules()):
            self._require_room(_shapes_only(module, inputs))
        output = module(inputs)
        if not tensors_in(output):
            raise RuleError("it gives no tensor.")
        self._require_room(output)
        store_output(self.outputs, self.built[-1], output)

    def _require_room(self, output: Any) -> None:
        maps = tensors_in([output, self.outputs])
        if sum(math.prod(x.shape[1:]) for x in maps) > MAX_MAP_VALUES:
            raise RuleError(
                f"with its {shape_text(output)}, the maps of a {PROBE_SIZE}-pixel image pass the "
                f"limit of {MAX_MAP_VALUES:,} values."
            )

    def _finish(self, head: Any, features: list[Tensor]) -> LayerNetwork:
        network = LayerNetwork(self.modules, self.built).eval()
        with torch.no_grad():
            if not (runs_as_stock(head) or hasattr(head, "nc") or hasattr(head, "bias_init")):
                raise HeadError("the last layer must be a detection head, such as `Detect, [nc]`.")
            branches, maps = run_head(head, features)
        box_values, classes = (logits.shape[2] for logits in branches[0])
        if classes != self.classes:
            raise HeadError(f"it has {classes} classes for the data's {self.classes}. Write `nc`.")
        if not box_values or box_values % 4:
            raise HeadError(f"it gives {box_values} values for a box, which is not 4 * reg_max.")
        if len(maps) != getattr(head, "nl", len(maps)):
            raise HeadError(
                f"it gives {len(maps)} maps in training, and has nl = {head.nl}. repro has no loss "
                "for auxiliary outputs, and would predict with them."
            )
        if any(x.shape[2] != x.shape[3] or PROBE_SIZE % x.shape[2] for x in maps):
            raise HeadError(
                f"its maps are {shape_text(maps)} for an image of {PROBE_SIZE} pixels, so their "
                "strides are not whole numbers. Check the padding of the layers before it."
            )
        network.strides = [PROBE_SIZE // x.shape[2] for x in maps]
        network.end2end = len(branches) == 2
        # A side of 1 is global pooling, which takes any size.
        sides = [x.shape[2] for x in tree_leaves(self.outputs) if getattr(x, "ndim", 0) == 4]
        strides = [PROBE_SIZE // side for side in sides if side > 1 and PROBE_SIZE % side == 0]
        network.size_multiple = max(32, *strides, *network.strides)
        # As in ultralytics, a subclass of batch norm keeps its own constants.
        initialise(network, [norm for norm in network.modules() if type(norm) is nn.BatchNorm2d])
        return network.train()


def _shapes_only(module: nn.Module, inputs: Any) -> Any:
    """Its output for a batch of no images, which takes no memory. Not every block allows that."""
    with suppress(Exception):
        return module(tree_map_only(Tensor, lambda x: x[:0], inputs))
    return None


def _channels(maps: Any) -> Any:
    if isinstance(maps, list | tuple):
        return [_channels(x) for x in maps]
    return maps.shape[1] if isinstance(maps, Tensor) and maps.ndim > 1 else None


def _is_old_sppf(block: nn.Module, arguments: list[Any]) -> bool:
    """SPPF lost an activation for YOLO26, whose YAMLs give it more arguments."""
    if not isinstance(block, SPPF) or len(arguments) > 3:
        return False
    return isinstance(getattr(block.cv1, "act", None), nn.Identity)  # a subclass may set its own


@contextmanager
def _size_limited() -> Iterator[None]:
    """Parameters are registered before they are filled, so a huge one is refused at once."""
    sizes: list[int] = []

    def count(module: nn.Module, name: str, parameter: Any) -> None:
        sizes.append(0 if nn.parameter.is_lazy(parameter) else parameter.numel())
        if len(sizes) > MAX_TENSORS or sum(sizes) > MAX_PARAMETERS:
            raise RuleError(
                f"the network passes the limit of {MAX_PARAMETERS:,} parameters, or that of "
                f"{MAX_TENSORS:,} tensors."
            )

    with register_module_parameter_registration_hook(count):
        yield
