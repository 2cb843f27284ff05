"""Attention blocks. Each is built from a number of channels, and keeps the shape of its input."""

from torch import Tensor, nn


class SqueezeExcite(nn.Module):
    """Squeeze-and-excitation (Hu et al., 2018): channel weights from global average pooling."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.squeeze = nn.AdaptiveAvgPool2d(1)
        self.excite = nn.Sequential(
            nn.Linear(channels, channels // reduction, bias=False),
            nn.ReLU(),
            nn.Linear(channels // reduction, channels, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(x).flatten(1))[..., None, None]


class LSKA(nn.Module):
    """Large separable kernel attention (Lau et al., 2024), with a receptive field of 11."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = nn.Sequential(
            nn.Conv2d(channels, channels, (1, 3), padding=(0, 1), groups=channels),
            nn.Conv2d(channels, channels, (3, 1), padding=(1, 0), groups=channels),
            nn.Conv2d(channels, channels, (1, 5), padding=(0, 4), dilation=2, groups=channels),
            nn.Conv2d(channels, channels, (5, 1), padding=(4, 0), dilation=2, groups=channels),
            nn.Conv2d(channels, channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weights(x)
