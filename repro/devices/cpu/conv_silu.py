"""A convolution and its SiLU as one oneDNN kernel, as torch.compile would make them on a CPU."""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from repro.devices.cpu.norm import runs_as_conv


def fuse_conv_silu(network: nn.Module) -> None:
    """For inference, once batch norms are fused. Each block keeps its children as they are."""
    if torch.backends.mkldnn.is_available():
        for block in filter(_is_conv_then_silu, network.modules()):
            block.forward = MethodType(_conv_silu, block)


def _is_conv_then_silu(block: Any) -> bool:
    if not runs_as_conv(block) or "forward" in vars(block):
        return False
    children = block.conv, block.bn, block.act
    return (
        [type(child) for child in children] == [nn.Conv2d, nn.Identity, nn.SiLU]
        and not any(child._forward_hooks or child._forward_pre_hooks for child in children)
        and block.conv.padding_mode == "zeros"
        and not isinstance(block.conv.padding, str)
    )


def _conv_silu(block: Any, x: Tensor) -> Tensor:
    conv = block.conv
    geometry = conv.padding, conv.stride, conv.dilation, conv.groups
    return torch.ops.mkldnn._convolution_pointwise(
        x, conv.weight, conv.bias, *geometry, "swish", [], ""
    )
