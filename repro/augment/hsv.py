"""Colour jitter as ultralytics 8.0 does it, down to the whole steps of OpenCV's 8-bit HSV."""

import torch
from torch import Tensor

_CIRCLE = 180  # OpenCV's hues


def augment_hsv(images: Tensor, gains: Tensor) -> Tensor:
    """Multiply by (n, 3) HSV gains. Takes (n, 3, h, w) RGB in [0, 255], and gives it in [0, 1]."""
    hue_gain, saturation_gain, value_gain = gains[..., None, None].unbind(1)
    hue, saturation, value = _to_hsv(*images.unbind(1))
    hue.mul_(hue_gain).floor_()
    saturation.mul_(saturation_gain).floor_().clamp_(max=255)
    value.mul_(value_gain).floor_().clamp_(max=255)
    return _to_rgb(hue, saturation, value).div_(255)


def _to_hsv(red: Tensor, green: Tensor, blue: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    high, low = torch.maximum(green, blue), torch.minimum(green, blue)
    value, least = torch.maximum(red, high), torch.minimum(red, low)
    chroma = value - least
    # Going from red to cyan, the three differences fill up in turn, a sixth of the circle each.
    # The other half of the circle is the mirror image, so no pixel needs a branch.
    from_red = high.sub_(least).add_(value - red).add_(low.sub_(least))
    sixths = from_red.mul_((green - blue).add_(0.5).sign_())
    sixths.addcmul_((sixths + chroma).clamp_(-1, 0), chroma, value=-6)  # into [-1, 5) × chroma
    hue = _divide(sixths, chroma, _CIRCLE // 6)
    return hue.sub_(hue.clamp(-1, 0), alpha=_CIRCLE), _divide(chroma, value, 255), value


def _divide(part: Tensor, whole: Tensor, scale: int) -> Tensor:
    """`scale` × `part` / `whole`, rounded as OpenCV's 12-bit fixed point rounds it."""
    reciprocal = whole.clamp(min=1).reciprocal_().mul_(scale * 4096).round_()
    return reciprocal.mul_(part).add_(2048).div_(4096).floor_()


def _to_rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """A channel is full within a sixth of the circle of its own hue, and fades over the next."""
    own_hues = torch.arange(3, device=hue.device)[:, None, None] / 3
    turns = hue.div_(_CIRCLE)[:, None] - own_hues
    fade = turns.sub_(turns.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    chroma = saturation.mul_(value).div_(255)
    return torch.addcmul(value[:, None], fade, chroma[:, None], value=-1).round_()
