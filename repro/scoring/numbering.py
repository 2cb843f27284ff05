"""The ways in which a results file may number its classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote

import numpy as np

from repro.arrays import Array
from repro.data.export import coco_category_ids
from repro.data.split import Split
from repro.errors import InputError, unknown

ORDERS = ("dataset", "source", "ids")  # any other value of --numbering is a list of names
NAME_THE_CLASSES = "the detector's classes in its order, as --numbering NAME,NAME,..."


@dataclass(frozen=True)
class Numbering:
    """The class that each number stands for, and the options that say so."""

    names: dict[int, str]
    order: str  # the value of --numbering
    base: int | None  # the value of --category-base, where the format leaves that open
    usual: bool  # for the file's format

    def __str__(self) -> str:
        base = "" if self.base is None else f" --category-base {self.base}"
        return f"--numbering {quote(self.order)}{base}"


def known_numberings(
    split: Split, order: str | None, base: int | None, categories: dict[int, str] | None = None
) -> list[Numbering]:
    """Those that a detector of this dataset may use, and any that `order` spells out.

    `base` is the format's first class number, or None for COCO JSON, which has no fixed one.
    `categories` replaces the dataset's own category ids.
    """
    orders = {"dataset": split.classes, "source": split.source_classes or split.classes}
    orders |= {",".join(names): names for names in _converted_orders(split)}
    if order and order not in ORDERS:
        orders[order] = [name.strip() for name in order.split(",")]
        require_known(orders[order], split, "--numbering")
    numberings = [
        Numbering(
            dict(enumerate(names, first)), key, first if base is None else None, key in ORDERS
        )
        for key, names in orders.items()
        for first in ((0, 1) if base is None else (base,))
    ]
    ids = categories or split.categories
    if base is None and not ids:
        ids = dict(zip(coco_category_ids(split), split.classes, strict=True))
    return [*numberings, Numbering(ids, "ids", None, usual=base is None)]


def _converted_orders(split: Split) -> list[list[str]]:
    """Converters from COCO differ on whether a category 0 that has no boxes is a class."""
    if 0 not in split.categories:
        return []
    first = split.categories[0]
    if first in split.classes and split.classes.index(first) in split.label:
        return []
    others = [name for category_id, name in sorted(split.categories.items()) if category_id != 0]
    return [[first, *others], others]


def require_known(names: Sequence[str], split: Split, origin: object) -> None:
    """Refuse a name that is neither empty nor a class or category of the split's source."""
    known = dict.fromkeys([*split.classes, *split.source_classes, *split.categories.values()])
    if strangers := [name for name in names if name and name not in known]:
        raise InputError(
            f"{origin}: {unknown('class', strangers[0], known)} With these names, and an empty "
            f"one for a class to leave unscored, give {NAME_THE_CLASSES}"
        )


def class_indices(names: Sequence[str], split: Split) -> Array:
    """-1 for a name that is no class here, whose detections are left unscored."""
    index_by_name = {name: index for index, name in enumerate(split.classes)}
    return np.array([index_by_name.get(name, -1) for name in names], np.int64)
