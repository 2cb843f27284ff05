"""The size and cost of a network."""

import thop
import torch
from torch import nn

STANDARD_SIZE = 640  # the input at which papers state GFLOPs


def parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def gflops(network: nn.Module, imgsz: int = STANDARD_SIZE) -> float:
    """Twice thop's count of multiply-accumulates for one real image, in billions."""
    image = torch.zeros(1, 3, imgsz, imgsz, device=next(network.parameters()).device)
    operations, _ = thop.profile(network, (image,), verbose=False)
    return 2 * operations / 1e9
