"""Batch norm that stays accurate in the channels-last layout on a CPU, and saves memory there.

That layout makes convolutions much faster. But torch's CPU kernel for it adds up each channel in
one float32, and on 640-pixel batches with a grey border its outputs are off by 0.01 or more. Here
each column of the image is summed apart, which is a few thousand terms in place of a million.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from repro.models.stock import Conv

_MOST_TERMS = 2**12  # in a sum that torch's own kernel gets right


class BatchNorm(nn.BatchNorm2d):
    def at_risk(self, x: Tensor) -> bool:
        """Whether torch would lose accuracy on this input."""
        plain = not self.training or self.momentum is None or torch.compiler.is_compiling()
        large = x.numel() > _MOST_TERMS * self.num_features
        return not plain and x.is_cpu and large and not x.is_contiguous()

    def forward(self, x: Tensor, then_silu: bool = False) -> Tensor:
        """`then_silu` is only for inputs that are at risk."""
        if not self.at_risk(x):
            return super().forward(x)
        assert self.momentum is not None
        assert self.running_mean is not None
        assert self.running_var is not None
        assert self.num_batches_tracked is not None
        with torch.no_grad():
            terms = x.numel() // self.num_features
            by_column = torch.batch_norm_update_stats(_columns(x), None, None, 0.0)
            means, variances = (part.view(-1, self.num_features) for part in by_column)
            mean = means.mean(0)
            variance = (variances + (means - mean).square()).mean(0)
            self.num_batches_tracked.add_(1)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * (terms / (terms - 1)), self.momentum)
        return _Normalise.apply(x, self.weight, self.bias, mean, variance + self.eps, then_silu)


class LeanConv(Conv):
    """A `Conv` that keeps nothing between its norm and its SiLU, saving a third of its memory."""

    def __init__(self, block: Conv) -> None:
        nn.Module.__init__(self)
        self.conv, self.bn, self.act = block.conv, block.bn, block.act

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if isinstance(self.bn, BatchNorm) and self.bn.at_risk(x):
            return self.bn(x, then_silu=True)
        return self.act(self.bn(x))


def use_cpu_norms(parent: nn.Module) -> None:
    """Replace every plain batch norm in a freshly built network."""
    for name, child in parent.named_children():
        use_cpu_norms(child)
        if type(child) is nn.BatchNorm2d and child.affine and child.track_running_stats:
            norm = BatchNorm(child.num_features, child.eps, child.momentum)
            norm.load_state_dict(child.state_dict())
            setattr(parent, name, norm)
        elif type(child) is Conv and type(child.act) is nn.SiLU:
            setattr(parent, name, LeanConv(child))


def _columns(x: Tensor) -> Tensor:
    """(images × height, width × channels), which is the same memory."""
    return x.permute(0, 2, 3, 1).flatten(2).flatten(0, 1)


def _affine(x: Tensor, mean: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """(x − mean) · scale + shift by channel, in one pass."""
    return F.batch_norm(x, mean, torch.full_like(mean, 0.5), scale, shift, eps=0.5)


class _Normalise(torch.autograd.Function):
    """Batch norm given the batch's own statistics, and the SiLU that may follow it."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, silu: bool
    ) -> Tensor:
        inverse_std = var.rsqrt()
        scale, ctx.silu = weight * inverse_std, silu
        ctx.save_for_backward(x, scale, bias, mean, inverse_std)
        normed = _affine(x, mean, scale, bias)
        return F.silu(normed, inplace=True) if silu else normed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, bias, mean, inverse_std = ctx.saved_tensors
        if ctx.silu:
            normed = _affine(x, mean, scale, bias)
            gradient = torch.ops.aten.silu_backward(gradient, normed, grad_input=normed)
        width, terms = x.shape[3], x.numel() // len(scale)
        repeated = [part.repeat(width) for part in (scale, mean, inverse_std)]
        _, *by_column = torch.ops.aten.native_batch_norm_backward(
            _columns(gradient), _columns(x), repeated[0], None, None, *repeated[1:],
            True, 0.0, [False, True, True],
        )  # fmt: skip
        of_weight, of_bias = (part.view(width, -1).sum(0) for part in by_column)
        # With x̂ the normalised input: scale · (gradient − (x̂ · of_weight + of_bias) / terms).
        of_x = _affine(x, mean, -scale * inverse_std * of_weight / terms, -scale * of_bias / terms)
        return of_x.addcmul_(gradient, scale[:, None, None]), of_weight, of_bias, None, None, None
