"""The size and cost of a network."""

from copy import deepcopy

import thop
import torch
from torch import nn

STANDARD_SIZE = 640  # the input at which papers state GFLOPs


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_gflops(network: nn.Module, imgsz: int = STANDARD_SIZE) -> float:
    """Twice thop's count of multiply-accumulates for one real image, in billions."""
    device = next(network.parameters()).device
    image = torch.zeros(1, imgsz, imgsz, 3, device=device).permute(0, 3, 1, 2)
    # A copy, since a forward pass leaves caches that `.to()` does not move, such as the anchors.
    operations, _ = thop.profile(deepcopy(network), (image,), verbose=False)
    return 2 * operations / 1e9
