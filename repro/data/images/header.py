"""What an image file says about its pixels, whatever its format."""

from typing import NamedTuple


class Header(NamedTuple):
    width: int
    height: int
    orientation: int = 1  # EXIF's
    deep: bool = False  # its samples do not fit in an unsigned byte
    white_is_zero: bool = False
    unfinished: bool = False  # a JPEG that is whole but for its end marker


class TruncatedError(Exception):
    """Some of the picture is missing."""


class UnsupportedError(Exception):
    """OpenCV would fail on this kind of image, or garble it. The message names the kind."""
