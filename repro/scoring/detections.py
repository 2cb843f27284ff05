"""A detector's output on one split."""

import io
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from repro.arrays import Array
from repro.files import atomic_file


@dataclass(frozen=True)
class Detections:
    """Sorted by image. Order within an image matters: `visdrone` scores only the first 500."""

    image: Array  # (n,): image index in the split
    boxes: Array  # (n, 4): xywh in original pixels
    score: Array  # (n,): confidence
    label: Array  # (n,): class index, or -1 for VisDrone's unscored categories

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.image[rows], self.boxes[rows], self.score[rows], self.label[rows])

    @classmethod
    def from_rows(cls, per_image: list[Array]) -> Self:
        """From one (n, 6) array for each image of the split: xywh, score and class index."""
        rows = np.concatenate(per_image, dtype=np.float64)
        image = np.repeat(np.arange(len(per_image)), list(map(len, per_image)))
        return cls(image, rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))

    def sorted_by_score(self) -> Self:
        """Sorted by image, and then by descending score."""
        return self[np.lexsort((-self.score, self.image))]

    def save(self, path: Path) -> None:
        with atomic_file(path) as file:
            np.savez_compressed(file, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """None if the file is damaged."""
        content = io.BytesIO(path.read_bytes())
        try:
            with NpzFile(content) as stored:
                # By name: under numpy 2.0 and 2.1, release 0.1.0 stored a stray array too.
                return cls(*(stored[field.name] for field in fields(cls)))
        except (BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError):
            return None
