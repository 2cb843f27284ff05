"""Small sources, whose images are named by the seed of their pixels."""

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


def write_carpk(root):
    """In CARPK's layout, whose validation split is named test."""
    for split, seeds in {"train": range(4), "test": [9]}.items():
        for seed in seeds:
            write_image(root / f"Images/{seed}.png", seed=seed)
            write(root / f"Annotations/{seed}.txt", "1 1 30 25 1")
        write(root / f"ImageSets/{split}.txt", "\n".join(map(str, seeds)))
    return root


def hinted(message):
    """The arguments of the last command that a message suggests."""
    return shlex.split(re.findall(r": repro (.*)", message)[-1])
