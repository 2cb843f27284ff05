"""Small YOLO sources, whose images are named by the seed of their pixels."""

import re
import shlex

from tests.support import write, write_image


def write_yolo(root, **seeds_by_split):
    for split, seeds in seeds_by_split.items():
        for seed in seeds:
            add_image(root, split, str(seed), seed)
    splits = "".join(f"{split}: images/{split}\n" for split in seeds_by_split)
    write(root / "data.yaml", f"{splits}names: [car, bus]\n")
    return root


def add_image(root, folder, stem, seed):
    write_image(root / "images" / folder / f"{stem}.png", seed=seed)
    write(root / "labels" / folder / f"{stem}.txt", "0 0.3 0.3 0.4 0.4\n1 0.7 0.7 0.4 0.4\n")


def hinted(message):
    """The arguments of the last command that a message suggests."""
    return shlex.split(re.findall(r": repro (.*)", message)[-1])
