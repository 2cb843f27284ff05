"""A network's layers in the order in which they run, each with its inputs, output and cost."""

from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.utils._pytree import tree_leaves

from repro.devices.cpu.norm import BatchNorm, LeanConv
from repro.models.attention import LSKA
from repro.models.backbones import Stages
from repro.models.constructors import Constructions, arguments_text, recorded_constructions
from repro.models.counting import Flops, count_parameters
from repro.models.layer_network import BuiltLayer, LayerNetwork
from repro.models.necks import FusionBlock
from repro.models.stock import SPPF
from repro.models.tracing import Step, Tracer
from repro.models.yolo import Head, YoloNetwork
from repro.runner.audited import AuditedModel

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, Stages, FusionBlock)
_OPENED = ("backbone", "backbone.body", "neck")  # whatever their class, which may be a plug-in's
_NOT_LAYERS = ("transform", "anchor_generator")  # torchvision's
_FAMILIAR_NAMES: dict[type, str] = {LeanConv: "Conv", BatchNorm: "BatchNorm2d", Head: "Detect"}


def describe_layers(model: AuditedModel) -> dict[str, Any]:
    """The totals are an audit's. `other` is the part of them that belongs to no layer."""
    constructions: Constructions = {}
    if model.spec.layer_list:
        network = model.network()
    else:
        with recorded_constructions() as constructions:
            network = model.network()
    built: dict[str, BuiltLayer] = {}
    if isinstance(network, LayerNetwork):
        built = {f"model.{index}": layer for index, layer in enumerate(network.built)}
    tracer = Tracer(list(built or _part_names(network)))
    total = model.flops(network, tracer)
    if isinstance(network, YoloNetwork):  # the head is shown with its decoding
        tracer.steps[-1].shapes = tracer.output_shapes

    layers, seen = [], set[nn.Parameter]()
    for index, step in enumerate(tracer.steps):
        module = network.get_submodule(step.name)
        parameters = set(module.parameters()) - seen  # a shared one counts where it first runs
        seen |= parameters
        layers.append(
            {
                **(
                    _listed(built[step.name])
                    if built
                    else _traced(index, step, module, constructions)
                ),
                "name": step.name,
                "output_shapes": step.shapes,
                "params": sum(parameter.numel() for parameter in parameters),
                **Flops.of_macs(step.counted, step.missed)._asdict(),
            }
        )
    totals = {"params": count_parameters(network), **total._asdict()}
    other = {key: round(totals[key] - sum(layer[key] for layer in layers), 9) for key in totals}
    return {**model.facts(), **totals, "layers": layers, "other": other}


def _part_names(parent: nn.Module, prefix: str = "") -> Iterator[str]:
    for child_name, child in parent.named_children():
        name = prefix + child_name
        if isinstance(child, _CONTAINERS) or (name in _OPENED and list(child.children())):
            yield from _part_names(child, f"{name}.")
        elif not (isinstance(child, nn.Identity) or name in _NOT_LAYERS):
            yield name


def _listed(built: BuiltLayer) -> dict[str, Any]:
    return {
        "number": built.number,
        "inputs": tree_leaves(built.inputs),
        "repeats": built.repeats,
        "module": built.layer.module,
        "arguments": built.arguments,
    }


def _traced(
    number: int, step: Step, module: nn.Module, constructions: Constructions
) -> dict[str, Any]:
    arguments = constructions.get(module, {})
    name = _FAMILIAR_NAMES.get(type(module), type(module).__name__)
    repeats = arguments.get("n", arguments.get("repeats"))
    if isinstance(module, SPPF):  # whose `n` is its number of poolings
        has_lska = any(isinstance(inner, LSKA) for inner in module.modules())
        name, repeats = f"{name}+LSKA" if has_lska else name, 1
    return {
        "number": number,
        "inputs": step.inputs,
        "repeats": repeats if isinstance(repeats, int) else 1,
        "module": name,
        "arguments": arguments_text(module, arguments),
    }
