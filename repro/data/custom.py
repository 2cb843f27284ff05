"""Datasets that the user defines: their own labelled images, or a subset of another dataset."""

from pathlib import Path

from repro.data.archives import unpacked
from repro.data.convert import convert
from repro.data.dataset import Dataset, Draw, Index, Packed, Source
from repro.data.library import SMOKE, dataset_folder, open_dataset
from repro.data.manifest import manifests
from repro.data.readers.layouts import read_layout, recognise
from repro.errors import InputError


def add(
    home: Path,
    name: str,
    path: Path,
    layout: str | None = None,
    classes: list[str] | None = None,
    holdout: float | None = None,
    seed: int = 0,
) -> Dataset:
    """Convert labelled images. `holdout` is the share of the training images to validate on."""
    folder = _own_folder(home, name)
    if classes and len(set(classes)) < len(classes):
        raise InputError("--classes names a class twice.")
    location = unpacked(path, folder)
    if layout:
        reading = read_layout(folder / location, layout)
    else:
        layout, reading = recognise(folder / location)
    sources = {
        part: Source(
            path=location, layout=layout, part=part, classes=classes, packed=Packed.at(path)
        )
        for part in reading.splits
    }
    if holdout is not None:
        if "val" in sources:
            raise InputError(f"{path} has a val split already. Leave out --holdout.")
        whole = sources.pop(min(sources, key=lambda part: not part.startswith("train")))
        held = max(round(holdout * len(reading.splits[whole.part])), 1)
        sources["train"] = _drawing(whole, Draw(seed=seed, start=held))
        sources["val"] = _drawing(whole, Draw(seed=seed, stop=held))
    return convert(folder, Index(origin="own"), sources, {location: reading})


def subset(home: Path, name: str, of: str, images: dict[str, int], seed: int = 0) -> Dataset:
    """A seeded sample of another dataset, with at most so many `train` and `val` images."""
    if name == of:
        raise InputError("a subset needs a name of its own.")
    folder, parent = _own_folder(home, name), open_dataset(home, of)
    used = parent.for_training()
    sources = {}
    for role, split in {"train": used.train, "val": used.val}.items():
        source = parent.entry(split).source
        source = source.model_copy(update={"path": str(parent.folder / source.path)})
        sources[role] = _drawing(source, Draw(seed=seed, stop=images[role]))
    described = f"{of} ({used.caveat})" if used.caveat else of
    return convert(folder, Index(origin="own", subset_of=described), sources)


def _own_folder(home: Path, name: str) -> Path:
    # Recipes take these names to mean the published data.
    if name.lower() in (*manifests(), SMOKE):
        raise InputError(
            f"the name {name} is taken. Choose another or, for a copy of a published dataset, "
            "use: repro data fetch NAME --from PATH"
        )
    return dataset_folder(home, name)


def _drawing(source: Source, draw: Draw) -> Source:
    return source.model_copy(update={"draws": [*source.draws, draw]})
