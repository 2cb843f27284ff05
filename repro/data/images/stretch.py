"""From 16-bit, 32-bit and float pixels to 8 bits, keeping their contrast.

A thermal frame uses a few hundred of its 65,536 values. Scaling from its minimum to its maximum
lets one dead pixel flatten it, and clipping at percentiles turns small hot targets into white
blobs. So the tails are squeezed, by Reinhard's x / (1 + x), and nothing is clipped.
"""

import numpy as np

from repro.arrays import Array

STRETCH_RULE = (
    "Each is stretched to 8 bits from its own minimum to its maximum, linearly over the middle 98% "
    "of its values and ever less steeply beyond, unless those already span half the 16-bit range."
)


def stretch_to_8_bits(pixels: Array) -> Array:
    """The same shape in uint8, with one curve for all channels. NaN is black."""
    values = pixels[np.isfinite(pixels)]
    if not values.size or (darkest := values.min()) == (brightest := values.max()):
        return np.zeros(pixels.shape, np.uint8)
    low, high, width = _middle(values, darkest, brightest)

    def curve(value: Array) -> Array:
        value = np.clip(value, darkest, brightest).astype(np.float64)
        inside = value.clip(low, high)
        excess = value - inside
        return (inside - low) / width + excess / (width + abs(excess))

    def levels(value: Array) -> Array:
        black, white = curve(np.array([darkest, brightest]))
        share = np.nan_to_num((curve(value) - black) / (white - black))
        return (255 * share).round().astype(np.uint8)

    if pixels.dtype != np.uint16:
        return levels(pixels)
    if high - low >= 2**15:  # an ordinary picture, which uses the range that it has
        return (pixels >> 8).astype(np.uint8)
    return levels(np.arange(2**16))[pixels]  # a lookup table, for speed and memory


def _middle(values: Array, darkest: float, brightest: float) -> tuple[float, float, float]:
    """The 1st and 99th percentiles, and a width for the curve that is never 0."""
    # The two extremes are left out, since a no-data border or a saturated sky can be any share.
    between = values[(darkest < values) & (values < brightest)]
    low, high = np.percentile(between if between.size else values, [1, 99], method="nearest")
    low, high = float(low), float(high)
    if low < high:
        return low, high, high - low
    return low, high, float(np.median(abs(values[values != low].astype(np.float64) - low)))
