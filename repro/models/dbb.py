"""The diverse branch block (Ding et al., 2021), and its reparameterization as one convolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KernelAndBias = tuple[Tensor, Tensor]  # of a convolution


class DiverseBranchBlock(nn.Module):
    """The sum of four branches: 3×3, 1×1, 1×1 then average pooling, and 1×1 then 3×3.

    All are linear in evaluation, and so equal a single 3×3 convolution.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()

        def conv(kernel: int, padding: int = 0) -> nn.Conv2d:
            return nn.Conv2d(channels, channels, kernel, padding=padding, bias=False)

        self.square, self.square_norm = conv(3, padding=1), nn.BatchNorm2d(channels)
        self.point, self.point_norm = conv(1), nn.BatchNorm2d(channels)
        self.before_pool, self.before_pool_norm = conv(1), nn.BatchNorm2d(channels)
        self.pool, self.pool_norm = nn.AvgPool2d(3, stride=1), nn.BatchNorm2d(channels)
        self.mix, self.mix_norm = conv(1), nn.BatchNorm2d(channels)
        self.after_mix, self.after_mix_norm = conv(3), nn.BatchNorm2d(channels)
        nn.init.zeros_(self.mix.weight)  # added to the identity

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pool(_norm_and_pad(self.before_pool_norm, self.before_pool(x)))
        mixed = self.after_mix(_norm_and_pad(self.mix_norm, x + self.mix(x)))
        return F.silu(
            self.square_norm(self.square(x))
            + self.point_norm(self.point(x))
            + self.pool_norm(pooled)
            + self.after_mix_norm(mixed)
        )

    @torch.no_grad()
    def fused(self) -> nn.Module:
        """The equivalent convolution, and the activation."""
        channels = self.square.out_channels
        identity = torch.eye(channels).to(self.square.weight)[..., None, None]
        branches = [
            _fuse_norm(self.square.weight, self.square_norm),
            _fuse_norm(F.pad(self.point.weight, [1] * 4), self.point_norm),
            _fuse_1x1_3x3(
                _fuse_norm(self.before_pool.weight, self.before_pool_norm),
                _fuse_norm(identity.expand(-1, -1, 3, 3) / 9, self.pool_norm),
            ),
            _fuse_1x1_3x3(
                _fuse_norm(identity + self.mix.weight, self.mix_norm),
                _fuse_norm(self.after_mix.weight, self.after_mix_norm),
            ),
        ]
        kernels, biases = zip(*branches, strict=True)
        kernel, bias = torch.stack(kernels).sum(0), torch.stack(biases).sum(0)
        conv = nn.Conv2d(channels, channels, 3, padding=1, device="meta")
        conv.weight, conv.bias = nn.Parameter(kernel), nn.Parameter(bias)
        return nn.Sequential(conv, nn.SiLU())


def _scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - scale * norm.running_mean


def _norm_and_pad(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """Pad with the norm's output for zero, so that the fused block is equal at the border too."""
    x = norm(x)
    pad_value = _scale_and_shift(norm)[1].detach().to(x.dtype)[:, None, None]
    return F.pad(x - pad_value, [1] * 4) + pad_value


def _fuse_norm(kernel: Tensor, norm: nn.BatchNorm2d) -> KernelAndBias:
    scale, shift = _scale_and_shift(norm)
    return kernel * scale[:, None, None, None], shift


def _fuse_1x1_3x3(first: KernelAndBias, second: KernelAndBias) -> KernelAndBias:
    """A 1×1 convolution followed by a 3×3, as one 3×3."""
    kernel_1x1, bias_1x1 = first
    kernel_3x3, bias_3x3 = second
    kernel = torch.einsum("omuv,mi->oiuv", kernel_3x3, kernel_1x1[..., 0, 0])
    return kernel, bias_3x3 + torch.einsum("omuv,m->o", kernel_3x3, bias_1x1)
