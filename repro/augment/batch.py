"""What a detector is trained on."""

from typing import NamedTuple

from torch import Tensor

from repro.arrays import Array


class Labels(NamedTuple):
    """The gt boxes of a batch, in image order. They stay on the host."""

    image: Array  # (objects,): an index into the batch
    label: Array  # (objects,)
    boxes: Array  # (objects, 4): float32 xyxy in the network input's pixels


class Batch(NamedTuple):
    images: Tensor  # (images, 3, height, width): RGB in [0, 1], in the device's `memory_format`
    labels: Labels
