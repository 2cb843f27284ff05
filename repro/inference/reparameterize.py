"""Reparameterization for inference: batch norms fused into convolutions, and branches merged."""

from contextlib import suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from repro.devices.cpu.norm import BatchNorm, runs_as_conv
from repro.models.heads import runs_as_stock

Network = TypeVar("Network", bound=nn.Module)

# What RepVGG's authors, and ultralytics, call the method that merges a block's branches in place.
MERGE_METHODS = ("switch_to_deploy", "fuse_convs", "fuse")
_PROBE_SIZE = 16


def reparameterized(network: Network) -> Network:
    """A copy that predicts the same. A block with `fused()` is replaced by what that returns."""
    copy = deepcopy(network).eval()
    # Users' methods for fusing often call `view` on a kernel.
    copy.to(memory_format=torch.contiguous_format)
    _fuse_children(copy)
    return copy.eval().requires_grad_(False)


def _fuse_children(parent: nn.Module) -> None:
    if runs_as_stock(parent) and getattr(parent, "one2one_cv2", None) is not None:
        parent.cv2 = parent.cv3 = None  # type: ignore[assignment]  # they serve only training
    replacements: dict[nn.Module, nn.Module] = {}
    for child in parent.children():
        fused = getattr(child, "fused", None)
        if callable(fused):
            replacements[child] = fused()
        else:
            replacements[child] = _merged(child)
            _fuse_children(replacements[child])
    for name, registered in parent._modules.items():  # one module may have several names
        if registered is not None:
            parent._modules[name] = replacements[registered]
    for conv_name, norm_name in _run_in_a_row(parent):
        conv, norm = parent._modules.get(conv_name), parent._modules.get(norm_name)
        if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d) and _is_plain(conv, norm):
            setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(parent, norm_name, nn.Identity())


def _run_in_a_row(parent: nn.Module) -> list[tuple[str, str]]:
    """Pairs of children of which the second is known to take the first's output."""
    if runs_as_conv(parent):
        return [("conv", "bn")]
    forward = type(parent).forward
    if forward is nn.Sequential.forward or type(parent).__module__ == "timm.models.resnet":
        return list(pairwise(parent._modules))
    return []


def _is_plain(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> bool:
    """A subclass may do more, as timm's adds an activation. So may a hook."""
    has_hooks = conv._forward_hooks or norm._forward_hooks or hasattr(conv, "weight_orig")
    is_plain_norm = type(norm).forward in (nn.BatchNorm2d.forward, BatchNorm.forward)
    return is_plain_norm and norm.running_mean is not None and not has_hooks


@torch.no_grad()
def _merged(block: Any) -> nn.Module:
    """The block as its own methods fuse it, if that is seen to keep its output. Else the block.

    Users' files hold many such methods that their training never called, and that are wrong.
    """
    method = next((name for name in MERGE_METHODS if callable(getattr(block, name, None))), None)
    can_merge = method or hasattr(block, "forward_fuse")
    if not can_merge or runs_as_conv(block) or runs_as_stock(block):
        return block
    with suppress(Exception):
        conv = next(layer for layer in block.modules() if hasattr(layer, "in_channels"))
        shape = (1, conv.in_channels, _PROBE_SIZE, _PROBE_SIZE)
        probe = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        probe = probe.to(next(block.parameters()).device)
        merged = deepcopy(block)
        if method:
            getattr(merged, method)()
        else:
            _fuse_as_ultralytics_does(merged)
        if hasattr(merged, "forward_fuse") and "forward" not in vars(merged):
            merged.forward = merged.forward_fuse
        expected = block(probe.clone())
        if (merged.eval()(probe) - expected).norm() <= 1e-3 * expected.norm():
            return merged
    return block


def _fuse_as_ultralytics_does(block: Any) -> None:
    """For its `ConvTranspose`, and users' copies of its `Conv`, whose `forward_fuse` skips `bn`."""
    name = "conv_transpose" if hasattr(block, "conv_transpose") else "conv"
    conv = fuse_conv_bn_eval(getattr(block, name), block.bn, transpose=name != "conv")
    setattr(block, name, conv)
    block.bn = nn.Identity()
