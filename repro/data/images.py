"""Image files: reading their size and decoding them, in RGB with EXIF rotation applied."""

import hashlib
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from PIL import ExifTags, Image

from repro.arrays import Array
from repro.errors import InputError

_JPEG_START = b"\xff\xd8"
_JPEG_SCAN = b"\xff\xda"
_JPEG_END = b"\xff\xd9"
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height

Job = TypeVar("Job")
Result = TypeVar("Result")


class ImageInfo(NamedTuple):
    width: int
    height: int
    checksum: bytes


def read_image_info(path: Path) -> ImageInfo:
    """An image's upright size, from its header, and a checksum of its file."""
    content = path.read_bytes()
    try:
        with Image.open(io.BytesIO(content)) as image:
            width, height = image.size
            # The base class's method, because for PNG `image.getexif()` decodes every pixel.
            rotated = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            if rotated and image.format != "TIFF":  # Pillow rotates a TIFF's size itself
                width, height = height, width
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError:
        raise InputError(f"{path} is not a readable image. Replace or remove it.") from None
    if _lacks_end_marker(content):
        _decode(content, path)  # raises if the file is truncated
    return ImageInfo(width, height, hashlib.sha256(content).digest()[:8])


def read_image(path: Path) -> Array:
    """(height, width, 3) uint8 RGB."""
    return _decode(path.read_bytes(), path)


def _decode(content: bytes, path: Path) -> Array:
    no_end_marker = _lacks_end_marker(content)
    buffer = np.frombuffer(content + _JPEG_END if no_end_marker else content, np.uint8)
    pixels = cv2.imdecode(buffer, cv2.IMREAD_COLOR_RGB)
    # A JPEG that lacks only its end marker is complete. A truncated one ends in mid-grey.
    if pixels is None or (no_end_marker and (pixels[-1, -1] == 128).all()):
        raise InputError(f"{path} is damaged or cut short. Replace or remove it.")
    return pixels


def _lacks_end_marker(content: bytes) -> bool:
    # The last scan is the main picture's; a thumbnail before it has an end marker of its own.
    return content.startswith(_JPEG_START) and (
        not content.endswith(_JPEG_END) and content.rfind(_JPEG_END) < content.rfind(_JPEG_SCAN)
    )


def cpu_count() -> int:
    """The CPU cores that this process may use. A container or Slurm job may limit them."""
    return cv2.getNumberOfCPUs()


def thread_map(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map` on every core, with only a few results in memory at a time."""
    threads = min(cpu_count(), 16)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for job in jobs:
            running.append(pool.submit(function, job))
            if len(running) > 4 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
