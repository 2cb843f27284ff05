"""A JPEG's header, and whether one with no end marker, as many scraped ones are, is whole."""

import io
import random
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from repro.arrays import Array
from repro.data.images.header import Header, TruncatedError, UnsupportedError
from repro.data.images.tiff import exif_orientation

SIGNATURE = b"\xff\xd8"
_END = b"\xff\xd9"
_SCAN, _APP1, _PROGRESSIVE = 0xDA, 0xE1, 0xC2
_FRAMES = (0xC0, 0xC1, _PROGRESSIVE, 0xC3, 0xC9, 0xCA)
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # a marker, and a length
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
# Bits that hold no marker, and differ at once from the zeros that libjpeg puts for missing ones.
_NOISE = b"\xaa" + random.Random(0).randbytes(256).replace(b"\xff", b"")


class _Segment(NamedTuple):
    marker: int
    body: bytes
    end: int  # where a scan's coded data starts


def read_header(content: bytes) -> Header:
    frame = exif = b""
    for marker, body, end in _segments(content):
        if marker in _FRAMES:
            frame = body
        elif marker == _APP1 and body.startswith(b"Exif"):
            exif = exif or body
        elif marker == _SCAN and len(frame) > 5:
            if frame[0] != 8:
                raise UnsupportedError(f"a {frame[0]}-bit JPEG")
            # The search starts here, since a thumbnail in the header has an end marker too.
            unfinished = content.rfind(_END, end) < 0
            if unfinished and not _lacks_only_its_end(content, end):
                break
            height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
            return Header(width, height, exif_orientation(exif), unfinished=unfinished)
    raise TruncatedError


def decode_unfinished(content: bytes, orientation: int) -> Array:
    """Upright RGB through Pillow, which unlike OpenCV does not let libjpeg print its complaints."""
    image = Image.open(io.BytesIO(content + _END)).convert("RGB")
    image.info.clear()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.array(ImageOps.exif_transpose(image))


def _segments(content: bytes) -> Iterator[_Segment]:
    end = 0
    while match := _SEGMENT.search(content, end):
        end = match.start(2) + int.from_bytes(match[2])
        if match.end() < end <= len(content):
            yield _Segment(match[1][0], content[match.end() : end], end)


def _lacks_only_its_end(content: bytes, scan_start: int) -> bool:
    unpadded = content[:scan_start] + content[scan_start:].rstrip(b"\0")
    if _has_every_block(unpadded):
        return True
    # The last zeros are the picture's own, and no padding, if the decoder needs all of them.
    return unpadded != content and _has_every_block(content) and not _has_every_block(content[:-1])


def _has_every_block(content: bytes) -> bool:
    """Whether the picture is the same whatever follows, so that the decoder reads no further."""
    content = content.removesuffix(b"\xff")  # half a marker
    segments = list(_segments(content))
    if not _has_every_scan(segments):
        return False
    # At the end of a restart interval, the decoder skips to the next marker of their cycle.
    restart = bytes([0xFF, 0xD0 + len(_RESTART.findall(content, segments[-1].end)) % 8])
    try:
        plain, noisy = (
            Image.open(io.BytesIO(content + tail + _END)).tobytes()
            for tail in (b"", _NOISE + restart + _NOISE)
        )
    except OSError:
        return False
    return plain == noisy


def _has_every_scan(segments: list[_Segment]) -> bool:
    """A progressive JPEG is finished when every coefficient of every channel has its last bit."""
    frame = next((body for marker, body, _ in segments if marker == _PROGRESSIVE), None)
    if frame is None:
        return True
    scans = [body for marker, body, _ in segments if marker == _SCAN and len(body) > 3]
    finished = sum(
        channels * (last - first + 1)
        for channels, *_, first, last, bit_positions in scans
        if bit_positions % 16 == 0
    )
    return finished >= 64 * frame[5]
