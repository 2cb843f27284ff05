"""Image files: reading their size and decoding them, to 8-bit RGB with EXIF rotation applied."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from repro.arrays import Array
from repro.data.images.formats import read_header
from repro.data.images.header import TruncatedError, UnsupportedError
from repro.data.images.jpeg import decode_unfinished
from repro.data.images.stretch import stretch_to_8_bits
from repro.errors import InputError

MAX_PIXELS = 178_956_970  # in a dataset's image; Pillow's limit
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_STRETCH_REVISION = b"stretch 1"  # raise it with the rule, so that caches and runs become stale
_REMEDY = "Replace it, or remove it with any labels that it has."

Job = TypeVar("Job")
Result = TypeVar("Result")


class ImageInfo(NamedTuple):
    width: int
    height: int
    checksum: bytes
    stretched: bool  # it has more than 8 bits a channel, and is read by `stretch.STRETCH_RULE`


def read_image_info(path: Path) -> ImageInfo:
    """An image's upright size, from its header, and a checksum of its file and how it is read."""
    content = path.read_bytes()
    with _errors_naming(path):
        header = read_header(content)
        if header.width * header.height > MAX_PIXELS:
            raise Image.DecompressionBombError
    width, height = header.width, header.height
    if header.orientation in _QUARTER_TURNS:
        width, height = height, width
    checksum = hashlib.sha256(content)
    if header.deep:
        checksum.update(_STRETCH_REVISION)
    return ImageInfo(width, height, checksum.digest()[:8], header.deep)


def read_image(path: Path) -> Array:
    """(height, width, 3) uint8 RGB."""
    content = path.read_bytes()
    with _errors_naming(path):
        header = read_header(content)
        if header.unfinished:
            return decode_unfinished(content, header.orientation)
        if not header.deep:
            return _decode(content, cv2.IMREAD_COLOR_RGB)
        pixels = stretch_to_8_bits(_decode(content, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR))
    pixels = 255 - pixels if header.white_is_zero else pixels
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if pixels.ndim == 2 else cv2.COLOR_BGR2RGB)


def _decode(content: bytes, flags: int) -> Array:
    # Its log names no file, and has a line for each private tag of a camera's TIFF.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_FATAL)
    if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is None:
        raise UnidentifiedImageError
    return pixels


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except TruncatedError:
        raise InputError(f"{path} is damaged or cut short. {_REMEDY}") from None
    except UnsupportedError as error:
        raise InputError(
            f"{path} is {error}, which cannot be read. Save it as a PNG, or as a TIFF with 1 or 3 "
            "interleaved channels of 16-bit integers or 32-bit floats."
        ) from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} has over {MAX_PIXELS:,} pixels. Cut it into tiles.") from None
    except (OSError, ValueError, cv2.error):
        raise InputError(f"{path} is not a readable image. {_REMEDY}") from None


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
