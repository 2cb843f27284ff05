"""A detector's output on one split."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from repro.arrays import Array
from repro.files import atomic_file


@dataclass(frozen=True)
class Detections:
    """Boxes in image order. Within an image, order matters to the `visdrone` protocol's cap."""

    image: Array  # (n,): an index into the split
    boxes: Array  # (n, 4): x, y, w, h in original pixels
    score: Array  # (n,)
    label: Array  # (n,): an index into the classes, or -1 for VisDrone's unscored categories

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.image[rows], self.boxes[rows], self.score[rows], self.label[rows])

    @classmethod
    def from_rows(cls, per_image: list[Array]) -> Self:
        """From rows of x, y, w, h, score and label, one array for each image of the split."""
        rows = np.concatenate(per_image, dtype=np.float64)
        image = np.repeat(np.arange(len(per_image)), list(map(len, per_image)))
        return cls(image, rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))

    def best_first(self) -> Self:
        """By image, and then by falling score."""
        return self[np.lexsort((-self.score, self.image))]

    def save(self, path: Path) -> None:
        with atomic_file(path) as file:
            np.savez_compressed(file, allow_pickle=False, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(**stored)
