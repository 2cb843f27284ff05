"""Reparameterization for inference: batch norms fused into convolutions, and branches merged."""

from copy import deepcopy
from itertools import pairwise
from typing import TypeVar

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from repro.devices.cpu.norm import LeanConv
from repro.models.stock import Conv

Network = TypeVar("Network", bound=nn.Module)


def reparameterized(network: Network) -> Network:
    """A copy with the same outputs in evaluation. A block with `fused()` is replaced by that."""
    copy = deepcopy(network).eval()
    _fuse_children(copy)
    return copy.eval().requires_grad_(False)


def _fuse_children(parent: nn.Module) -> None:
    for name, child in parent.named_children():
        fused = getattr(child, "fused", None)
        if callable(fused):
            setattr(parent, name, fused())
        else:
            _fuse_children(child)
    # Only in these are the children known to run in the order in which they are listed.
    in_order = type(parent).forward in (nn.Sequential.forward, Conv.forward, LeanConv.forward)
    if in_order or type(parent).__module__ == "timm.models.resnet":
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
