"""A converted dataset in the workspace. Its images stay where the source has them."""

from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Literal

import numpy as np
from pydantic import Field

from repro.data.manifest import manifests
from repro.data.split import Split
from repro.data.watch import INDEX, stamp
from repro.errors import InputError, unknown
from repro.files import digest
from repro.schema import Record, read_stored


class Draw(Record):
    """A slice of a split's images, in the shuffled order that a seed gives them."""

    seed: int
    start: int = 0
    stop: int | None = None


class Packed(Record):
    """The user's zip that a source was unpacked from."""

    path: str
    stamp: str

    @classmethod
    def at(cls, path: Path) -> "Packed | None":
        """As it is now, if it is a zip and is there."""
        path = path.expanduser().resolve()
        is_zip = path.is_file() and path.suffix.lower() == ".zip"
        return cls(path=str(path), stamp=stamp(path, ["."], [])) if is_zip else None


class Source(Record):
    """Where a split is read from, and how, so that it can be read again."""

    path: str  # absolute, or relative to the dataset's folder
    layout: str
    part: str  # the split's name in the source
    classes: list[str] | None = None  # the classes picked, in order
    manifest: str | None = None  # the published dataset's name, if this is one
    packed: Packed | None = None
    draws: list[Draw] = Field(default_factory=list)


class SplitEntry(Record):
    """One converted split."""

    source: Source
    watched: list[str]  # the folders and files that were read, relative to the source
    searched: list[str] = Field(default_factory=list)  # folders that were only looked through
    stamp: str  # a digest of their names, sizes and times
    fingerprint: str
    images: int
    objects: int
    labelled: bool = True


class Index(Record):
    """`dataset.json`. It is written last, so a dataset that has one is complete."""

    format: int = 1
    origin: Literal["published", "own", "generated"]
    subset_of: str | None = None
    classes: list[str] = Field(default_factory=list)
    category_ids: list[int] | None = None  # each class's id in a COCO source
    categories: dict[int, str] = Field(default_factory=dict)  # all of that source's, by id
    source_classes: list[str] = Field(default_factory=list)  # in its order, before `--classes`
    train: str = "train"
    val: str = "val"
    splits: dict[str, SplitEntry] = Field(default_factory=dict)


class DataUsed(Record):
    """What a run records of its data."""

    name: str
    fingerprint: str
    classes: list[str]
    train: str
    val: str
    train_images: int
    val_images: int
    caveat: str | None = None


@dataclass(frozen=True)
class Dataset:
    folder: Path
    index: Index

    @classmethod
    def read(cls, folder: Path) -> "Dataset":
        return cls(folder, read_stored(folder / INDEX, Index))

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def cache_folder(self) -> Path:
        return self.folder / "image-cache"

    @property
    def default_split(self) -> str:
        """The split to score on: the validation split, or the only one there is."""
        splits = list(self.index.splits)
        return splits[0] if len(splits) == 1 else self.index.val

    def entry(self, split: str) -> SplitEntry:
        if split not in self.index.splits:
            problem = unknown("split", split, self.index.splits)
            raise InputError(f"dataset {self.name}: {problem}")
        return self.index.splits[split]

    def split(self, name: str) -> Split:
        """Load a split's labels."""
        entry = self.entry(name)
        with np.load(labels_path(self.folder, entry.fingerprint, name)) as stored:
            arrays = {key: stored[key] for key in ("sizes", "image", "boxes", "label", "kind")}
            return Split(
                name=name,
                classes=self.index.classes,
                fingerprint=entry.fingerprint,
                root=self.folder / entry.source.path,
                files=stored["files"].tolist(),
                checksums=stored["checksums"].tolist(),
                image_ids=stored["image_ids"].tolist(),
                category_ids=self.index.category_ids,
                categories=self.index.categories,
                source_classes=self.index.source_classes,
                labelled=entry.labelled,
                **arrays,
            )

    def caveat(self, *splits: str) -> str | None:
        """How these splits differ from the published data. It is shown beside their results."""
        if self.index.origin == "generated":
            return "generated scenes"
        if self.index.subset_of:
            return f"seeded subset of {self.index.subset_of}"
        if self.index.origin == "own":
            held_out = any(self.entry(name).source.draws for name in splits)
            return "val is a seeded share of the training images" if held_out else None
        shortfalls = []
        for name in splits:
            entry, published = self.entry(name), manifests()[self.name].splits.get(name)
            if published and entry.images != published.images:
                shortfalls.append(f"{name} has {entry.images:,} of {published.images:,} images")
            elif published and published.objects not in (None, entry.objects):
                shortfalls.append(f"{name} has {entry.objects:,} of {published.objects:,} objects")
        return f"partial copy: {', '.join(shortfalls)}" if shortfalls else None

    def for_training(self) -> DataUsed:
        """Describe the training and validation splits, which must both be there."""
        names = (self.index.train, self.index.val)
        if missing := [name for name in names if name not in self.index.splits]:
            advice = f"Get the rest with: repro data fetch {self.name}"
            if self.index.origin != "published":
                source = next(iter(self.index.splits.values())).source
                classes_option = ""
                if source.classes:
                    classes_option = f" --classes {quote(','.join(source.classes))}"
                advice = (
                    f"Hold out 10% for validation with: repro data add {self.name} "
                    f"--from {quote(str(self.folder / source.path))}{classes_option} "
                    "--holdout 0.1"
                )
            raise InputError(
                f"training needs a {' and a '.join(missing)} split, and {self.name} has only: "
                f"{', '.join(self.index.splits)}. {advice}"
            )
        train, val = map(self.entry, names)
        for name, entry in zip(names, (train, val), strict=True):
            if not entry.objects:
                raise InputError(f"the {name} split of {self.name} has no objects.")
        return DataUsed(
            name=self.name,
            fingerprint=digest([train.fingerprint, val.fingerprint]),
            classes=self.index.classes,
            train=self.index.train,
            val=self.index.val,
            train_images=train.images,
            val_images=val.images,
            caveat=self.caveat(*names),
        )


def labels_path(folder: Path, fingerprint: str, split: str) -> Path:
    """Where a split's arrays are kept."""
    return folder / "converted" / f"{split}-{fingerprint}.npz"
