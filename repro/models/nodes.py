"""Nodes: the blocks that work on one level of a backbone or neck."""

import torch
from torch import Tensor, nn

from repro.models.dbb import DiverseBranchBlock
from repro.models.stock import C3, C2f, C3Ghost, Conv, GhostBottleneck


class C2fGhost(C2f):
    """C2f whose units are Ghost bottlenecks (Han et al., 2020)."""

    def __init__(self, width_in: int, width: int, repeats: int, shortcut: bool) -> None:
        super().__init__(width_in, width, n=0)
        self.cv2 = Conv((2 + repeats) * self.c, width)
        self.m = nn.ModuleList(GhostBottleneck(self.c, self.c) for _ in range(repeats))


class C2fDBB(C2f):
    """C2f with a diverse branch block for each 3×3 convolution."""

    def __init__(self, width_in: int, width: int, repeats: int, residual: bool) -> None:
        super().__init__(width_in, width, repeats, residual)
        for unit in self.m:
            unit.cv1, unit.cv2 = DiverseBranchBlock(self.c), DiverseBranchBlock(self.c)


class GSConv(nn.Module):
    """Half the channels from a convolution and half from a depthwise one (Li et al., 2022)."""

    def __init__(self, width_in: int, width: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        half = width // 2
        self.dense = Conv(width_in, half, kernel, stride)
        self.depthwise = Conv(half, half, 5, g=half)

    def forward(self, x: Tensor) -> Tensor:
        dense = self.dense(x)
        both = torch.cat([dense, self.depthwise(dense)], dim=1)
        return torch.cat([both[:, 0::2], both[:, 1::2]], dim=1)


class GSUnit(nn.Module):
    """Two GSConvs beside a linear shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.main = nn.Sequential(GSConv(width, width), GSConv(width, width, 3))
        self.shortcut = Conv(width, width, act=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + self.shortcut(x)


class VoVGSCSP(nn.Module):
    """The cross-stage block of slim-neck (Li et al., 2022)."""

    def __init__(self, width_in: int, width: int, repeats: int, shortcut: bool) -> None:
        super().__init__()
        half = width // 2
        self.deep = nn.Sequential(Conv(width_in, half), *(GSUnit(half) for _ in range(repeats)))
        self.shallow = Conv(width_in, half)
        self.merge = Conv(2 * half, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.shallow(x), self.deep(x)], dim=1))


def c3(in_channels: int, out_channels: int, repeats: int, shortcut: bool) -> nn.Module:
    """Its units are residual even in a neck, as are those of the Ghost nodes and VoVGSCSP."""
    return C3(in_channels, out_channels, repeats)


def c3ghost(in_channels: int, out_channels: int, repeats: int, shortcut: bool) -> nn.Module:
    return C3Ghost(in_channels, out_channels, repeats)
