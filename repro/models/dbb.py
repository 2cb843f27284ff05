"""The diverse branch block (Ding et al., 2021), and its collapse into one convolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Affine = tuple[Tensor, Tensor]  # a convolution's kernel and bias


class DiverseBranchBlock(nn.Module):
    """Four linear branches, summed. In evaluation they equal a single 3×3 convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def conv(kernel: int, padding: int = 0) -> nn.Conv2d:
            return nn.Conv2d(width, width, kernel, padding=padding, bias=False)

        self.square, self.square_norm = conv(3, padding=1), nn.BatchNorm2d(width)
        self.point, self.point_norm = conv(1), nn.BatchNorm2d(width)
        self.before_pool, self.before_pool_norm = conv(1), nn.BatchNorm2d(width)
        self.pool, self.pool_norm = nn.AvgPool2d(3, stride=1), nn.BatchNorm2d(width)
        self.mix, self.mix_norm = conv(1), nn.BatchNorm2d(width)
        self.after_mix, self.after_mix_norm = conv(3), nn.BatchNorm2d(width)
        nn.init.zeros_(self.mix.weight)  # added to the identity

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pool(_framed(self.before_pool_norm, self.before_pool(x)))
        mixed = self.after_mix(_framed(self.mix_norm, x + self.mix(x)))
        return F.silu(
            self.square_norm(self.square(x))
            + self.point_norm(self.point(x))
            + self.pool_norm(pooled)
            + self.after_mix_norm(mixed)
        )

    @torch.no_grad()
    def fused(self) -> nn.Module:
        """The equivalent convolution, and the activation."""
        width = self.square.out_channels
        identity = torch.eye(width).to(self.square.weight)[..., None, None]
        branches = [
            _fold(self.square.weight, self.square_norm),
            _fold(F.pad(self.point.weight, [1] * 4), self.point_norm),
            _chain(
                _fold(self.before_pool.weight, self.before_pool_norm),
                _fold(identity.expand(-1, -1, 3, 3) / 9, self.pool_norm),
            ),
            _chain(
                _fold(identity + self.mix.weight, self.mix_norm),
                _fold(self.after_mix.weight, self.after_mix_norm),
            ),
        ]
        kernel, bias = (torch.stack(parts).sum(0) for parts in zip(*branches, strict=True))
        conv = nn.Conv2d(width, width, 3, padding=1, device="meta")
        conv.weight, conv.bias = nn.Parameter(kernel), nn.Parameter(bias)
        return nn.Sequential(conv, nn.SiLU())


def _scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - scale * norm.running_mean


def _framed(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """Normalise, and pad with what the norm makes of zero, so the collapse holds at the edges."""
    x = norm(x)
    frame = _scale_and_shift(norm)[1].detach().to(x.dtype)[:, None, None]
    return F.pad(x - frame, [1] * 4) + frame


def _fold(kernel: Tensor, norm: nn.BatchNorm2d) -> Affine:
    scale, shift = _scale_and_shift(norm)
    return kernel * scale[:, None, None, None], shift


def _chain(point: Affine, square: Affine) -> Affine:
    """A 1×1 convolution followed by a 3×3."""
    kernel = torch.einsum("omuv,mi->oiuv", square[0], point[0][..., 0, 0])
    return kernel, square[1] + torch.einsum("omuv,m->o", square[0], point[1])
