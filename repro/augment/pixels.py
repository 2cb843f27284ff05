"""A split's cached images, as tensors."""

import numpy as np
import torch
from torch import Tensor

from repro.arrays import Array, offsets_from_counts
from repro.data.cache import ScaledImages
from repro.devices.transfer import pinned_buffer


class Pixels:
    """Resident on a GPU after `upload`, and read from the memory-mapped cache otherwise."""

    def __init__(self, images: ScaledImages, device: torch.device) -> None:
        self.images, self.device = images, device
        self.resident: Tensor | None = None
        self.margin = 3 * (images.imgsz + 1)  # bytes that the warp may read before or after a row
        self._starts, self._sizes = images.starts.tolist(), images.sizes.tolist()
        self._staging = torch.empty(0, dtype=torch.uint8, device=device)

    @property
    def nbytes(self) -> int:
        return len(self.images.pixels)

    def upload(self) -> None:
        resident = torch.empty(self.nbytes + 2 * self.margin, dtype=torch.uint8, device=self.device)
        resident[self.margin : -self.margin].copy_(torch.from_numpy(self.images.pixels))
        self.resident, self._staging = resident, resident.new_empty(0)

    def __getitem__(self, index: int) -> Tensor:
        """(height, width, 3) uint8, wherever the images are."""
        if self.resident is None:
            return torch.from_numpy(self._on_host(index))
        width, height = self._sizes[index]
        start = self.margin + self._starts[index]
        return self.resident[start : start + height * width * 3].view(height, width, 3)

    def crops(self, indices: Array, xyxy: Array) -> tuple[Tensor, Array, Array]:
        """Make these parts of images readable on the device, until the next call.

        Returns a flat uint8 buffer and, in bytes, where each crop starts in it and its row pitch.
        On a GPU the buffer stays the same, as a CUDA graph needs, unless the number of crops grows.
        """
        if self.resident is not None:
            pitch = 3 * self.images.sizes[indices, 0]
            start = self.images.starts[indices] + xyxy[:, 1] * pitch + 3 * xyxy[:, 0]
            return self.resident, self.margin + start, pitch

        widths, heights = (xyxy[:, 2:] - xyxy[:, :2]).T
        starts = self.margin + offsets_from_counts(3 * widths * heights)
        packed = pinned_buffer(int(starts[-1]) + self.margin, self.device)
        packed_bytes = packed.numpy()
        for index, (x1, y1, x2, y2), start in zip(indices, xyxy.tolist(), starts, strict=False):
            crop = self._on_host(index)[y1:y2, x1:x2]
            packed_bytes[start : start + crop.size].reshape(crop.shape)[:] = crop
        if self.device.type == "cpu":
            return packed, starts[:-1], 3 * widths
        max_bytes = 3 * len(indices) * self.images.imgsz**2 + 2 * self.margin
        if len(self._staging) < max_bytes:
            self._staging = self._staging.new_empty(max_bytes)
        self._staging[: len(packed)].copy_(packed, non_blocking=True)
        return self._staging, starts[:-1], 3 * widths

    def _on_host(self, index: int) -> Array:
        width, height = self._sizes[index]
        pixels = self.images.pixels.view(np.ndarray)
        return pixels[self._starts[index] : self._starts[index + 1]].reshape(height, width, 3)
