"""A network's parameter count and GFLOPs."""

from copy import deepcopy

import thop
import torch
from torch import nn

GFLOPS_IMGSZ = 640  # the input size at which papers state GFLOPs


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_gflops(network: nn.Module, imgsz: int = GFLOPS_IMGSZ) -> float:
    """Twice thop's count of multiply-accumulates for one full-size image, in billions."""
    device = next(network.parameters()).device
    image = torch.zeros(1, imgsz, imgsz, 3, device=device).permute(0, 3, 1, 2)
    # A copy, since a forward pass leaves caches that `.to()` does not move, such as the anchors.
    macs, _ = thop.profile(deepcopy(network), (image,), verbose=False)
    return 2 * macs / 1e9
