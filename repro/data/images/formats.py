"""Reading the header of any image, and noticing from its structure that it was cut short.

An interrupted copy may also leave a file at its full length, with zeros for what is missing. That
shows in compressed pixels. In uncompressed ones it cannot be told from a black border.
"""

import io
import struct

from PIL import Image

from repro.data.images import jpeg, tiff
from repro.data.images.header import Header, TruncatedError

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_BMP_RLE = (1, 2)  # values of its compression field
_WEBP_SLACK = {b"VP8 ": 6, b"VP8L": 2}  # lossy and lossless data end with fewer spare bytes


def read_header(content: bytes) -> Header:
    """Raises TruncatedError if some of the picture is missing."""
    matching = (read for signatures, read in _READERS.items() if content.startswith(signatures))
    try:
        header = next(matching, _pillow_header)(content)
    except struct.error:  # a header is itself cut short
        raise TruncatedError from None
    if header.width < 1 or header.height < 1:
        raise TruncatedError
    return header


def _pillow_header(content: bytes) -> Header:
    if not any(content[len(_PNG_SIGNATURE) :]):  # too little is left to tell the format
        raise TruncatedError
    with Image.open(io.BytesIO(content)) as image:
        return Header(*image.size, tiff.exif_orientation(image.info.get("exif", b"")))


def _png_header(content: bytes) -> Header:
    width, height, bits = struct.unpack_from(">IIB", content, 16)
    offset, name, exif = len(_PNG_SIGNATURE), b"", b""
    while name != b"IEND":
        size, name = struct.unpack_from(">I4s", content, offset)
        if not name.isalpha():
            raise TruncatedError
        if name == b"eXIf":
            exif = content[offset + 8 : offset + 8 + size]
        offset += 8 + size + 4
    if not content.endswith(_PNG_END, 0, offset):
        raise TruncatedError
    return Header(width, height, tiff.exif_orientation(exif), deep=bits > 8)


def _bmp_header(content: bytes) -> Header:
    start, header_size = struct.unpack_from("<II", content, 10)
    layout = "<HHxxH" if header_size == 12 else "<iixxHII"  # OS/2's header is the short one
    width, height, bits, *compression = struct.unpack_from(layout, content, 18)
    if compression and compression[0] in _BMP_RLE:
        whole = content.startswith(b"\0\1", start + compression[1] - 2)  # "end of bitmap"
    else:
        whole = 0 < (width * bits + 31) // 32 * 4 * abs(height) <= len(content) - start
    if not whole:
        raise TruncatedError
    return Header(width, abs(height))


def _webp_header(content: bytes) -> Header:
    end = 8 + struct.unpack_from("<I", content, 4)[0]
    offset, name, payload = 12, b"", b""
    while offset < end and all(name):
        name, size = struct.unpack_from("<4sI", content, offset)
        payload = content[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2
    if end > len(content) or not payload or _is_padded_webp(name, payload):
        raise TruncatedError
    return _pillow_header(content)


def _is_padded_webp(name: bytes, payload: bytes) -> bool:
    """A flat area is coded as zeros too, but then the decoder needs all of them."""
    slack = _WEBP_SLACK.get(name)
    if not slack or any(payload[-slack:]):
        return False
    return _webp_decodes(name, payload[:-slack]) or not _webp_decodes(name, payload)


def _webp_decodes(name: bytes, payload: bytes) -> bool:
    chunk = name + struct.pack("<I", len(payload)) + payload + bytes(len(payload) % 2)
    try:
        Image.open(io.BytesIO(b"RIFF" + struct.pack("<I", 4 + len(chunk)) + b"WEBP" + chunk)).load()
    except OSError:
        return False
    return True


_READERS = {
    (jpeg.SIGNATURE,): jpeg.read_header,
    (_PNG_SIGNATURE,): _png_header,
    tiff.SIGNATURES: tiff.read_header,
    (b"BM",): _bmp_header,
    (b"RIFF",): _webp_header,
}
