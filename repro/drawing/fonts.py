"""Fonts for names in any script. What no installed font has is spelt as code points."""

from contextlib import suppress
from functools import cache
from itertools import groupby

from matplotlib import font_manager
from matplotlib.font_manager import FontEntry, FontProperties
from matplotlib.ft2font import FT2Font

_REGULAR = 400  # a font's weight


def legible(text: str) -> str:
    """With no font for Chinese, "改进 v2" gives "<U+6539 U+8FDB> v2"."""
    return "".join(
        "".join(run) if drawable else f"<{' '.join(f'U+{ord(char):04X}' for char in run)}>"
        for drawable, run in groupby(text, lambda char: font_for(char) is not None)
    )


@cache
def font_for(char: str) -> str | None:
    """The file of matplotlib's default font if it has the character, or else of one that does."""
    if char == "\n" or ord(char) in _code_points(default_font()):
        return default_font()
    return next((path for path in _installed() if ord(char) in _code_points(path)), None)


@cache
def default_font() -> str:
    return str(font_manager.findfont(FontProperties()))


@cache
def family_of(path: str) -> str:
    """A name under which matplotlib finds just this file, whatever its weight and style."""
    family = f"repro {path}"
    font_manager.fontManager.ttflist.append(FontEntry(path, name=family, size="scalable"))
    return family


@cache
def _installed() -> list[str]:
    """As of now, since matplotlib's cache misses later installs. The plainest come first."""
    ranked = []
    for path in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError, ValueError):  # unreadable, or bitmaps such as emoji
            font = font_manager.ttfFontProperty(FT2Font(path))
            if "LastResort" not in font.name.replace(" ", ""):  # which draws all as boxes
                ranked.append((font.style != "normal", abs(int(font.weight) - _REGULAR), path))
    return [path for *_, path in sorted(ranked)]


@cache
def _code_points(path: str) -> frozenset[int]:
    return frozenset(FT2Font(path).get_charmap())
