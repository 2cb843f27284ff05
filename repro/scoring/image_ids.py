"""Settling which image each entry of a COCO results file is for."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Literal

import numpy as np

from repro.arrays import Array
from repro.data.export import coco_image_ids
from repro.data.readers.base import IMAGE_SUFFIXES
from repro.data.split import Split
from repro.errors import InputError
from repro.progress import notice
from repro.scoring.detections import Detections
from repro.scoring.evidence import DOUBT, PROOF, found_objects

ImageIds = Literal["ids", "names", "name-order"]

_MEANINGS: dict[ImageIds, str] = {
    "ids": "the ids of the dataset's COCO source or export",
    "names": "file names, as ultralytics writes them",
    "name-order": "only if they are 1 to N in order of name, as repro 0.1.0 exported them",
}
_OTHER_IDS = "--annotations FILE (the COCO file whose ids the results use)"


def by_file_name(names: list[str], split: Split, locate: Callable[[int], str]) -> Array:
    """(entries,): image indices. A name's folders count only among images of the same stem."""
    by_stem = defaultdict(list)
    for index, stem in enumerate(split.stems):
        by_stem[stem].append(index)
    lookup: dict[str, int] = {}
    for name in dict.fromkeys(names):
        given = PureWindowsPath(name)
        stems = [given.stem, given.name]
        if given.suffix.lower() not in IMAGE_SUFFIXES:  # then the dot may be the stem's own
            stems.reverse()
        if not (indices := by_stem[stems[0]] or by_stem[stems[1]]):
            raise InputError(f"{_no_image(names, lookup, split, locate)}.")
        if len(indices) > 1:
            indices = [
                i for i in indices if split.path(i).parts[-len(given.parts) :] == given.parts
            ]
        if len(indices) != 1:
            raise InputError(
                f"{locate(names.index(name))}: several images have the name of '{name}'. If the "
                "file has the dataset's image ids, pass --image-ids ids."
            )
        lookup[name] = indices[0]
    return np.array([lookup[name] for name in names], np.int64)


def by_image_id(
    keys: list[str],
    detections: Detections,
    split: Split,
    stated: ImageIds | None,
    path: Path,
    locate: Callable[[int], str],
) -> tuple[ImageIds, Array]:
    """What kind of ids the `keys` of these detections are, and (entries,) image indices."""

    def count_found(image: Array) -> int:
        return len(found_objects(replace(detections, image=image), split)[0])

    lookups, used = _lookups(split), set(keys)
    readings = {
        kind: np.array([lookup[key] for key in keys], np.int64)
        for kind, lookup in lookups.items()
        if used <= lookup.keys()
    }
    if not readings:
        nearest = max(lookups.values(), key=lambda lookup: len(used & lookup.keys()))
        raise InputError(f"{_no_image(keys, nearest, split, locate)}, or pass {_OTHER_IDS}.")
    found = {kind: count_found(image) for kind, image in readings.items()}
    credible = [kind for kind in readings if not DOUBT.met(max(found.values()), found[kind])]

    def is_proven(kind: ImageIds) -> bool:
        # Many tools number images from 1, each in its own order, so that is never taken unasked.
        # Nor did we ever number a COCO source so.
        rivals = [rival for rival in readings if not (rival == "name-order" and split.image_ids)]
        return kind != "name-order" and all(
            np.array_equal(readings[kind], readings[rival]) or PROOF.met(found[kind], found[rival])
            for rival in rivals
        )

    chosen = stated or next((kind for kind in credible if is_proven(kind)), None)
    if chosen is None or chosen not in credible:
        problem = (
            f"do not fit --image-ids {stated}" if stated else "do not prove which images they mean"
        )
        offers = "".join(f"\n  --image-ids {kind} ({_MEANINGS[kind]})" for kind in credible)
        raise InputError(
            f"{path}: its image ids {problem}. Pass what applies:\n  {_OTHER_IDS}{offers}"
        )
    could_be_anyones = len(used) > 1 and used <= set(map(str, range(len(split) + 1)))
    swapped = (readings[chosen] + len(split) // 2) % len(split)
    if could_be_anyones and not DOUBT.met(found[chosen], count_found(swapped)):
        notice(
            f"{path}: its boxes fit their images little better than they fit others. If its image "
            f"ids are another tool's, pass {_OTHER_IDS}.",
            "yellow",
        )
    return chosen, readings[chosen]


def _lookups(split: Split) -> dict[ImageIds, dict[str, int]]:
    """For each kind of image id, the index of the image that has an id."""
    ids = split.image_ids if len(set(split.image_ids)) == len(split) else coco_image_ids(split)
    names = {}
    if len(set(split.stems)) == len(split):  # otherwise a bare name could mean several images
        names = _with_numbers(split.stems)
        names |= {file.rpartition("/")[2]: index for index, file in enumerate(split.files)}
    return {
        "ids": _with_numbers(map(str, ids)),
        "names": names,
        "name-order": {str(index + 1): index for index in range(len(split))},
    }


def _with_numbers(texts: Iterable[str]) -> dict[str, int]:
    """Each text's index. Tools turn digits into a number, which drops its leading zeros."""
    by_text = {text: index for index, text in enumerate(texts)}
    return {str(int(text)): index for text, index in by_text.items() if text.isdecimal()} | by_text


def _no_image(
    keys: list[str], lookup: dict[str, int], split: Split, locate: Callable[[int], str]
) -> str:
    row = next(row for row, key in enumerate(keys) if key not in lookup)
    return (
        f"{locate(row)}: the {split.name} split has no image '{keys[row]}'. Check --dataset and "
        "--split"
    )
