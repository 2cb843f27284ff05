"""Matching the classes that a model names to those of a dataset."""

import re
from collections import Counter
from shlex import quote
from typing import NamedTuple

from repro.arrays import Array
from repro.data.split import Split
from repro.errors import InputError, first_few
from repro.scoring.numbering import NAME_THE_CLASSES, class_indices, known_numberings


class ClassMatch(NamedTuple):
    indices: Array  # for each of the model's classes: the split's, or -1 to leave it unscored
    caveat: str | None


def match_classes(model: str, names: list[str], split: Split, numbering: str | None) -> ClassMatch:
    """By name, in any order. Only `numbering` can rename them, or leave a class undetected."""
    names = _renamed(model, names, split, numbering) if numbering else respelt(names, split.classes)
    missing = [name for name in split.classes if name not in names]
    if missing and not numbering:
        raise InputError(_refusal(model, names, split, missing))
    if len(missing) == len(split.classes):
        raise InputError(f"--numbering names none of the classes {', '.join(split.classes)}.")
    caveat = (
        f"the model cannot detect {len(missing)} of the {len(split.classes)} classes "
        f"({first_few(missing)}), which score 0 in the means"
    )
    return ClassMatch(class_indices(names, split), caveat if missing else None)


def respelt(names: list[str], classes: list[str]) -> list[str]:
    """As `classes` spells them, where only case or separators differ and just one class fits."""
    counts = [Counter(map(_plain, side)) for side in (names, classes)]
    spellings = {
        _plain(name): name for name in classes if all(n[_plain(name)] == 1 for n in counts)
    }
    return [spellings.get(_plain(name), name) for name in names]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()


def _renamed(model: str, names: list[str], split: Split, numbering: str) -> list[str]:
    if numbering == "ids":
        raise InputError(f"--numbering ids goes with COCO results. Give {NAME_THE_CLASSES}")
    chosen = next(
        known for known in known_numberings(split, numbering, base=0) if known.order == numbering
    )
    if len(chosen.names) != len(names):
        raise InputError(
            f"--numbering gives {len(chosen.names)} names, but {model} has {len(names)}: "
            f"{first_few(names, 10)}. Give one for each, and an empty one to leave it unscored."
        )
    return list(chosen.names.values())


def _refusal(model: str, names: list[str], split: Split, missing: list[str]) -> str:
    lines = [
        f"{model} has no class named {first_few(missing, 10)}. It detects {first_few(names, 10)}.",
        f"If the dataset calls them otherwise, give {NAME_THE_CLASSES}",
    ]
    if len(names) == len(split.classes):
        lines.append("If they are in the dataset's order, --numbering dataset says so.")
    if shared := [name for name in split.classes if name in names]:
        blanked = ",".join(name if name in shared else "" for name in names)
        lines.append(
            "To score only those that they share, make a dataset of them: repro data add NAME "
            f"--from SOURCE --classes {quote(','.join(shared))}\n"
            f"To score the rest as 0, pass --numbering {quote(blanked)}"
        )
    return "\n".join(lines)
