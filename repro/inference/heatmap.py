"""Heat maps of what a YOLO network's detections rest on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from repro.arrays import Array
from repro.data.cache import scale_image
from repro.devices.tuning import memory_format, move_module
from repro.inference.letterbox import letterbox, letterbox_sizes
from repro.inference.reparameterize import reparameterized
from repro.models.heads import run_head
from repro.models.tensors import OnFunction
from repro.models.yolo import YoloNetwork

_HOTTEST_PERCENTILE = 99.8  # so that one cell does not leave all else cold


class HeatMapper:
    """LayerCAM (Jiang et al., 2021) on the head's inputs, summed over their levels.

    Grad-CAM weighs each channel by its mean gradient, which spreads a small object's heat over all
    that looks like it. LayerCAM weighs each cell by its own: heat = relu(Σ relu(∂y/∂A) × A) over
    the channels of a map A. Here y sums the class logits that score over `min_score`.
    """

    def __init__(
        self, network: YoloNetwork, imgsz: int, min_score: float, device: torch.device
    ) -> None:
        self.network = move_module(reparameterized(network), device)
        self.imgsz, self.min_score, self.device = imgsz, min_score, device

    def __call__(self, image: Array) -> Array:
        """From an RGB image to heat in [0, 1], at the size that the network saw it."""
        scaled = torch.from_numpy(scale_image(image, self.imgsz))
        size = np.array([image.shape[1::-1]])
        canvas = letterbox_sizes(size, self.imgsz, self.network.size_multiple)[0]
        height, width = scaled.shape[:2]
        left, top = pad = (canvas - [width, height]) // 2
        pixels = letterbox([scaled], pad[None], canvas[1], canvas[0], self.device)
        images = pixels.permute(0, 3, 1, 2).contiguous(memory_format=memory_format(self.device))
        heat = self._heat(images / 255)[top : top + height, left : left + width].cpu().numpy()
        hottest = np.percentile(heat, _HOTTEST_PERCENTILE) or heat.max() or 1
        return (heat / hottest).clip(max=1)

    def _heat(self, images: Tensor) -> Tensor:
        maps = [x.detach().requires_grad_() for x in self.network.features(images)]
        with OnFunction(_without_detaching):
            # Clones, since a head may write into its inputs.
            branches = run_head(self.network.head, [x.clone() for x in maps]).branches
        class_logits = branches[-1].class_logits
        confident = class_logits[class_logits.sigmoid() > self.min_score]
        gradients = torch.autograd.grad(confident.sum(), maps, materialize_grads=True)
        levels = [
            (gradient.relu() * x.detach()).sum(1, keepdim=True).relu()
            for gradient, x in zip(gradients, maps, strict=True)
        ]
        resized = [F.interpolate(level, images.shape[2:], mode="bilinear") for level in levels]
        return torch.cat(resized).sum(dim=(0, 1))


def _without_detaching(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A one-to-one branch detaches its inputs, which would leave them no gradient."""
    return args[0] if function is Tensor.detach else function(*args, **kwargs)
