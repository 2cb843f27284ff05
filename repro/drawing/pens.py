"""Two ways to write a line of text on an RGB image, from the left end of its baseline."""

from itertools import groupby

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from repro.arrays import Array

Colour = tuple[int, int, int]


class AsciiPen:
    """OpenCV's own font, which is quick enough for video. OpenCV 4 has only ASCII in it."""

    def spell(self, name: str) -> str:
        return name

    def width(self, text: str) -> int:
        return cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.6, 1)[0][0]

    def write(self, image: Array, text: str, origin: tuple[int, int], colour: Colour) -> None:
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.6, colour, 1, cv2.LINE_AA)


class UnicodePen:
    """The fonts that plots use, through Pillow."""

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

        runs = groupby(text, font_for)
        return [(ImageFont.truetype(path, 16), "".join(run)) for path, run in runs if path]
