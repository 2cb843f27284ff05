"""Datasets that the user defines: their own labelled images, or a subset of another dataset."""

from pathlib import Path

from repro.data.archives import unpack_if_zip
from repro.data.convert import convert
from repro.data.dataset import Dataset, Draw, Index, Packed, Source
from repro.data.library import SMOKE, dataset_folder, open_dataset
from repro.data.manifest import manifests
from repro.data.readers.layouts import detect_layout, read_layout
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
    """Convert labelled images. `holdout` is the fraction of training images to use as val."""
    folder = _custom_folder(home, name)
    if classes and len(set(classes)) < len(classes):
        raise InputError("--classes names a class twice.")
    location = unpack_if_zip(path, folder)
    if layout:
        parsed = read_layout(folder / location, layout, classes)
    else:
        layout, parsed = detect_layout(folder / location, classes)
    sources = {
        part: Source(
            path=location, layout=layout, part=part, classes=classes, packed=Packed.at(path)
        )
        for part in parsed.splits
    }
    if holdout is not None:
        if "val" in sources:
            raise InputError(f"{path} has a val split already. Leave out --holdout.")
        train_parts = [part for part in sources if part.startswith("train")]
        source = sources.pop(train_parts[0] if train_parts else next(iter(sources)))
        num_val = max(round(holdout * len(parsed.splits[source.part])), 1)
        sources["train"] = _with_draw(source, Draw(seed=seed, start=num_val))
        sources["val"] = _with_draw(source, Draw(seed=seed, stop=num_val))
    return convert(folder, Index(origin="own"), sources, {location: parsed})


def subset(
    home: Path, name: str, parent_name: str, max_images: dict[str, int], seed: int = 0
) -> Dataset:
    """A seeded sample of another dataset, with `max_images` for each of `train` and `val`."""
    if name == parent_name:
        raise InputError("a subset needs a different name from the dataset that it samples.")
    folder, parent = _custom_folder(home, name), open_dataset(home, parent_name)
    used = parent.for_training()
    sources = {}
    for role, split in {"train": used.train, "val": used.val}.items():
        source = parent.entry(split).source
        source = source.model_copy(update={"path": str(parent.folder / source.path)})
        sources[role] = _with_draw(source, Draw(seed=seed, stop=max_images[role]))
    subset_of = f"{parent_name} ({used.caveat})" if used.caveat else parent_name
    return convert(folder, Index(origin="own", subset_of=subset_of), sources)


def _custom_folder(home: Path, name: str) -> Path:
    # Recipes take these names to mean the published data.
    if name.lower() in (*manifests(), SMOKE):
        raise InputError(
            f"the name {name} is taken. Choose another or, for a copy of a published dataset, "
            "use: repro data fetch NAME --from PATH"
        )
    return dataset_folder(home, name)


def _with_draw(source: Source, draw: Draw) -> Source:
    return source.model_copy(update={"draws": [*source.draws, draw]})
