"""Fusion modes: how a neck joins feature maps of the same size."""

import torch
from torch import Tensor, nn

from repro.models.stock import Conv


class Fusion(nn.Module):
    """Built from the channels of each input and those wanted. It is called with a list of maps."""

    def __init__(self, in_channels: list[int], out_channels: int) -> None:
        super().__init__()
        self.width = out_channels  # the output's channels, which the next node is built for


class Concatenation(Fusion):
    """Keeps every input channel. The next node reduces them to `out_channels`."""

    def __init__(self, in_channels: list[int], out_channels: int) -> None:
        super().__init__(in_channels, sum(in_channels))

    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(maps, dim=1)


class NormalisedSum(Fusion):
    """Fast normalised fusion (Tan et al., 2020): one learned weight for each input."""

    def __init__(self, in_channels: list[int], out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        self.weights = nn.Parameter(torch.ones(len(in_channels)))
        self.adapters = nn.ModuleList(
            nn.Identity() if channels == out_channels else Conv(channels, out_channels)
            for channels in in_channels
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        weights = self.weights.relu()
        weights = weights / (weights.sum() + 1e-4)
        return _weighted_sum(weights.unbind(), _apply_each(self.adapters, maps))


class ProjectedSum(Fusion):
    """The sum of a 1×1 convolution of each input."""

    def __init__(self, in_channels: list[int], out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        self.projections = nn.ModuleList(Conv(channels, out_channels) for channels in in_channels)

    def forward(self, maps: list[Tensor]) -> Tensor:
        return _sum(_apply_each(self.projections, maps))


class GatedSum(ProjectedSum):
    """The projected inputs, weighted at each pixel by a softmax over a 1×1 convolution of them."""

    def __init__(self, in_channels: list[int], out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        self.gate = Conv(len(in_channels) * out_channels, len(in_channels))

    def forward(self, maps: list[Tensor]) -> Tensor:
        maps = _apply_each(self.projections, maps)
        weights = self.gate(torch.cat(maps, dim=1)).softmax(dim=1).split(1, dim=1)
        return _weighted_sum(weights, maps)


def _apply_each(layers: nn.ModuleList, maps: list[Tensor]) -> list[Tensor]:
    return [layer(x) for layer, x in zip(layers, maps, strict=True)]


def _weighted_sum(weights: tuple[Tensor, ...], maps: list[Tensor]) -> Tensor:
    return _sum([weight * x for weight, x in zip(weights, maps, strict=True)])


def _sum(maps: list[Tensor]) -> Tensor:
    return sum(maps[1:], start=maps[0])
