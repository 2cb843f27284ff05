"""Batch norm that stays accurate in the channels-last layout on a CPU, and saves memory there.

That layout makes convolutions much faster. But torch's CPU kernel for it adds up each channel in
one float32, and on 640-pixel batches with a grey border its outputs are off by 0.01 or more. Here
each column of the image is summed apart, which is a few thousand terms in place of a million.

The plain algorithm takes the mean and variance of (n, c, h, w) over n, h and w. Here torch's kernel
takes them over the rows of the same memory seen as (n × h, w × c), and the (w, c) results are
combined: the mean of the means, and the mean of the variances plus the variance of the means.
"""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from repro.models.stock import Conv
from repro.plugins.blame import PACKAGE_PREFIX

_MAX_ACCURATE_TERMS = 2**12  # in a sum that torch's own kernel gets right


class BatchNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor, fuse_silu: bool = False) -> Tensor:
        """`fuse_silu` applies a SiLU too. It is only for inputs that need column sums."""
        if not _needs_column_sums(self, x):
            return nn.BatchNorm2d.forward(self, x)
        assert self.momentum is not None
        assert self.running_mean is not None
        assert self.running_var is not None
        assert self.num_batches_tracked is not None
        with torch.no_grad():
            terms = x.numel() // self.num_features
            by_column = torch.batch_norm_update_stats(_as_columns(x), None, None, 0.0)
            means, variances = (stat.view(-1, self.num_features) for stat in by_column)
            mean = means.mean(0)
            variance = (variances + (means - mean).square()).mean(0)
            self.num_batches_tracked.add_(1)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * (terms / (terms - 1)), self.momentum)
        return _BatchNormFunction.apply(
            x, self.weight, self.bias, mean, variance + self.eps, fuse_silu
        )


class LeanConv(Conv):
    """A `Conv` that saves a third of its memory by recomputing its norm's output in backward."""

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if _needs_column_sums(self.bn, x) and _can_fuse_silu(self.bn, self.act):
            return self.bn(x, fuse_silu=True)
        return self.act(self.bn(x))


def use_cpu_norms(module: nn.Module, keep_types: bool = False) -> None:
    """Give every plain batch norm and `Conv` our `forward`, in place.

    Inside a user's module they keep their types too, since its code may ask `type(m) is ...`.
    """
    keep_types = keep_types or type(module).__module__.startswith(PACKAGE_PREFIX)
    for child in module.children():
        use_cpu_norms(child, keep_types)
    ours: Any
    if type(module) is nn.BatchNorm2d and module.affine and module.track_running_stats:
        ours = BatchNorm
    elif type(module).forward is Conv.forward:  # as in `DWConv`
        ours = LeanConv
    else:
        return
    if "forward" in vars(module):
        return
    if type(module) is ours.__base__ and not keep_types:
        module.__class__ = ours
    else:
        module.forward = MethodType(ours.forward, module)


def _needs_column_sums(norm: nn.Module, x: Tensor) -> bool:
    """Whether torch would lose accuracy on this input."""
    if torch.compiler.is_compiling() or not (norm.training and isinstance(norm, nn.BatchNorm2d)):
        return False
    if norm.momentum is None or not norm.track_running_stats:
        return False
    large = x.numel() > _MAX_ACCURATE_TERMS * norm.num_features
    return x.is_cpu and large and not x.is_contiguous()


def _can_fuse_silu(norm: nn.Module, act: nn.Module) -> bool:
    """Either may have been replaced since the network was built, or be watched by a hook."""
    is_ours = getattr(norm.forward, "__func__", None) is BatchNorm.forward
    return is_ours and type(act) is nn.SiLU and not (norm._forward_hooks or act._forward_hooks)


def _as_columns(x: Tensor) -> Tensor:
    """(images × height, width × channels), which is the same memory."""
    return x.permute(0, 2, 3, 1).flatten(2).flatten(0, 1)


def _affine(x: Tensor, mean: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """(x − mean) · scale + shift by channel, in one pass: a batch norm with var + eps = 1."""
    return F.batch_norm(x, mean, torch.full_like(mean, 0.5), scale, shift, eps=0.5)


class _BatchNormFunction(torch.autograd.Function):
    """Batch norm given the batch's own statistics, and the SiLU that may follow it."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, silu: bool
    ) -> Tensor:
        inverse_std = var.rsqrt()
        scale = weight * inverse_std
        ctx.silu = silu
        ctx.save_for_backward(x, scale, bias, mean, inverse_std)
        normed = _affine(x, mean, scale, bias)
        return F.silu(normed, inplace=True) if silu else normed

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, bias, mean, inverse_std = ctx.saved_tensors
        if ctx.silu:
            normed = _affine(x, mean, scale, bias)
            grad_output = torch.ops.aten.silu_backward(grad_output, normed, grad_input=normed)
        width, terms = x.shape[3], x.numel() // len(scale)
        _, weight_by_column, bias_by_column = torch.ops.aten.native_batch_norm_backward(
            _as_columns(grad_output),
            _as_columns(x),
            weight=scale.repeat(width),
            running_mean=None,
            running_var=None,
            save_mean=mean.repeat(width),
            save_invstd=inverse_std.repeat(width),
            train=True,
            eps=0.0,
            output_mask=[False, True, True],
        )
        grad_weight = weight_by_column.view(width, -1).sum(0)
        grad_bias = bias_by_column.view(width, -1).sum(0)
        # For the normalised input x̂: scale · (grad_output − (x̂ · grad_weight + grad_bias) / terms)
        grad_input = _affine(
            x, mean, -scale * inverse_std * grad_weight / terms, -scale * grad_bias / terms
        )
        grad_input.addcmul_(grad_output, scale[:, None, None])
        return grad_input, grad_weight, grad_bias, None, None, None


def runs_as_conv(block: nn.Module) -> bool:
    """Whether its class computes what ultralytics' `Conv` does: `conv`, `bn`, then `act`."""
    return type(block).forward in (Conv.forward, LeanConv.forward)
