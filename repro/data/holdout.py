"""Which images train and which judge: leaks between splits, seeded draws, and `--holdout`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from repro.arrays import Array
from repro.data.index import Draw, Holdout
from repro.data.split import Split, is_test
from repro.errors import InputError
from repro.files import digest

TRAINING_SPLITS = ("train", "trainval", "all")  # in order of preference
_ROBOFLOW_COPY = ".rf."  # it names each augmented copy of a photo PHOTO_jpg.rf.HASH.jpg


class HoldoutPlan(NamedTuple):
    pool: Split  # the images to divide
    draws: dict[str, Draw]  # for train and val
    replaced: list[str]  # the splits that these two take the place of


def is_for_judging(split: str) -> bool:
    return split == "val" or is_test(split)


def also_in(split: Split, others: Iterable[Split]) -> Array:
    """(images,): whether each image has a byte-for-byte copy in the other splits."""
    checksums = {checksum for other in others for checksum in other.checksums}
    return np.array([checksum in checksums for checksum in split.checksums], bool)


def drawn(split: Split, draw: Draw) -> Split:
    order, without = _shuffled(split, draw), set(draw.without)
    order = order[[split.checksums[index] not in without for index in order]]
    return split.select(np.sort(order[draw.start : draw.stop]))


def plan_holdout(splits: dict[str, Split], holdout: Holdout) -> HoldoutPlan:
    """Divide the training images into train and val. No image of a test split is drawn."""
    pool_name = next((name for name in TRAINING_SPLITS if name in splits), None)
    if pool_name is None:
        raise InputError(
            f"--holdout divides training images, and the source has only: {', '.join(splits)}."
        )
    pool = splits[pool_name]
    judging = {name: split for name, split in splits.items() if is_for_judging(name)}
    if "val" in judging and not also_in(pool, judging.values()).all():
        raise InputError("the source has a val split already. Leave out --holdout.")
    # A data.yaml often names the training folder again, only because the key is required.
    tests = {
        name: split
        for name, split in judging.items()
        if name != "val" and set(split.checksums) != set(pool.checksums)
    }
    in_tests = also_in(pool, tests.values())
    without = sorted({pool.checksums[index] for index in np.flatnonzero(in_tests)})
    pool = pool.select(np.flatnonzero(~in_tests))

    seed, num_val = holdout.seed, max(round(holdout.fraction * len(pool)), 1)
    photos = {_photo(stem) for stem in pool.stems if _ROBOFLOW_COPY in stem}
    by_photo = sum(_photo(stem) in photos for stem in pool.stems) > len(photos)  # some have copies
    order = _shuffled(pool, Draw(seed=seed, by_photo=by_photo))
    stems = [pool.stems[index] for index in order]
    cuts = [cut for cut in range(1, len(pool)) if not _same_photo(stems[cut - 1], stems[cut])]
    if not cuts:
        raise InputError("--holdout needs at least two photos that are not in a test split.")
    cut = min(cuts, key=lambda cut: abs(cut - num_val))
    draws = {
        "train": Draw(seed=seed, start=cut, by_photo=by_photo, without=without),
        "val": Draw(seed=seed, stop=cut, by_photo=by_photo, without=without),
    }
    return HoldoutPlan(pool, draws, [pool_name, *(name for name in judging if name not in tests)])


def _shuffled(split: Split, draw: Draw) -> Array:
    """Image indices, ordered by a hash of seed and name, and so the same on every machine."""
    names = map(_photo, split.stems) if draw.by_photo else split.stems
    return np.argsort([digest([draw.seed, name]) for name in names], kind="stable")


def _photo(stem: str) -> str:
    return stem.partition(_ROBOFLOW_COPY)[0]


def _same_photo(stem: str, other: str) -> bool:
    is_copy = _ROBOFLOW_COPY in stem or _ROBOFLOW_COPY in other
    return is_copy and _photo(stem) == _photo(other)
