"""Small sources in any layout, each written from a map of its paths."""

import json

from tests.support import write, write_image

# Every image is 40×30, and has a car and a bus here.
CAR_AND_BUS = [[0, 2, 10, 12], [20, 5, 8, 9]]
YOLO_ROWS = "0 0.125 0.26666667 0.25 0.4\n1 0.6 0.31666667 0.2 0.3\n"
VISDRONE_ROWS = "0,2,10,12,1,4,0,0\n20,5,8,9,1,9,0,0\n"
NAMES = "names: [car, bus]\n"
XML = "<annotation>{}</annotation>".format(
    "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax>"
        f"<ymax>{y + h}</ymax></bndbox></object>"
        for name, (x, y, w, h) in zip(("car", "bus"), CAR_AND_BUS, strict=True)
    )
)


def coco(file_name, ids=(1, 2), categories=None, **extra):
    """A COCO document for one image. `extra` goes into each annotation."""
    named = [{"id": ids[0], "name": "car"}, {"id": ids[1], "name": "bus"}]
    return {
        "images": [{"id": 7, "file_name": file_name, "width": 40, "height": 30}],
        "annotations": [
            {"image_id": 7, "category_id": category, "bbox": box, **extra}
            for category, box in zip(ids, CAR_AND_BUS, strict=True)
        ],
        "categories": categories or named,
    }


def without(document, key):
    return {name: value for name, value in document.items() if name != key}


def write_source(root, paths, files=None):
    """`paths` are images, YOLO labels and XML files. `files` have their own text or JSON."""
    for seed, name in enumerate(paths.split()):
        if name.endswith(".jpg"):
            write_image(root / name, seed=seed)
        else:
            write(root / name, XML if name.endswith(".xml") else YOLO_ROWS)
    for name, content in (files or {}).items():
        write(root / name, content if isinstance(content, str) else json.dumps(content))
    return root


def stems(parsed):
    """The images of each split."""
    return {
        split: " ".join(sorted(sample.image.stem for sample in samples))
        for split, samples in parsed.splits.items()
    }
