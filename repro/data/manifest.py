"""Manifests of published datasets, ours and the user's: classes, splits, terms and URLs."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from repro.errors import InputError, unknown
from repro.files import plain_name
from repro.schema import Strict, matching, read_yaml
from repro.workspace import BUNDLED

_DATA_YAML_KEYS = ("path", "names", "nc", "download")

Url = Annotated[str, matching(r"https?://\S+", "an http or https address")]
Sha256 = Annotated[str, matching("[0-9a-fA-F]{64}", "64 hex digits"), AfterValidator(str.lower)]
# These two become parts of paths.
ZipName = Annotated[str, matching(r"\w[\w. -]{0,100}\.zip", "a plain file name that ends in .zip")]
SplitName = Annotated[str, matching(r"\w[\w.-]{0,63}", "letters, digits, '-', '_' and '.'")]


class Mirror(Strict):
    """One place that has an archive. Another may have zipped the same files differently."""

    url: Url
    bytes: int = Field(gt=0)
    sha256: Sha256


class Archive(Strict):
    """A file to download."""

    name: ZipName
    mirrors: list[Mirror] = Field(min_length=1)  # tried in order


class PublishedSplit(Strict):
    """A split as published."""

    images: int = Field(gt=0)
    objects: int | None = Field(None, ge=0)
    archive: Archive | None = None


class Manifest(Strict):
    """A published dataset: one file in `datasets/`."""

    title: str
    credit: str
    terms: str
    layout: str
    classes: list[str] = Field(min_length=1)
    rename: dict[str, str] = Field(default_factory=dict)  # mislabelled class name -> right name
    leave_out: list[str] = Field(default_factory=list)  # classes of the source that are not used
    by_hand: str | None = None  # instructions, if its terms forbid an automatic download
    train: str = "train"
    val: str = "val"
    splits: dict[SplitName, PublishedSplit]

    @classmethod
    def explain_unknown_key(cls, key: Any) -> str:
        if key in _DATA_YAML_KEYS:
            return "this is a data.yaml, and not a manifest. Use: repro data add NAME --from FILE"
        return super().explain_unknown_key(key)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for role, split in {"train": self.train, "val": self.val}.items():
            if split not in self.splits:
                raise ValueError(f"`{role}:` names an {unknown('split', split, self.splits)}")
        if self.train == self.val:
            raise ValueError("`train:` and `val:` name the same split")
        if len({*self.classes, *self.leave_out}) < len(self.classes) + len(self.leave_out):
            raise ValueError("a class is named twice")
        archives = [split.archive for split in self.splits.values() if split.archive]
        by_name = {archive.name: archive for archive in archives}
        if any(by_name[archive.name] != archive for archive in archives):
            raise ValueError("two different archives have one name")
        return self


@cache
def manifests() -> dict[str, Manifest]:
    """Those that ship with repro, by name."""
    paths = sorted((BUNDLED / "datasets").glob("*.yaml"))
    return {path.stem: read_yaml(path, Manifest) for path in paths}


def find_manifest(home: Path, name: str) -> Manifest | None:
    """One of ours, or else the user's `datasets/NAME.yaml`."""
    if name in manifests():
        return manifests()[name]
    path = home / "datasets" / f"{plain_name(name, 'dataset')}.yaml"
    return read_yaml(path, Manifest) if path.is_file() else None


def manifest_names(home: Path) -> list[str]:
    """What can be fetched. The user may keep other YAML files in that folder."""
    names = list(manifests())
    for path in sorted((home / "datasets").glob("*.yaml")):
        with suppress(InputError):
            if path.stem not in names and find_manifest(home, path.stem):
                names.append(path.stem)
    return names
