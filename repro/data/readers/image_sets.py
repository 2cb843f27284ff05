"""The `ImageSets` folder of VOC and CARPK, with lists such as `train.txt` that name images."""

from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from repro.data.readers.base import ParsedSource, Sample, walk_folders
from repro.data.readers.tree import SPLIT_NAMES
from repro.data.split import is_test
from repro.errors import InputError
from repro.files import decode


def listed_splits(
    parsed: ParsedSource, image_sets: Path | None, images: dict[str, Path]
) -> dict[str, list[str]]:
    """The keys of `images` that each split's list names."""
    if image_sets is None:
        return {}
    _, subfolders = next(walk_folders(image_sets, 0, parsed.watch.files))
    lists = parsed.read_folder(subfolders.get("main", image_sets), [".txt"])
    splits = {
        SPLIT_NAMES[name.lower()]: _listed_stems(path, images)
        for name, path in sorted(lists.items())
        if name.lower() in SPLIT_NAMES  # and not, say, VOC's lists by class
    }
    if splits:
        unlisted = set(images).difference(*splits.values())
        parsed.note_skipped(
            [images[stem] for stem in unlisted], "images that no ImageSets list names"
        )
    return splits


def add_splits(
    parsed: ParsedSource,
    splits: dict[str, list[str]],
    images: dict[str, Path],
    labels: dict[str, Path],
    read_sample: Callable[[Path, Path], Sample],
) -> None:
    """Add splits by their stems. Every image needs a label file, unless a test split has none."""
    unlabelled = {
        split: stems
        for split, stems in splits.items()
        if is_test(split) and labels.keys().isdisjoint(stems)
    }
    labelled_stems = (stems for split, stems in splits.items() if split not in unlabelled)
    exempt = set().union(*unlabelled.values()).difference(*labelled_stems)
    to_pair = {stem: image for stem, image in images.items() if stem not in exempt}
    samples = {
        stem: read_sample(images[stem], labels[stem])
        for stem in parsed.paired_stems(to_pair, labels)
    }
    for split, stems in splits.items():
        if split in unlabelled:
            parsed.add_unlabelled(split, [images[stem] for stem in stems])
        else:
            parsed.add(split, [samples[stem] for stem in stems])


def _listed_stems(path: Path, images: dict[str, Path]) -> list[str]:
    stems = []
    for number, line in enumerate(decode(path.read_bytes(), path).splitlines(), 1):
        if entry := line.strip(", \t"):
            stems.append(entry if entry in images else PureWindowsPath(entry).stem)
            if stems[-1] not in images:
                raise InputError(f"{path}, line {number}: there is no image '{entry}'.")
    return list(dict.fromkeys(stems))
