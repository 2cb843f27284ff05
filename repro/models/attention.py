"""Attention blocks. Each is built from a width, and keeps the shape of its input."""

from torch import Tensor, nn


class SqueezeExcite(nn.Module):
    """A weight for each channel, from the means of all channels (Hu et al., 2018)."""

    def __init__(self, width: int, reduction: int = 16) -> None:
        super().__init__()
        self.squeeze = nn.AdaptiveAvgPool2d(1)
        self.excite = nn.Sequential(
            nn.Linear(width, width // reduction, bias=False),
            nn.ReLU(),
            nn.Linear(width // reduction, width, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(x).flatten(1))[..., None, None]


class LSKA(nn.Module):
    """Large separable kernel attention (Lau et al., 2024), with a receptive field of 11."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = nn.Sequential(
            nn.Conv2d(width, width, (1, 3), padding=(0, 1), groups=width),
            nn.Conv2d(width, width, (3, 1), padding=(1, 0), groups=width),
            nn.Conv2d(width, width, (1, 5), padding=(0, 4), dilation=2, groups=width),
            nn.Conv2d(width, width, (5, 1), padding=(4, 0), dilation=2, groups=width),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weights(x)
