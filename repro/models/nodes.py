"""Nodes: the blocks that work on one level of a backbone or neck."""

import torch
from torch import Tensor, nn

from repro.models.dbb import DiverseBranchBlock
from repro.models.stock import C3, C2f, C3Ghost, Conv, GhostBottleneck


class C2fGhost(C2f):
    """C2f with Ghost bottlenecks (Han et al., 2020)."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, shortcut: bool) -> None:
        super().__init__(in_channels, out_channels, n=0)
        self.cv2 = Conv((2 + repeats) * self.c, out_channels)
        self.m = nn.ModuleList(GhostBottleneck(self.c, self.c) for _ in range(repeats))


class C2fDBB(C2f):
    """C2f with a diverse branch block for each 3×3 convolution."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, shortcut: bool) -> None:
        super().__init__(in_channels, out_channels, repeats, shortcut)
        for bottleneck in self.m:
            bottleneck.cv1, bottleneck.cv2 = DiverseBranchBlock(self.c), DiverseBranchBlock(self.c)


class GSConv(nn.Module):
    """Half the channels from a convolution and half from a depthwise one (Li et al., 2022)."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1
    ) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.dense = Conv(in_channels, hidden_channels, kernel, stride)
        self.depthwise = Conv(hidden_channels, hidden_channels, 5, g=hidden_channels)

    def forward(self, x: Tensor) -> Tensor:
        dense = self.dense(x)
        stacked = torch.cat([dense, self.depthwise(dense)], dim=1)
        return torch.cat([stacked[:, 0::2], stacked[:, 1::2]], dim=1)  # channel shuffle


class GSBottleneck(nn.Module):
    """Two GSConvs beside a linear shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.main = nn.Sequential(GSConv(channels, channels), GSConv(channels, channels, 3))
        self.shortcut = Conv(channels, channels, act=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + self.shortcut(x)


class VoVGSCSP(nn.Module):
    """The cross-stage block of slim-neck (Li et al., 2022)."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, shortcut: bool) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.deep = nn.Sequential(
            Conv(in_channels, hidden_channels),
            *(GSBottleneck(hidden_channels) for _ in range(repeats)),
        )
        self.shallow = Conv(in_channels, hidden_channels)
        self.merge = Conv(2 * hidden_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.shallow(x), self.deep(x)], dim=1))


def c3(in_channels: int, out_channels: int, repeats: int, shortcut: bool) -> nn.Module:
    """Its bottlenecks are residual even in a neck, as in the Ghost nodes and VoVGSCSP."""
    return C3(in_channels, out_channels, repeats)


def c3ghost(in_channels: int, out_channels: int, repeats: int, shortcut: bool) -> nn.Module:
    return C3Ghost(in_channels, out_channels, repeats)
