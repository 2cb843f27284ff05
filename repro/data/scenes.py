"""Generated aerial scenes: roads and fields with small vehicles and people, as VisDrone files."""

from pathlib import Path

import cv2
import numpy as np

from repro.arrays import Array
from repro.data.readers import visdrone

WIDTH, HEIGHT = 192, 144
SPLIT_SIZES = {"train": 128, "val": 24}

# Length and breadth in pixels, and colour. The other VisDrone classes never appear, and the
# networks keep their ten-class heads.
_APPEARANCES = {
    "pedestrian": (18, 16, (250, 220, 40)),
    "car": (30, 20, (225, 40, 40)),
    "van": (34, 24, (240, 240, 245)),
    "bus": (50, 26, (30, 90, 240)),
}
_GROUND_COLOURS = ((80, 115, 65), (125, 120, 85), (100, 105, 90))
_ASPHALT, _PAINT, _GLASS = (70, 70, 75), (160, 160, 150), (35, 45, 60)


def write_scenes(folder: Path) -> None:
    """Write every split. The same scenes come out every time."""
    rng = np.random.default_rng(0)
    for split, count in SPLIT_SIZES.items():
        images, labels = folder / split / "images", folder / split / "annotations"
        images.mkdir(parents=True)
        labels.mkdir()
        for number in range(count):
            pixels = _draw_ground(rng)
            rows = _draw_objects(pixels, rng)
            noisy = (pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
            _, encoded = cv2.imencode(".png", noisy[..., ::-1])
            (images / f"scene{number:03}.png").write_bytes(encoded.tobytes())
            (labels / f"scene{number:03}.txt").write_text("".join(rows))


def _draw_ground(rng: np.random.Generator) -> Array:
    """Mottled fields, and two roads that cross."""
    mottle = cv2.resize(rng.normal(0, 10, (6, 8, 3)), (WIDTH, HEIGHT))
    pixels = (rng.choice(_GROUND_COLOURS) + mottle).astype(np.uint8)
    left, right, top, bottom = rng.integers(0, [HEIGHT, HEIGHT, WIDTH, WIDTH]).tolist()
    roads = (((0, left), (WIDTH, right)), ((top, 0), (bottom, HEIGHT)))
    for colour, breadth in ((_ASPHALT, 40), (_PAINT, 1)):
        for start, end in roads:
            cv2.line(pixels, start, end, colour, breadth, cv2.LINE_AA)
    return pixels


def _draw_objects(pixels: Array, rng: np.random.Generator) -> list[str]:
    """Paint objects that do not touch, and return their label rows."""
    classes = visdrone.classes()
    occupied = np.zeros((HEIGHT, WIDTH), bool)
    rows = []
    for name in rng.choice(list(_APPEARANCES), 12):
        length, breadth, colour = _APPEARANCES[name]
        vertical = rng.random() < 0.5
        size = np.array([breadth, length] if vertical else [length, breadth])
        w, h = (size * rng.uniform(0.85, 1.15)).astype(int).tolist()
        x, y = rng.integers(0, [WIDTH - w, HEIGHT - h]).tolist()
        if occupied[y : y + h, x : x + w].any():
            continue
        occupied[max(y - 2, 0) : y + h + 2, max(x - 2, 0) : x + w + 2] = True
        if name == "pedestrian":
            cv2.ellipse(pixels, ((x + w / 2, y + h / 2), (w - 1, h - 1), 0), colour, cv2.FILLED)
            cv2.circle(pixels, (x + w // 2, y + h // 2), 3, _GLASS, cv2.FILLED)
        else:
            body = pixels[y : y + h, x : x + w]
            body[:] = colour
            windscreen = body[6:10, 2:-2] if vertical else body[2:-2, 6:10]
            windscreen[:] = _GLASS
        rows.append(f"{x},{y},{w},{h},1,{classes.index(name) + 1},0,0\n")
    return rows
