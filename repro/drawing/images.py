"""Boxes drawn on images, and images put side by side."""

import textwrap

import cv2
import numpy as np

from repro.arrays import Array
from repro.boxes import xywh_to_xyxy
from repro.drawing.pens import AsciiPen, Colour, UnicodePen

# Okabe and Ito's palette, which colour-blind readers can tell apart, and three more for classes.
BLUE = (86, 180, 233)
VERMILION = (213, 94, 0)
YELLOW = (240, 228, 66)
WHITE = (255, 255, 255)
_CLASS_COLOURS = (
    BLUE,
    VERMILION,
    YELLOW,
    (0, 158, 115),
    (204, 121, 167),
    (0, 114, 178),
    (230, 159, 0),
    (170, 255, 195),
    (145, 30, 180),
    (255, 190, 190),
)
_LINE_HEIGHT = 28
_GAP = 6  # between the images of a grid
_SHORTEST_LINE = 12  # characters


def class_colour(label: int) -> Colour:
    return _CLASS_COLOURS[label % len(_CLASS_COLOURS)]


def draw_boxes(image: Array, xywh: Array, colour: Colour, crossed: bool = False) -> None:
    """Draw (n, 4) xywh boxes in place. `crossed` adds a diagonal to each."""
    thickness = max(round(max(image.shape) / 600), 1)
    for x1, y1, x2, y2 in xywh_to_xyxy(xywh).round().astype(int).tolist():
        cv2.rectangle(image, (x1, y1), (x2, y2), colour, thickness)
        if crossed:
            cv2.line(image, (x1, y1), (x2, y2), colour, thickness, cv2.LINE_AA)


def draw_boxes_by_class(image: Array, xywh: Array, labels: Array) -> None:
    for label in np.unique(labels).tolist():
        draw_boxes(image, xywh[labels == label], class_colour(label))


def with_heat(image: Array, heat: Array) -> Array:
    """The image in grey, coloured where it is hot. `heat` is in [0, 1], at any size."""
    heat = cv2.resize(heat.astype(np.float32), image.shape[1::-1])
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    opacity = 0.35 + 0.45 * heat[..., None]
    return ((1 - opacity) * grey + opacity * colours).astype(np.uint8)


def with_legend_below(image: Array, legend: dict[str, Colour], scale: int = 1) -> Array:
    """The image with a colour legend below it, since small boxes leave no room for labels."""
    return np.vstack([image, _legend_strip(legend, image.shape[1], scale)])


def overlay_legend(image: Array, legend: dict[str, Colour]) -> None:
    """Draw a colour legend in place, on a darkened band at the top of the image."""
    if legend:
        strip = _legend_strip(legend, image.shape[1])[: len(image)]
        image[: len(strip)] = np.maximum(image[: len(strip)] // 3, strip)


def _legend_strip(legend: dict[str, Colour], width: int, scale: int = 1) -> Array:
    """Each entry in its colour on black, wrapped to `width` pixels."""
    pen = AsciiPen(scale) if all(map(str.isascii, legend)) else UnicodePen(scale)
    x, y, line_height = 6, 0, scale * _LINE_HEIGHT
    placed = []
    for name, colour in legend.items():
        text = pen.spell(name)
        characters_per_line = len(text) * (width - 12) // max(pen.width(text), 1)
        for line in textwrap.wrap(text, max(characters_per_line, _SHORTEST_LINE)):
            if x > 6 and x + pen.width(line) > width:
                x, y = 6, y + line_height
            placed.append((line, (x, y + line_height - 9 * scale), colour))
            x += pen.width(line) + 18 * scale
    strip = np.zeros((y + line_height, width, 3), np.uint8)
    for line, origin, colour in placed:
        pen.write(strip, line, origin, colour)
    return strip


def resize_long_side(image: Array, side: int) -> tuple[Array, float]:
    """The image resized so that its long side is `side`, and the scale factor."""
    gain = side / max(image.shape[:2])
    size = [max(round(length * gain), 1) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA), gain


def image_grid(images: list[Array], columns: int) -> Array:
    """A grid of images on a white background."""
    width = max(image.shape[1] for image in images) + _GAP
    rows = []
    for start in range(0, len(images), columns):
        row_images = images[start : start + columns]
        row = np.full((max(map(len, row_images)) + _GAP, columns * width, 3), 255, np.uint8)
        for column, image in enumerate(row_images):
            row[: len(image), column * width : column * width + image.shape[1]] = image
        rows.append(row)
    return np.vstack(rows)[:-_GAP, :-_GAP]


def encoded(image: Array, suffix: str) -> bytes:
    """An RGB image as the content of a file with this suffix."""
    return cv2.imencode(suffix.lower(), cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()
