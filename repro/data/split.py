"""The in-memory form of a labelled split, whatever format it was read from."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from repro.arrays import Array
from repro.boxes import xywh_to_xyxy
from repro.errors import InputError
from repro.files import joined


def is_test(split: str | None) -> bool:
    """By its name, such as test or test-dev."""
    return split is not None and split.startswith("test")


class Kind(IntEnum):
    """What a labelled box is."""

    OBJECT = 0
    IGNORED = 1  # has a class, but is marked to ignore: COCO's iscrowd, VisDrone's score 0
    REGION = 2  # an ignored region: an area that was left unlabelled
    OTHER = 3  # an object of a class that is not scored


@dataclass(frozen=True)
class Split:
    """Images sorted by name, and their annotations as published: a row each, sorted by image."""

    name: str
    classes: list[str]
    fingerprint: str
    root: Path
    files: list[str]  # relative to root
    sizes: Array  # (images, 2): width, height
    image: Array  # (rows,): image index
    boxes: Array  # (rows, 4): xywh in original pixels
    label: Array  # (rows,): class index, or -1
    kind: Array  # (rows,): a Kind
    checksums: list[str] = field(default_factory=list)  # of the image files
    # The ids that a COCO source gave its images and classes, which results files may use.
    image_ids: list[str] = field(default_factory=list)
    category_ids: list[int] | None = None
    categories: dict[int, str] = field(default_factory=dict)  # with those that are not classes here
    source_classes: list[str] = field(default_factory=list)  # in its order, before `--classes`
    labelled: bool = True  # otherwise it can be predicted on, but not scored

    def __len__(self) -> int:
        return len(self.files)

    def path(self, index: int) -> Path:
        # Normalised, because the root may be a file, such as a data.yaml.
        return joined(self.root, self.files[index])

    def select(self, chosen: Array) -> "Split":
        """The images with these sorted indices. The caller gives the result a fingerprint."""
        rows = np.isin(self.image, chosen)

        def pick(by_image: list[str]) -> list[str]:
            return [by_image[index] for index in chosen] if by_image else []

        return replace(
            self,
            fingerprint="",
            files=pick(self.files),
            checksums=pick(self.checksums),
            image_ids=pick(self.image_ids),
            sizes=self.sizes[chosen],
            image=np.searchsorted(chosen, self.image[rows]),
            boxes=self.boxes[rows],
            label=self.label[rows],
            kind=self.kind[rows],
        )

    def sample(self, count: int) -> "Split":
        """Up to `count` images that have objects, spread evenly over the split."""
        with_objects = np.unique(self.image[self.trainable])
        chosen = np.unique(with_objects[np.linspace(0, len(with_objects) - 1, count).astype(int)])
        return replace(self.select(chosen), fingerprint=f"{self.fingerprint}-{count}")

    @cached_property
    def stems(self) -> list[str]:
        """The names by which prediction files refer to the images."""
        return [PurePosixPath(file).stem for file in self.files]

    @cached_property
    def index_by_stem(self) -> dict[str, int]:
        """Image index by file stem, for the formats that identify an image by name alone."""
        indices: dict[str, int] = {}
        for index, stem in enumerate(self.stems):
            if (first := indices.setdefault(stem, index)) != index:
                raise InputError(f"{self.path(first)} and {self.path(index)} need distinct names.")
        return indices

    @cached_property
    def clipped_xyxy(self) -> Array:
        """(rows, 4): xyxy, clipped to the image."""
        return xywh_to_xyxy(self.boxes).clip(0, np.tile(self.sizes[self.image], 2))

    @cached_property
    def empty(self) -> Array:
        """Which rows are objects with no area inside their image."""
        no_area = (self.clipped_xyxy[:, 2:] <= self.clipped_xyxy[:, :2]).any(axis=1)
        return no_area & (self.kind == Kind.OBJECT)

    @cached_property
    def duplicate(self) -> Array:
        """Which rows are objects that repeat an earlier row."""
        rows = np.column_stack([self.image, self.label, self.kind, self.boxes])
        order = np.lexsort(rows.T)  # stable, so equal rows become neighbours in their first order
        repeats = np.zeros(len(rows), bool)
        repeats[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
        return repeats & (self.kind == Kind.OBJECT) & ~self.empty

    @cached_property
    def trainable(self) -> Array:
        """Which rows training uses. Scoring uses the labels as published."""
        return (self.kind == Kind.OBJECT) & ~self.empty & ~self.duplicate

    def count_by_status(self) -> dict[str, int]:
        """The number of rows with each status. Every row has exactly one."""
        masks = {"kept": self.trainable, "empty": self.empty, "duplicate": self.duplicate}
        masks |= {kind.name.lower(): self.kind == kind for kind in Kind if kind != Kind.OBJECT}
        return {status: int(mask.sum()) for status, mask in masks.items()}
