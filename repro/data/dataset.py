"""A converted dataset in the workspace. Its images stay where the source has them."""

from dataclasses import dataclass, replace
from pathlib import Path
from shlex import join
from zipfile import BadZipFile

import numpy as np

from repro.data.holdout import plan_holdout
from repro.data.index import Holdout, Index, SplitEntry
from repro.data.manifest import manifests
from repro.data.split import Split
from repro.data.watch import INDEX
from repro.errors import InputError, unknown
from repro.files import digest
from repro.progress import counted
from repro.schema import Record, read_stored

ARRAYS = ("sizes", "image", "boxes", "label", "kind")  # what is stored of a `Split`
LISTS = ("files", "checksums", "image_ids")


def fetch_command(name: str) -> str:
    return f"repro data fetch {name}" + (" --from PATH" if manifests()[name].by_hand else "")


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

    def labels_path(self, split: str) -> Path:
        """Where a split's arrays are kept."""
        return self.folder / "converted" / f"{split}-{self.entry(split).fingerprint}.npz"

    def split(self, name: str) -> Split:
        """Load a split's labels."""
        entry, path = self.entry(name), self.labels_path(name)
        try:
            with np.load(path) as stored:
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
                f"{', '.join(self.index.splits)}. {self._how_to_get_a_val()}"
            )
        train, val = map(self.entry, names)
        if len(self._left_out) == train.images:
            raise InputError(
                f"every training image of {self.name} is also in val or test, so none is left to "
                f"train on. {self._how_to_get_a_val()}"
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

    def add_command(self, path: str | None = None, holdout: Holdout | None = None) -> str:
        """The command that makes this dataset, or does so with another path or holdout."""
        index, source = self.index, next(iter(self.index.splits.values())).source
        if index.parent:
            train, val = (self.entry(name).source.draws[-1] for name in ("train", "val"))
            sizes = f"--train {train.stop} --val {val.stop} --seed {train.seed}"
            return f"repro data subset {self.name} --from {index.parent} {sizes}"
        path = path or (source.packed.path if source.packed else str(self.folder / source.path))
        if index.origin == "published":
            return join(["repro", "data", "fetch", self.name, "--from", path])
        words = ["repro", "data", "add", self.name, "--from", path, "--format", source.layout]
        if source.classes:
            words += ["--classes", ",".join(source.classes)]
        if holdout := holdout or index.held_out:
            words += ["--holdout", f"{holdout.fraction:.8g}", "--seed", str(holdout.seed)]
        return join(words)

    @property
    def _left_out(self) -> list[int]:
        return [] if self.index.origin == "published" else self.index.leaks

    @property
    def _training_fingerprint(self) -> str:
        whole = self.entry(self.index.train).fingerprint
        return f"{whole}-{digest(self._left_out)}" if self._left_out else whole

    def _how_to_get_a_val(self) -> str:
        if self.index.origin == "published":
            return f"Get the rest with: {fetch_command(self.name)}"
        if self.index.parent:
            return "Draw a larger subset, or one with another --seed."
        holdout = Holdout(fraction=0.1)
        try:
            plan_holdout({name: self.split(name) for name in self.index.splits}, holdout)
        except InputError:
            return "Add more images to its source, in a split named train."
        return f"Hold out 10% for validation with: {self.add_command(holdout=holdout)}"
