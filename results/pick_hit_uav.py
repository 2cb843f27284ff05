"""Copy the study's 400 training and 120 validation images out of a clone of HIT-UAV.

Usage: python results/pick_hit_uav.py CLONE OUT
"""

import argparse
import random
import shutil
from pathlib import Path

SIZES = {"train": 400, "val": 120}  # each drawn from the published split of that name
SEED, WORDS_TO_SKIP = 1, 133  # where in the generator's stream the sample was first drawn


def pick(source: Path, out: Path) -> None:
    rng = random.Random(SEED)
    rng.getrandbits(32 * WORDS_TO_SKIP)
    out.mkdir()
    for folder in ("ImageSets/Main", "JPEGImages", "Annotations"):
        (out / folder).mkdir(parents=True)
    for split, size in SIZES.items():
        id_list = f"ImageSets/Main/{split}.txt"
        names = sorted(rng.sample((source / id_list).read_text().split(), size))
        (out / id_list).write_text("\n".join(names) + "\n")
        for name in names:
            for file in (f"JPEGImages/{name}.jpg", f"Annotations/{name}.xml"):
                shutil.copy(source / file, out / file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    arguments = parser.parse_args()
    pick(arguments.clone / "normal_xml", arguments.out)
