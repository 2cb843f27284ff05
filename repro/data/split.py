"""The one in-memory form of labelled images."""

import os
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from repro.arrays import Array
from repro.boxes import xywh_to_xyxy
from repro.errors import InputError


class Kind(IntEnum):
    """What a labelled box is."""

    OBJECT = 0
    IGNORED = 1  # of a class, but not to be found: COCO's iscrowd, VisDrone's score 0
    REGION = 2  # an area that was left unlabelled
    OTHER = 3  # an object of no class that we score


@dataclass(frozen=True)
class Split:
    """Images in order of name, and every row of their labels, as published and in image order."""

    name: str
    classes: list[str]
    fingerprint: str
    root: Path
    files: list[str]  # relative to root
    sizes: Array  # (images, 2): width, height
    image: Array  # (rows,)
    boxes: Array  # (rows, 4): x, y, w, h in original pixels
    label: Array  # (rows,): an index into classes, or -1
    kind: Array  # (rows,)
    checksums: list[str] = field(default_factory=list)  # of the image files
    # The ids that a COCO source gave its images and classes, which results files may use.
    image_ids: list[str] = field(default_factory=list)
    category_ids: list[int] | None = None

    def __len__(self) -> int:
        return len(self.files)

    def path(self, index: int) -> Path:
        # Normalised, because the root may be a file, such as a data.yaml.
        return Path(os.path.normpath(self.root / self.files[index]))

    def sample(self, count: int) -> "Split":
        """Up to so many images that have objects, spread evenly over the split."""
        peopled = np.unique(self.image[self.trainable])
        chosen = np.unique(peopled[np.linspace(0, len(peopled) - 1, count).astype(int)])
        rows = np.isin(self.image, chosen)
        return Split(
            *(self.name, self.classes, f"{self.fingerprint}-{count}", self.root),
            files=[self.files[index] for index in chosen],
            sizes=self.sizes[chosen],
            image=np.searchsorted(chosen, self.image[rows]),
            boxes=self.boxes[rows],
            label=self.label[rows],
            kind=self.kind[rows],
        )

    @cached_property
    def stems(self) -> list[str]:
        """The names by which prediction files refer to the images."""
        return [PurePosixPath(file).stem for file in self.files]

    @cached_property
    def index_by_stem(self) -> dict[str, int]:
        """For the formats that tell images apart by name alone."""
        indices: dict[str, int] = {}
        for index, stem in enumerate(self.stems):
            if (first := indices.setdefault(stem, index)) != index:
                raise InputError(f"{self.path(first)} and {self.path(index)} need distinct names.")
        return indices

    @cached_property
    def clipped(self) -> Array:
        """Every row's corners, clipped to its image."""
        return xywh_to_xyxy(self.boxes).clip(0, np.tile(self.sizes[self.image], 2))

    @cached_property
    def empty(self) -> Array:
        """Which rows are objects with no area inside their image."""
        flat = (self.clipped[:, 2:] <= self.clipped[:, :2]).any(axis=1)
        return flat & (self.kind == Kind.OBJECT)

    @cached_property
    def duplicate(self) -> Array:
        """Which rows are objects that repeat an earlier row."""
        rows = np.column_stack([self.image, self.label, self.kind, self.boxes])
        order = np.lexsort(rows.T)
        repeats = np.zeros(len(rows), bool)
        repeats[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
        return repeats & (self.kind == Kind.OBJECT) & ~self.empty

    @cached_property
    def trainable(self) -> Array:
        """Which rows training uses. Scoring uses the labels as published."""
        return (self.kind == Kind.OBJECT) & ~self.empty & ~self.duplicate

    def tally(self) -> dict[str, int]:
        """Every row, counted under exactly one head."""
        heads = {"kept": self.trainable, "empty": self.empty, "duplicate": self.duplicate}
        heads |= {kind.name.lower(): self.kind == kind for kind in Kind if kind != Kind.OBJECT}
        return {head: int(rows.sum()) for head, rows in heads.items()}
