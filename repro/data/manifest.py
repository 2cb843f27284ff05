"""What we know in advance of a published dataset."""

from functools import cache

from pydantic import Field

from repro.schema import Strict, read_yaml
from repro.workspace import BUNDLED


class Archive(Strict):
    """A file to download."""

    name: str
    bytes: int
    sha256: str
    urls: list[str]  # mirrors, tried in order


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
    rename: dict[str, str] = Field(default_factory=dict)  # stray class names, and what they mean
    by_hand: str | None = None  # how to get it, where it may not be downloaded for the user
    train: str = "train"
    val: str = "val"
    splits: dict[str, PublishedSplit]


@cache
def manifests() -> dict[str, Manifest]:
    """The published datasets, by name."""
    paths = sorted((BUNDLED / "datasets").glob("*.yaml"))
    return {path.stem: read_yaml(path, Manifest) for path in paths}
