"""A converted dataset in the workspace. Its images stay where the source has them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from repro.data.advice import how_to_get_a_val
from repro.data.holdout import also_in, is_for_judging
from repro.data.index import Index, Source, SplitEntry
from repro.data.manifest import manifests
from repro.data.split import Split
from repro.data.watch import CONVERTED, INDEX
from repro.errors import InputError, unknown
from repro.files import digest
from repro.progress import counted
from repro.schema import Record, read_stored
from repro.workspace import cache_elsewhere

ARRAYS = ("sizes", "image", "boxes", "label", "kind")  # what is stored of a `Split`
LISTS = ("files", "checksums", "image_ids")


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
    leaks: str | None = None  # how many training images are in val or test, and what was done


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
        if shared := cache_elsewhere():  # workspaces may share it, and their datasets' names
            return shared / f"{self.name}-{digest(str(self.folder.resolve()))}"
        return self.folder / "image-cache"

    @property
    def digest(self) -> str:
        """Changes whenever the dataset is made again, or moved."""
        return digest([str(self.folder), self.index.model_dump_json()])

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

    def source(self, split: str) -> Source:
        """One that lies in the workspace is moved, or copied, along with it."""
        source = self.entry(split).source
        then, now = Path(self.index.workspace or ""), self.folder.resolve().parents[1]

        def carried(path: str) -> str:
            if not (self.index.workspace and Path(path).is_relative_to(then)):
                return path
            here = now / Path(path).relative_to(then)
            return str(here) if here.exists() else path

        packed = source.packed and source.packed.model_copy(
            update={"path": carried(source.packed.path)}
        )
        return source.model_copy(update={"path": carried(source.path), "packed": packed})

    def labels_path(self, split: str) -> Path:
        """Where a split's arrays are kept."""
        return self.folder / CONVERTED / f"{split}-{self.entry(split).fingerprint}.npz"

    def split(self, name: str) -> Split:
        """Load a split's labels."""
        entry, path = self.entry(name), self.labels_path(name)
        try:
            with path.open("rb") as file, np.load(file) as stored:
                fields = {key: stored[key] for key in ARRAYS}
                fields |= {key: stored[key].tolist() for key in LISTS}
        except (BadZipFile, EOFError, KeyError, ValueError):
            path.unlink()
            raise InputError(f"{path} was damaged. Repeat the command to rebuild it.") from None
        return Split(
            name=name,
            classes=self.index.classes,
            fingerprint=entry.fingerprint,
            root=self.folder / entry.source.path,
            category_ids=self.index.category_ids,
            categories=self.index.categories,
            source_classes=self.index.source_classes,
            labelled=entry.labelled,
            **fields,
        )

    def with_leaks(self, reserved: Collection[Split] = ()) -> "Dataset":
        """With the training images noted that are also in val, in a test split or in `reserved`."""
        index = self.index
        if index.train not in index.splits:
            return self
        judging = [self.split(name) for name in index.splits if is_for_judging(name)]
        leaks = np.flatnonzero(also_in(self.split(index.train), [*judging, *reserved]))
        return Dataset(self.folder, index.model_copy(update={"leaks": leaks.tolist()}))

    def training_splits(self) -> tuple[Split, Split]:
        """The images that a run trains on, and those that it validates on."""
        train, val = self.split(self.index.train), self.split(self.index.val)
        if self._left_out:
            kept = train.select(np.delete(np.arange(len(train)), self._left_out))
            train = replace(kept, fingerprint=self._training_fingerprint)
        return train, val

    def caveat(self, *splits: str) -> str | None:
        """How these splits differ from the published data. It is shown beside their results."""
        if self.index.origin == "generated":
            return "generated scenes"
        if self.index.subset_of:
            return f"seeded subset of {self.index.subset_of}"
        if (manifest := self.index.manifest) is None:
            held_out = any(self.entry(name).source.draws for name in splits)
            return "val is a seeded share of the training images" if held_out else None
        shortfalls = []
        for name in splits:
            entry, published = self.entry(name), manifest.splits.get(name)
            if published and entry.images != published.images:
                shortfalls.append(f"{name} has {entry.images:,} of {published.images:,} images")
            elif published and published.objects not in (None, entry.objects):
                shortfalls.append(f"{name} has {entry.objects:,} of {published.objects:,} objects")
        return f"partial copy: {', '.join(shortfalls)}" if shortfalls else None

    @property
    def leaks(self) -> str | None:
        """How many training images are also in val or test, and what training does about it."""
        if not self.index.leaks:
            return None
        treatment = "left out of training" if self._left_out else "trained on, as published"
        return (
            f"{counted(len(self.index.leaks), 'training image')} also in val or test: {treatment}"
        )

    def for_training(self) -> DataUsed:
        """Describe the training and validation splits, which must both be there."""
        names = (self.index.train, self.index.val)
        if missing := [name for name in names if name not in self.index.splits]:
            raise InputError(
                f"training needs a {' and a '.join(missing)} split, and {self.name} has only: "
                f"{', '.join(self.index.splits)}. {how_to_get_a_val(self)}"
            )
        train, val = map(self.entry, names)
        if len(self._left_out) == train.images:
            raise InputError(
                f"every training image of {self.name} is also in val or test, so none is left to "
                f"train on. {how_to_get_a_val(self)}"
            )
        objects = self.training_splits()[0].trainable.sum() if self._left_out else train.objects
        for name, count in zip(names, (objects, val.objects), strict=True):
            if not count:
                raise InputError(f"the {name} split of {self.name} has no objects.")
        return DataUsed(
            name=self.name,
            fingerprint=digest([self._training_fingerprint, val.fingerprint]),
            classes=self.index.classes,
            train=self.index.train,
            val=self.index.val,
            train_images=train.images - len(self._left_out),
            val_images=val.images,
            caveat=self.caveat(*names),
            leaks=self.leaks,
        )

    @property
    def _left_out(self) -> list[int]:
        """The papers' datasets are trained on as the papers had them."""
        return [] if self.index.manifest in manifests().values() else self.index.leaks

    @property
    def _training_fingerprint(self) -> str:
        whole = self.entry(self.index.train).fingerprint
        return f"{whole}-{digest(self._left_out)}" if self._left_out else whole
