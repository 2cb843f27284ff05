"""Fusion modes: how a neck joins maps of one size."""

import torch
from torch import Tensor, nn

from repro.models.stock import Conv


class Fusion(nn.Module):
    """Built from its inputs' widths and the width wanted, it takes a list of maps."""

    def __init__(self, widths_in: list[int], width: int) -> None:
        super().__init__()
        self.width = width  # of the output


class Concatenation(Fusion):
    """All the channels side by side, for the next node to narrow."""

    def __init__(self, widths_in: list[int], width: int) -> None:
        super().__init__(widths_in, sum(widths_in))

    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(maps, dim=1)


class NormalisedSum(Fusion):
    """Fast normalised fusion (Tan et al., 2020): one learned weight for each input."""

    def __init__(self, widths_in: list[int], width: int) -> None:
        super().__init__(widths_in, width)
        self.weights = nn.Parameter(torch.ones(len(widths_in)))
        self.adapters = nn.ModuleList(
            nn.Identity() if width_in == width else Conv(width_in, width) for width_in in widths_in
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        weights = self.weights.relu()
        shares = weights / (weights.sum() + 1e-4)
        return _total(
            [share * x for share, x in zip(shares, _each(self.adapters, maps), strict=True)]
        )


class ProjectedSum(Fusion):
    """The sum of a 1×1 convolution of each input."""

    def __init__(self, widths_in: list[int], width: int) -> None:
        super().__init__(widths_in, width)
        self.projections = nn.ModuleList(Conv(width_in, width) for width_in in widths_in)

    def forward(self, maps: list[Tensor]) -> Tensor:
        return _total(_each(self.projections, maps))


class GatedSum(ProjectedSum):
    """The projected inputs, weighted at each pixel by a softmax that they decide."""

    def __init__(self, widths_in: list[int], width: int) -> None:
        super().__init__(widths_in, width)
        self.gate = Conv(len(widths_in) * width, len(widths_in))

    def forward(self, maps: list[Tensor]) -> Tensor:
        maps = _each(self.projections, maps)
        shares = self.gate(torch.cat(maps, dim=1)).softmax(dim=1).split(1, dim=1)
        return _total([share * x for share, x in zip(shares, maps, strict=True)])


def _each(layers: nn.ModuleList, maps: list[Tensor]) -> list[Tensor]:
    return [layer(x) for layer, x in zip(layers, maps, strict=True)]


def _total(maps: list[Tensor]) -> Tensor:
    return sum(maps[1:], start=maps[0])
