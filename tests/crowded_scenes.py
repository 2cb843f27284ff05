"""Seeded scenes as crowded as VisDrone's, so that comparisons with ultralytics need no data.

The `smoke` scenes are too tidy for that: a few large objects that never touch, in images of one
size. These have contested anchors, boxes smaller than a stride, and boxes cut by the border.
"""

import cv2
import numpy as np

SPLIT_SIZES = {"train": 96, "val": 4}

# Width and height. At imgsz 640, some shrink, one grows, and some get an odd short side.
IMAGE_SIZES = [(960, 540), (1360, 765), (1000, 750), (1100, 619), (480, 360), (601, 900)]

# A rough size for each of the ten classes, in pixels at imgsz 640.
CLASS_WIDTHS = (6, 6, 10, 19, 20, 30, 16, 17, 33, 9)
CLASS_HEIGHTS = (13, 10, 10, 15, 17, 25, 15, 16, 26, 10)
CLASS_SIZES = np.column_stack([CLASS_WIDTHS, CLASS_HEIGHTS])


def write_crowded_scenes(root, seed=0):
    """Write a train and a val split in VisDrone's layout."""
    rng = np.random.default_rng(seed)
    for split, count in SPLIT_SIZES.items():
        images, annotations = root / split / "images", root / split / "annotations"
        images.mkdir(parents=True)
        annotations.mkdir()
        for index in range(count):
            width, height = IMAGE_SIZES[index % len(IMAGE_SIZES)]
            xyxy, labels = _random_objects(rng, width, height)
            _, jpeg = cv2.imencode(".jpg", _paint(rng, width, height, xyxy))
            (images / f"{split}{index:03}.jpg").write_bytes(jpeg.tobytes())
            lines = [
                f"{x1},{y1},{x2 - x1},{y2 - y1},1,{label + 1},0,0\n"
                for (x1, y1, x2, y2), label in zip(xyxy, labels, strict=True)
            ]
            (annotations / f"{split}{index:03}.txt").write_text("".join(lines))
    return root


def _random_objects(rng, width, height):
    """Tens to hundreds of objects in clusters: (n, 4) xyxy in whole pixels, and (n,) labels."""
    count = int(np.exp(rng.uniform(np.log(20), np.log(300))))
    gain = max(width, height) / 640
    labels = rng.integers(len(CLASS_SIZES), size=count)
    nearness = rng.lognormal(0, 0.5, (count, 1))
    wh = gain * CLASS_SIZES[labels] * nearness * rng.uniform(0.7, 1.3, (count, 2))
    clusters = rng.uniform(0, (width, height), (5, 2))
    centres = rng.choice(clusters, count) + rng.normal(0, 45 * gain, (count, 2))
    xyxy = np.hstack([centres - wh / 2, centres + wh / 2]).round().astype(int)
    xyxy = xyxy.clip(0, (width, height, width, height))
    visible = (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
    return xyxy[visible], labels[visible]


def _paint(rng, width, height, xyxy):
    """(height, width, 3) uint8: ground with texture at three scales, and a patch for each box."""

    def texture(size, cell, amplitude):
        coarse_shape = (size[1] // cell + 2, size[0] // cell + 2, 3)
        return cv2.resize(amplitude * rng.standard_normal(coarse_shape, np.float32), size)

    pixels = rng.uniform(70, 150, 3).astype(np.float32) + texture((width, height), 100, 25)
    pixels += texture((width, height), 16, 12)
    for x1, y1, x2, y2 in xyxy.tolist():
        pixels[y1:y2, x1:x2] = rng.uniform(20, 235, 3) + texture((x2 - x1, y2 - y1), 6, 20)
    pixels += texture((width, height), 3, 5)
    return pixels.clip(0, 255).astype(np.uint8)
