"""Making a dataset from its source or its parent: the first time, and again after a change."""

from collections.abc import Collection
from itertools import product
from pathlib import Path
from zipfile import is_zipfile

import numpy as np

from repro.data.advice import add_command
from repro.data.archives import naming_the_zip, unpack_if_zip
from repro.data.convert import Converted, convert
from repro.data.dataset import Dataset
from repro.data.holdout import TRAINING_SPLITS, drawn, is_for_judging, plan_holdout
from repro.data.index import Draw, Holdout, Index, Packed, Source
from repro.data.library import SourceGoneError
from repro.data.readers.base import ParsedSource
from repro.data.readers.layouts import read_layout
from repro.data.split import Split
from repro.data.storage import fingerprint, save
from repro.data.watch import Stamped
from repro.errors import InputError
from repro.progress import notice


def save_own(
    folder: Path,
    source: Source,
    parsed: ParsedSource,
    holdout: Holdout | None,
    known_classes: Collection[str] = (),
) -> Dataset:
    """Store every split that the user's source has."""
    sources = {part: source.model_copy(update={"part": part}) for part in parsed.splits}
    splits = convert(folder, sources, {source.path: parsed}, known_classes)
    if holdout:
        pool, draws, replaced = plan_holdout(
            {name: converted.split for name, converted in splits.items()}, holdout
        )
        whole = splits[pool.name]._replace(split=pool)
        splits = {name: splits[name] for name in splits if name not in replaced}
        splits |= {role: _with_draw(whole, draw) for role, draw in draws.items()}
        if replaced[1:]:
            notice(f"Dropped the source's {' and '.join(replaced[1:])}, which repeated train.")
    train = next((name for name in TRAINING_SPLITS if name in splits and "val" in splits), "train")
    return save(folder, Index(origin="own", train=train, holdout=holdout), splits)


def save_subset(folder: Path, parent: Dataset, draws: dict[str, Draw]) -> Dataset:
    """Store a draw of the parent's train and of its val."""
    used, splits = parent.for_training(), {}
    for role, name in {"train": used.train, "val": used.val}.items():
        entry = parent.entry(name)
        source = entry.source.model_copy(update={"path": str(parent.folder / entry.source.path)})
        stamped = Stamped(entry.watched, entry.searched, entry.stamp)
        splits[role] = _with_draw(Converted(parent.split(name), source, stamped), draws[role])
    index = Index(
        origin="own",
        subset_of=f"{parent.name} ({used.caveat})" if used.caveat else parent.name,
        parent_digest=parent.digest,
    )
    reserved = [parent.split(name) for name in parent.index.splits if is_for_judging(name)]
    # Of a parent that is a subset itself, these stand for the splits that it did not draw from.
    reserved.append(parent.split(used.train).select(np.array(parent.index.leaks, int)))
    return save(folder, index, splits, reserved)


def read_again(dataset: Dataset) -> Dataset:
    """From its source as it is now, with the options that it was added with."""
    folder, index = dataset.folder, dataset.index
    sources = {name: _unpack_if_changed(dataset.source(name), folder) for name in index.splits}
    if gone := [name for name, source in sources.items() if not (folder / source.path).exists()]:
        return _follow_move(dataset, sources, gone)
    if index.origin != "own" or index.parent:
        splits = convert(folder, sources, known_classes=index.classes)
        return save(folder, index, splits, _parents_leaks(dataset))
    source = next(iter(sources.values())).model_copy(update={"draws": []})
    root = folder / source.path
    with naming_the_zip(root, Path(source.packed.path) if source.packed else root):
        parsed = read_layout(root, source.layout, source.classes)
        return save_own(folder, source, parsed, index.held_out, index.classes)


def _parents_leaks(subset: Dataset) -> list[Split]:
    """Once its parent is gone, only a subset's own record says what was in the parent's test."""
    index = subset.index
    if not (index.parent and index.leaks and is_zipfile(subset.labels_path(index.train))):
        return []
    return [subset.split(index.train).select(np.array(index.leaks, int))]


def _with_draw(whole: Converted, draw: Draw) -> Converted:
    source = whole.source.model_copy(update={"draws": [*whole.source.draws, draw]})
    return Converted(drawn(whole.split, draw), source, whole.stamped)


def _unpack_if_changed(source: Source, folder: Path) -> Source:
    """Unpack the source's zip again if need be. If the zip is gone, use the unpacked copy."""
    packed = source.packed and Packed.at(Path(source.packed.path))
    if not packed:
        return source
    path = unpack_if_zip(Path(packed.path), folder)
    return source.model_copy(update={"path": path, "packed": packed})


def _follow_move(dataset: Dataset, sources: dict[str, Source], gone: list[str]) -> Dataset:
    """If the source moved together with the workspace, find it by the end of its old path.

    It is taken only if it holds the same images and labels.
    """
    folder, index = dataset.folder, dataset.index
    found = {name: _same_path_nearby(dataset, name) for name in gone}
    if all(found.values()):
        sources = sources | {
            name: sources[name].model_copy(update={"path": str(found[name])}) for name in gone
        }
        splits = convert(folder, sources, known_classes=index.classes)
        if all(fingerprint(splits[name].split) == index.fingerprints[name] for name in gone):
            return save(folder, index, splits, _parents_leaks(dataset))
    advice = f"say where it is now: {add_command(dataset, 'PATH')}"
    if index.parent:
        advice = f"add {index.parent} again, which it is a subset of"
    root = folder / index.splits[gone[0]].source.path
    problem = f"{dataset.name} reads its images from {root}, which is gone"
    if all(found.values()):
        raise InputError(f"{problem}, and {found[gone[0]]} differs. Put it back, or {advice}")
    raise SourceGoneError(f"{problem}. Put it back, or {advice}")


def _same_path_nearby(dataset: Dataset, name: str) -> Path | None:
    parts, image = Path(dataset.entry(name).source.path).parts, dataset.split(name).files[0]
    for start, ancestor in product(range(1, len(parts) + 1), dataset.folder.parents):
        root = ancestor.joinpath(*parts[start:])
        if root.exists() and (root / image).resolve().exists():
            return root
    return None
