"""A split's cached images, as tensors."""

import torch
from torch import Tensor

from repro.data.cache import ScaledImages

GREY = 114  # of every canvas
_MOST_OF_FREE_MEMORY = 0.4


class Pixels:
    """Resident on a GPU when they fit, and read from the mapped file otherwise."""

    def __init__(self, images: ScaledImages, device: torch.device) -> None:
        self.images, self.device = images, device
        self._flat = torch.from_numpy(images.pixels)
        self._starts, self._sizes = images.starts.tolist(), images.sizes.tolist()
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            if len(self._flat) < _MOST_OF_FREE_MEMORY * free:
                self._flat = self._flat.to(device)

    def __getitem__(self, index: int) -> Tensor:
        """(height, width, 3) uint8."""
        width, height = self._sizes[index]
        return self._flat[self._starts[index] : self._starts[index + 1]].view(height, width, 3)


def grey_canvases(count: int, height: int, width: int, device: torch.device) -> Tensor:
    return torch.full((count, height, width, 3), GREY, dtype=torch.uint8, device=device)


def paste(image: Tensor, canvas: Tensor, left: int, top: int) -> None:
    """Copy an image onto a canvas, less what would lie past its edges."""
    x1, y1 = max(left, 0), max(top, 0)
    x2, y2 = min(left + image.shape[1], canvas.shape[1]), min(top + len(image), len(canvas))
    if x1 < x2 and y1 < y2:
        canvas[y1:y2, x1:x2] = image[y1 - top : y2 - top, x1 - left : x2 - left]
