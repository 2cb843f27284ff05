"""HSV jitter as ultralytics 8.0 does it, down to the rounding of OpenCV's 8-bit HSV.

The plain algorithm, on one (h, w, 3) uint8 image:

    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV) * gains
    hsv[..., 0] %= 180
    image = cv2.cvtColor(hsv.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)

Here it runs on a batch of (n, h, w) float planes, in place and with no branch for any pixel.
"""

import torch
from torch import Tensor

_HUE_RANGE = 180  # OpenCV's 8-bit hue is in units of 2°


def augment_hsv(images: Tensor, gains: Tensor) -> Tensor:
    """Multiply (n, 3, h, w) RGB in [0, 255] by (n, 3) HSV gains."""
    hue_gain, saturation_gain, value_gain = gains[..., None, None].unbind(1)
    hue, saturation, value = _rgb_to_hsv(*images.unbind(1))
    hue.mul_(hue_gain).floor_()
    saturation.mul_(saturation_gain).floor_().clamp_(max=255)
    value.mul_(value_gain).floor_().clamp_(max=255)
    return _hsv_to_rgb(hue, saturation, value)


def _rgb_to_hsv(red: Tensor, green: Tensor, blue: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    max_gb, min_gb = torch.maximum(green, blue), torch.minimum(green, blue)
    value, min_rgb = torch.maximum(red, max_gb), torch.minimum(red, min_gb)
    chroma = value - min_rgb
    # The usual formula has a case for each channel being the largest. Instead: from red to cyan,
    # these three differences grow from 0 to `chroma` in turn, over a sixth of the hue circle each.
    # The other half of the circle, where blue exceeds green, is the mirror image.
    from_red = max_gb.sub_(min_rgb).add_(value - red).add_(min_gb.sub_(min_rgb))
    sixths = from_red.mul_((green - blue).add_(0.5).sign_())
    sixths.addcmul_((sixths + chroma).clamp_(-1, 0), chroma, value=-6)  # into [-1, 5) × chroma
    hue = _fixed_point_divide(sixths, chroma, _HUE_RANGE // 6)
    hue.sub_(hue.clamp(-1, 0), alpha=_HUE_RANGE)  # wrap negative hues around
    return hue, _fixed_point_divide(chroma, value, 255), value


def _fixed_point_divide(numerator: Tensor, denominator: Tensor, scale: int) -> Tensor:
    """`scale` × `numerator` / `denominator`, rounded as OpenCV's 12-bit fixed point rounds it."""
    reciprocal = denominator.clamp(min=1).reciprocal_().mul_(scale * 4096).round_()
    return reciprocal.mul_(numerator).add_(2048).div_(4096).floor_()


def _hsv_to_rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """A channel is `value` within 60° of its primary's hue, and `value − chroma` beyond 120°."""
    primary_hues = torch.arange(3, device=hue.device)[:, None, None] / 3
    turns = hue.div_(_HUE_RANGE)[:, None] - primary_hues  # (n, 3, h, w)
    fade = turns.sub_(turns.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    chroma = saturation.mul_(value).div_(255)
    return torch.addcmul(value[:, None], fade, chroma[:, None], value=-1).round_()
