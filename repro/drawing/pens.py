"""Two ways to write a line of text on an RGB image, from the left end of its baseline."""

from dataclasses import dataclass
from itertools import groupby

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from repro.arrays import Array

Colour = tuple[int, int, int]

_FONT = cv2.FONT_HERSHEY_SIMPLEX


@dataclass(frozen=True)
class AsciiPen:
    """OpenCV's own font, which is quick enough for video. OpenCV 4 has only ASCII in it."""

    scale: int

    def spell(self, name: str) -> str:
        return name

    def width(self, text: str) -> int:
        return cv2.getTextSize(text, _FONT, 0.6 * self.scale, self.scale)[0][0]

    def write(self, image: Array, text: str, origin: tuple[int, int], colour: Colour) -> None:
        cv2.putText(image, text, origin, _FONT, 0.6 * self.scale, colour, self.scale, cv2.LINE_AA)


@dataclass(frozen=True)
class UnicodePen:
    """The fonts that plots use, through Pillow."""

    scale: int

    def spell(self, name: str) -> str:
        from repro.drawing.fonts import legible

        return legible(name)

    def width(self, text: str) -> int:
        return round(sum(font.getlength(run) for font, run in self._runs(text)))

    def write(self, image: Array, text: str, origin: tuple[float, float], colour: Colour) -> None:
        canvas, (x, y) = Image.fromarray(image), origin
        for font, run in self._runs(text):
            ImageDraw.Draw(canvas).text((x, y), run, colour, font, anchor="ls")
            x += font.getlength(run)
        image[:] = np.asarray(canvas)

    def _runs(self, text: str) -> list[tuple[ImageFont.FreeTypeFont, str]]:
        from repro.drawing.fonts import font_for

        runs, size = groupby(text, font_for), 16 * self.scale
        return [(ImageFont.truetype(path, size), "".join(run)) for path, run in runs if path]
