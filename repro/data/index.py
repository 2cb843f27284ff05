"""`dataset.json`: what a dataset holds, and how to read it from its source again."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from repro.data.manifest import Manifest, manifests
from repro.data.watch import stamp
from repro.files import is_zip
from repro.schema import Record


class Draw(Record):
    """A slice of a split's images, in the shuffled order that a seed gives them."""

    seed: int
    start: int = 0
    stop: int | None = None
    by_photo: bool = False  # the copies of one photo are shuffled as one
    without: list[str] = Field(default_factory=list)  # checksums of images that are never drawn


class Holdout(Record):
    """`--holdout` and `--seed`."""

    fraction: float
    seed: int = 0


class Packed(Record):
    """The user's zip that a source was unpacked from."""

    path: str
    stamp: str

    @classmethod
    def at(cls, path: Path) -> "Packed | None":
        """As it is now, if it is a zip and is there."""
        path = path.expanduser().resolve()
        return cls(path=str(path), stamp=stamp(path, ["."], [])) if is_zip(path) else None


class Source(Record):
    """Where a split is read from, and how, so that it can be read again."""

    path: str  # absolute, or relative to the dataset's folder
    layout: str
    part: str  # the split's name in the source
    classes: list[str] | None = None  # the classes picked, in order
    manifest: str | None = None  # the published dataset's name, if this is one
    own_manifest: Manifest | None = None  # a copy, if the user wrote it
    packed: Packed | None = None
    draws: list[Draw] = Field(default_factory=list)

    @property
    def published(self) -> Manifest | None:
        return self.own_manifest or (manifests()[self.manifest] if self.manifest else None)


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
    regions: int = 0  # ignored regions


class Index(Record):
    """It is written last, so a dataset that has one is complete."""

    format: int = 1
    origin: Literal["published", "own", "generated"]
    workspace: str | None = None  # where it was written. Release 0.1.0 did not say
    subset_of: str | None = None  # the parent's name, and then its caveat in brackets
    parent_digest: str | None = None  # of the parent's index, when the subset was drawn
    holdout: Holdout | None = None
    classes: list[str] = Field(default_factory=list)
    category_ids: list[int] | None = None  # each class's id in a COCO source
    categories: dict[int, str] = Field(default_factory=dict)  # all of that source's, by id
    source_classes: list[str] = Field(default_factory=list)  # in its order, before `--classes`
    train: str = "train"
    val: str = "val"
    splits: dict[str, SplitEntry] = Field(default_factory=dict)
    leaks: list[int] = Field(default_factory=list)  # training images also in val or test, by index

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: entry.fingerprint for name, entry in self.splits.items()}

    @property
    def manifest(self) -> Manifest | None:
        """Of a published dataset. All its splits were read under the same one."""
        sources = [entry.source for entry in self.splits.values()]
        return sources[0].published if sources and self.origin == "published" else None

    @property
    def parent(self) -> str | None:
        return self.subset_of and self.subset_of.partition(" ")[0]

    @property
    def held_out(self) -> Holdout | None:
        """Of the user's own dataset. The first release stored only the draws that it made."""
        val = self.splits.get("val")
        if self.holdout or not (val and val.source.draws):
            return self.holdout
        fraction = val.images / (val.images + self.splits["train"].images)
        return Holdout(fraction=fraction, seed=val.source.draws[0].seed)
