"""A TIFF's first directory of tags, which is also the format of EXIF.

Pillow cannot open most TIFFs of floats, and where a directory is cut it warns and goes on.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

from PIL.ExifTags import Base as Tag

from repro.data.images.header import Header, TruncatedError, UnsupportedError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # + is BigTIFF
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 7: "B", 8: "h", 9: "i", 16: "Q"}
_UNCOMPRESSED, _UNSIGNED, _FLOAT, _PLANAR = 1, 1, 3, 2
_ONE_BY_DEFAULT = (
    *(Tag.BitsPerSample, Tag.SamplesPerPixel, Tag.SampleFormat),
    *(Tag.Compression, Tag.Predictor, Tag.PlanarConfiguration),
)
_NEVER_ZERO = (Tag.ImageWidth, Tag.ImageLength, *_ONE_BY_DEFAULT)
_WANTED = {
    *_NEVER_ZERO,
    *(Tag.Orientation, Tag.PhotometricInterpretation, Tag.ColorMap, Tag.JPEGTables),
    *(Tag.StripOffsets, Tag.StripByteCounts, Tag.TileOffsets, Tag.TileByteCounts),
}

Tags = dict[int, tuple[int, ...]]


def read_header(content: bytes) -> Header:
    tags: Tags = dict.fromkeys(_ONE_BY_DEFAULT, (1,))
    tags.update(_read_tags(content, _WANTED))
    if not _is_whole(content, tags):
        raise TruncatedError
    first = {tag: values[0] for tag, values in tags.items()}
    bits, channels = first[Tag.BitsPerSample], first[Tag.SamplesPerPixel]
    deep = bits > 8 or first[Tag.SampleFormat] != _UNSIGNED
    if first[Tag.SampleFormat] == _FLOAT and bits < 32:
        raise UnsupportedError(f"a TIFF of {bits}-bit floats")
    if channels > 4 or (deep and channels == 2) or (bits > 16 and channels == 4):
        raise UnsupportedError(f"a TIFF with {channels} channels of {bits} bits")
    if bits > 8 and channels > 1 and first[Tag.PlanarConfiguration] == _PLANAR:
        raise UnsupportedError(f"a TIFF with {bits}-bit channels in separate planes")
    white_is_zero = first.get(Tag.PhotometricInterpretation) == 0
    size = first[Tag.ImageWidth], first[Tag.ImageLength]
    return Header(*size, first.get(Tag.Orientation, 1), deep, white_is_zero)


def exif_orientation(exif: bytes) -> int:
    """1, which is upright, if the EXIF block is empty or damaged."""
    with suppress(TruncatedError, struct.error):
        for _, values in _read_tags(exif.removeprefix(b"Exif\0\0"), {Tag.Orientation}):
            return values[0]
    return 1


def _is_whole(content: bytes, tags: Tags) -> bool:
    starts = tags.get(Tag.TileOffsets) or tags.get(Tag.StripOffsets, (0,))
    sizes = tags.get(Tag.TileByteCounts) or tags.get(Tag.StripByteCounts, (1,))
    fields = [tags.get(tag, (0,)) for tag in _NEVER_ZERO]
    jpeg_end_marker = tags.get(Tag.JPEGTables, ())[-1:]
    if any(0 in values for values in (starts, sizes, jpeg_end_marker, *fields)):
        return False
    end = max(start + size for start, size in zip(starts, sizes, strict=False))
    if tags[Tag.Compression] == (_UNCOMPRESSED,):
        return end <= len(content)
    return end <= len(content) and any(content[end - 4 : end])  # a checksum may end in a few zeros


def _read_tags(content: bytes, wanted: set[Tag]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each wanted tag with its integers. Raises struct.error if they are not all in the file."""
    order = "<" if content.startswith(b"II") else ">"
    word, count_type = ("Q", "Q") if content.startswith(SIGNATURES[2:]) else ("I", "H")
    word_size = struct.calcsize(order + word)

    def read(layout: str, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(order + layout, content, min(offset, len(content)))

    [directory] = read(word, word_size)
    if not directory:
        raise TruncatedError
    [entries] = read(count_type, directory)
    entry_size = 4 + 2 * word_size
    start = directory + struct.calcsize(order + count_type)
    for entry in range(start, start + entries * entry_size, entry_size):
        tag, kind, count, pointer = read(f"HH{word}{word}", entry)
        if not kind:
            raise TruncatedError
        if tag in wanted and kind in _INTEGER_TYPES:
            layout = f"{count or 1}{_INTEGER_TYPES[kind]}"
            inline = struct.calcsize(order + layout) <= word_size
            yield tag, read(layout, entry + entry_size - word_size if inline else pointer)
