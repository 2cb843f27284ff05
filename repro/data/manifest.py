"""Manifests of the published datasets: their classes, splits, terms and download URLs."""

from functools import cache

from pydantic import Field

from repro.schema import Strict, read_yaml
from repro.workspace import BUNDLED


class Mirror(Strict):
    """One place that has an archive. Another may have zipped the same files differently."""

    url: str
    bytes: int
    sha256: str


class Archive(Strict):
    """A file to download."""

    name: str
    mirrors: list[Mirror]  # tried in order


class PublishedSplit(Strict):
    """A split as published."""

    images: int
    objects: int | None = None
    archive: Archive | None = None


class Manifest(Strict):
    """A published dataset: one file in `datasets/`."""

    title: str
    credit: str
    terms: str
    layout: str
    classes: list[str]
    rename: dict[str, str] = Field(default_factory=dict)  # mislabelled class name -> right name
    by_hand: str | None = None  # instructions, if its terms forbid an automatic download
    train: str = "train"
    val: str = "val"
    splits: dict[str, PublishedSplit]


@cache
def manifests() -> dict[str, Manifest]:
    """The published datasets, by name."""
    paths = sorted((BUNDLED / "datasets").glob("*.yaml"))
    return {path.stem: read_yaml(path, Manifest) for path in paths}
