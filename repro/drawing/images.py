"""Boxes drawn on images, and images put side by side."""

from pathlib import Path

import cv2
import numpy as np

from repro.arrays import Array
from repro.boxes import xywh_to_xyxy

Colour = tuple[int, int, int]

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
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LINE_HEIGHT = 28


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


def with_legend_below(image: Array, legend: dict[str, Colour]) -> Array:
    """The image with a colour legend below it, since small boxes leave no room for labels."""
    return np.vstack([image, _legend_strip(legend, image.shape[1])])


def overlay_legend(image: Array, legend: dict[str, Colour]) -> None:
    """Draw a colour legend in place, on a darkened band at the top of the image."""
    if legend:
        strip = _legend_strip(legend, image.shape[1])[: len(image)]
        image[: len(strip)] = np.maximum(image[: len(strip)] // 3, strip)


def _legend_strip(legend: dict[str, Colour], width: int) -> Array:
    """Each entry in its colour on black, wrapped to `width` pixels."""
    x, y = 6, 0
    origins = []
    for text in legend:
        text_width = cv2.getTextSize(text, _FONT, 0.6, 1)[0][0]
        if x > 6 and x + text_width > width:
            x, y = 6, y + _LINE_HEIGHT
        origins.append((x, y + _LINE_HEIGHT - 9))
        x += text_width + 18
    strip = np.zeros((y + _LINE_HEIGHT, width, 3), np.uint8)
    for (text, colour), origin in zip(legend.items(), origins, strict=True):
        cv2.putText(strip, text, origin, _FONT, 0.6, colour, 1, cv2.LINE_AA)
    return strip


def resize_long_side(image: Array, side: int) -> tuple[Array, float]:
    """The image resized so that its long side is `side`, and the scale factor."""
    gain = side / max(image.shape[:2])
    size = [max(round(length * gain), 1) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA), gain


def image_grid(images: list[Array], columns: int, gap: int = 6) -> Array:
    """A grid of images on a white background."""
    width = max(image.shape[1] for image in images) + gap
    rows = []
    for start in range(0, len(images), columns):
        row_images = images[start : start + columns]
        row = np.full((max(map(len, row_images)) + gap, columns * width, 3), 255, np.uint8)
        for column, image in enumerate(row_images):
            row[: len(image), column * width : column * width + image.shape[1]] = image
        rows.append(row)
    return np.vstack(rows)[:-gap, :-gap]


def save_image(path: Path, image: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _, encoded = cv2.imencode(path.suffix.lower(), cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    path.write_bytes(encoded.tobytes())
