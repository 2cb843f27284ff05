"""Ultralytics' `data.yaml`, which names the classes and the images of each split."""

import re
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, PositiveInt, model_validator

from repro.data.archives import UNPACKED
from repro.data.readers.base import ParsedSource, exists
from repro.data.readers.moved_paths import Anchor, find_anchor, listed_images, watch_missing
from repro.data.readers.tree import Tree
from repro.errors import InputError, first_few

MAX_CLASSES = 100_000
_SUFFIXES = (".yaml", ".yml")
_UNPACKED_ZIP = f"datasets/*/{UNPACKED}/*/*"  # where a workspace keeps one


def _split_key(*keys: str) -> Any:
    """CVAT writes the names of its subsets, such as `Validation`, in place of ultralytics' keys."""
    return Field(None, validation_alias=AliasChoices(*keys, *map(str.capitalize, keys)))


class DataYaml(BaseModel):
    """The keys that we read. Other tools add many more."""

    names: dict[int, str] | list[str] | str | None = None
    nc: Annotated[int, Field(ge=0, le=MAX_CLASSES)] | None = None
    kpt_shape: tuple[PositiveInt, PositiveInt] | None = None
    path: str = ""
    train: str | list[str] | None = _split_key("train")
    val: str | list[str] | None = _split_key("val", "validation", "valid")
    test: str | list[str] | None = _split_key("test")

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value}

    @property
    def entries(self) -> dict[str, list[str]]:
        """The folders and lists of images of each split that it gives."""
        given = {"train": self.train, "val": self.val, "test": self.test}
        return {
            split: [paths] if isinstance(paths, str) else paths
            for split, paths in given.items()
            if paths
        }


def find_candidates(tree: Tree) -> list[Path]:
    """The dataset YAML files in the first folder that has any. Those with `names` come first."""
    if tree.root.is_file():
        return [tree.root] if tree.root.suffix.lower() in _SUFFIXES else []
    for describes_data in (_has_names, _has_splits):
        for folder in tree.folders:
            if files := list(filter(describes_data, tree.files(folder, _SUFFIXES))):
                return files
    return []


def names_classes(tree: Tree) -> bool:
    """Whether it has a YAML with `names`. One without may be any project's settings."""
    return any(map(_has_names, find_candidates(tree)))


def find(tree: Tree) -> Path | None:
    """The source's one dataset YAML file, if it has one."""
    files = find_candidates(tree)
    if len(files) > 1:
        raise InputError(
            f"found several dataset YAML files. Pass one with --from: {first_few(files)}."
        )
    return files[0] if files else None


def _has_names(file: Path) -> bool:
    return re.search(rb"\bnames['\"]?\s*:", file.read_bytes()) is not None


def _has_splits(file: Path) -> bool:
    """A model's YAML has `nc` too, and a run's `args.yaml` has `val`."""
    keys = set(re.findall(rb"(?m)^\W*(\w+):", file.read_bytes().lower()))
    if not keys:  # emptied, and to be refused by its name
        return file.stem == "data"
    is_data = b"nc" in keys or file.stem in ("data", "dataset")
    return is_data and not keys.isdisjoint([b"train", b"val", b"valid", b"validation"])


def images_by_split(
    parsed: ParsedSource, file: Path, config: DataYaml, root: Path
) -> dict[str, list[Path]]:
    """The images of each split, as ultralytics finds them, or where the dataset has moved to."""
    anchor = _anchor(parsed, file, config, root)
    images: dict[str, list[Path]] = {split: [] for split in config.entries}
    for split, entries in config.entries.items():
        for entry in entries:
            location, places = anchor.locate(entry), anchor.places(entry)
            if len({place.resolve() for place in places if exists(place)}) > 1:
                raise InputError(
                    f"{file}: {entry} is {places[0]} to ultralytics, but {places[1]} in an export "
                    f"from Roboflow, and both are there. Write the whole path for `{split}`."
                )
            if exists(location) and location.is_dir():
                if not (found := parsed.read_images(location)):
                    parsed.notes.append(f"{file}: there are no images in {location}.")
                images[split] += found
            elif exists(location):
                images[split] += listed_images(parsed, location, [anchor.folder, file.parent])
            elif split == "test":  # often declared, and not downloaded
                watch_missing(parsed, *places)
                parsed.notes.append(f"Skipped the test split: there is no {entry}.")
            else:
                origin = f"`path` is {config.path}" if config.path else "it has no `path`"
                raise InputError(
                    f"{file}: cannot find {entry}, the images of {split}. As {origin}, looked "
                    f"for {' and '.join(map(str, places))}. Correct `path` or `{split}`."
                )
    return images


def _anchor(parsed: ParsedSource, file: Path, config: DataYaml, root: Path) -> Anchor:
    """Where the splits' paths start from. The user is told if that may surprise them."""
    here, entries = file.parent, config.entries
    required = [*entries.get("train", []), *entries.get("val", [])] or entries["test"]
    stated = Anchor(here).places(config.path)[0]
    if root.match(_UNPACKED_ZIP):  # as in ultralytics, a zip's own files are read
        stated = stated if stated.is_relative_to(root) else here
    elif config.path:
        # Ultralytics starts a relative `path` from the current folder or from `datasets/`. We must
        # find the same files wherever a command is run, so we try where those are likely to be.
        starts = [here / "datasets", *here.parents[:2], here.parent / "datasets"]
        readings = [Anchor(start).places(config.path)[0] for start in starts]
        stated = find_anchor(file, required, stated, readings).folder
    parts = PureWindowsPath(config.path).parts
    moved_to = [here.joinpath(*parts[start:]) for start in range(1, len(parts))]
    anchor = find_anchor(file, required, stated, [*moved_to, here])
    expected, found, beside = (
        start.locate(required[0]) for start in (Anchor(stated), anchor, Anchor(here))
    )
    if found != expected:
        watch_missing(parsed, expected)
        parsed.notes.append(
            f"{file}: there is no {expected}. The dataset seems to have moved: reading {found}."
        )
    elif exists(beside) and beside.resolve() != found.resolve():
        parsed.notes.append(f"{file}: as its `path` says, {found} is read, and not {beside}.")
    return anchor
