"""Images decoded and scaled once, in one memory-mapped file that all runs share."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from repro.arrays import Array, offsets_from_counts
from repro.data.images import read_image, thread_map
from repro.data.split import Split
from repro.errors import InputError
from repro.files import atomic_file, remove_drafts, require_space
from repro.progress import track
from repro.workspace import CACHE_VARIABLE


@dataclass(frozen=True)
class ScaledImages:
    """A split's images resized so that the long side is `imgsz`."""

    split: Split
    imgsz: int
    sizes: Array  # (images, 2): width, height
    starts: Array  # (images + 1,): offsets into pixels
    pixels: Array  # flat uint8 RGB

    @property
    def gains(self) -> Array:
        """(images, 4): the factors that take xyxy from original to resized pixels."""
        return np.tile(self.sizes / self.split.sizes, 2)


def scaled_sizes(sizes: Array, imgsz: int) -> Array:
    """Sizes with the long side at `imgsz`, rounded as ultralytics rounds them."""
    scaled = np.ceil(sizes * (imgsz / sizes.max(axis=1, keepdims=True)))
    return np.minimum(scaled, imgsz).astype(np.int64)


def scale_image(image: Array, imgsz: int) -> Array:
    height, width = image.shape[:2]
    size = scaled_sizes(np.array([[width, height]]), imgsz)[0].tolist()
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def cache_path(split: Split, imgsz: int, folder: Path) -> Path:
    return folder / f"{split.fingerprint}-{imgsz}.rgb"


def scaled_images(split: Split, imgsz: int, folder: Path) -> ScaledImages:
    """Memory-map a split's cache, building it first if need be."""
    sizes = scaled_sizes(split.sizes, imgsz)
    starts = offsets_from_counts(sizes.prod(axis=1) * 3)
    path = cache_path(split, imgsz, folder)

    def load_scaled(index: int) -> Array:
        image = read_image(split.path(index))
        height, width = image.shape[:2]
        if [width, height] != split.sizes[index].tolist():
            raise InputError(
                f"{split.path(index)} is not the size that its header says. Save it again."
            )
        return scale_image(image, imgsz)

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not path.is_file() or path.stat().st_size != starts[-1]:
            remove_drafts(folder)
            purpose = f"Caching {split.name} at {imgsz} pixels"
            require_space(folder, starts[-1], purpose, CACHE_VARIABLE)
            with atomic_file(path) as file:
                images = thread_map(load_scaled, range(len(split)))
                for image in track(images, f"Caching {split.name}", len(split)):
                    file.write(image.data)
    # Copy-on-write only because torch wants writable memory; nothing writes.
    return ScaledImages(split, imgsz, sizes, starts, np.memmap(path, np.uint8, mode="c"))
