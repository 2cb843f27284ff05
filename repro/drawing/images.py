"""Boxes drawn on images, and images put side by side."""

from pathlib import Path

import cv2
import numpy as np

from repro.arrays import Array
from repro.boxes import xywh_to_xyxy

Colour = tuple[int, int, int]

# Okabe and Ito's palette, which colour-blind readers can tell apart, and four more for classes.
BLUE, VERMILION, YELLOW, WHITE = (86, 180, 233), (213, 94, 0), (240, 228, 66), (255, 255, 255)
_CLASS_COLOURS = (
    *(BLUE, VERMILION, YELLOW, (0, 158, 115), (204, 121, 167), (0, 114, 178), (230, 159, 0)),
    *((170, 255, 195), (145, 30, 180), (255, 190, 190)),
)
_FONT, _STRIP = cv2.FONT_HERSHEY_SIMPLEX, 28


def class_colour(label: int) -> Colour:
    return _CLASS_COLOURS[label % len(_CLASS_COLOURS)]


def outline(image: Array, boxes: Array, colour: Colour, crossed: bool = False) -> None:
    """Draw (x, y, w, h) boxes in place."""
    thickness = max(round(max(image.shape) / 600), 1)
    for x1, y1, x2, y2 in xywh_to_xyxy(boxes).round().astype(int).tolist():
        cv2.rectangle(image, (x1, y1), (x2, y2), colour, thickness)
        if crossed:
            cv2.line(image, (x1, y1), (x2, y2), colour, thickness, cv2.LINE_AA)


def outline_classes(image: Array, boxes: Array, labels: Array) -> None:
    for label in np.unique(labels).tolist():
        outline(image, boxes[labels == label], class_colour(label))


def captioned(image: Array, words: dict[str, Colour]) -> Array:
    """The image above a strip with coloured words. Small boxes leave no room for labels."""
    return np.vstack([image, _strip(words, image.shape[1])])


def keyed(image: Array, words: dict[str, Colour]) -> None:
    """Write coloured words over the top of an image, on a darkened band."""
    if words:
        strip = _strip(words, image.shape[1])[: len(image)]
        image[: len(strip)] = np.maximum(image[: len(strip)] // 3, strip)


def _strip(words: dict[str, Colour], width: int) -> Array:
    x, y, places = 6, 0, []
    for text in words:
        length = cv2.getTextSize(text, _FONT, 0.6, 1)[0][0]
        if x > 6 and x + length > width:
            x, y = 6, y + _STRIP
        places.append((x, y + _STRIP - 9))
        x += length + 18
    strip = np.zeros((y + _STRIP, width, 3), np.uint8)
    for (text, colour), place in zip(words.items(), places, strict=True):
        cv2.putText(strip, text, place, _FONT, 0.6, colour, 1, cv2.LINE_AA)
    return strip


def fitted(image: Array, side: int) -> tuple[Array, float]:
    """The image with its long side at `side`, and the factor that took it there."""
    gain = side / max(image.shape[:2])
    size = [max(round(length * gain), 1) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA), gain


def tiled(images: list[Array], columns: int, gap: int = 6) -> Array:
    """Images in rows, on white."""
    width = max(image.shape[1] for image in images) + gap
    rows = []
    for start in range(0, len(images), columns):
        own = images[start : start + columns]
        row = np.full((max(map(len, own)) + gap, columns * width, 3), 255, np.uint8)
        for column, image in enumerate(own):
            row[: len(image), column * width : column * width + image.shape[1]] = image
        rows.append(row)
    return np.vstack(rows)[:-gap, :-gap]


def save_image(path: Path, image: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _, encoded = cv2.imencode(path.suffix.lower(), cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    path.write_bytes(encoded.tobytes())
