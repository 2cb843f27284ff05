"""Batch norm that stays accurate in the channels-last layout on a CPU.

That layout makes convolutions much faster. But torch's CPU kernel for it adds up each channel in
one float32, and on 640-pixel batches with a grey border its outputs are off by 0.01 or more. Here
each column of the image is summed apart, which is a few thousand terms in place of a million.
"""

from typing import Any

import torch
from torch import Tensor, nn

_MOST_TERMS = 2**12  # in a sum that torch's own kernel gets right


class BatchNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        terms = x.numel() // self.num_features
        at_risk = self.training and x.is_cpu and terms > _MOST_TERMS
        if (
            not at_risk
            or self.momentum is None
            or torch.compiler.is_compiling()
            or x.is_contiguous()
        ):
            return super().forward(x)
        assert self.running_mean is not None
        assert self.running_var is not None
        assert self.num_batches_tracked is not None
        with torch.no_grad():
            by_column = torch.batch_norm_update_stats(_columns(x), None, None, 0.0)
            means, variances = (part.view(-1, self.num_features) for part in by_column)
            mean = means.mean(0)
            variance = (variances + (means - mean).square()).mean(0)
            self.num_batches_tracked.add_(1)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * (terms / (terms - 1)), self.momentum)
        return _Normalise.apply(x, self.weight, self.bias, mean, variance, self.eps)


def use_our_norms(parent: nn.Module) -> None:
    """Replace every plain batch norm in a freshly built network."""
    for name, child in parent.named_children():
        if type(child) is nn.BatchNorm2d and child.affine and child.track_running_stats:
            norm = BatchNorm(child.num_features, child.eps, child.momentum)
            norm.load_state_dict(child.state_dict())
            setattr(parent, name, norm)
        else:
            use_our_norms(child)


def _columns(x: Tensor) -> Tensor:
    """(images × height, width × channels), which is the same memory."""
    return x.permute(0, 2, 3, 1).flatten(2).flatten(0, 1)


class _Normalise(torch.autograd.Function):
    """Batch norm, given the batch's own mean and variance."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, (var + eps).rsqrt())
        return nn.functional.batch_norm(x, mean, var, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_std = ctx.saved_tensors
        width, terms = x.shape[3], x.numel() // len(weight)
        repeated = [part.repeat(width) for part in (weight, mean, inverse_std)]
        _, *by_column = torch.ops.aten.native_batch_norm_backward(
            _columns(gradient), _columns(x), repeated[0], None, None, *repeated[1:],
            True, 0.0, [False, True, True],
        )  # fmt: skip
        of_weight, of_bias = (part.view(width, -1).sum(0) for part in by_column)
        # With x̂ the normalised input: scale · (gradient − (x̂ · of_weight + of_bias) / terms).
        scale = weight * inverse_std
        slope, offset = -scale * inverse_std * of_weight / terms, -scale * of_bias / terms
        of_x = nn.functional.batch_norm(x, mean, torch.full_like(mean, 0.5), slope, offset, eps=0.5)
        return of_x.addcmul_(gradient, scale[:, None, None]), of_weight, of_bias, None, None, None
