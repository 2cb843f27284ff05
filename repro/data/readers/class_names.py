"""The names of a YOLO source's classes, which its label files only number."""

import re
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from repro.data.manifest import manifests
from repro.data.readers.base import ParsedSource, exists, file_names
from repro.data.readers.data_yaml import DataYaml
from repro.data.readers.moved_paths import find_anchor
from repro.errors import InputError
from repro.files import decode
from repro.schema import read_json

_NAMES_FILE = re.compile(r"classes\.txt|_darknet\.labels|.+\.names", re.IGNORECASE)
_VISDRONE_STEM = re.compile(r"\d{7}_\d{5}_d_\d{7}")


class _Category(BaseModel):
    id: int
    name: str


class _LabelStudioNotes(BaseModel):
    categories: list[_Category]


def from_yaml(parsed: ParsedSource, file: Path, config: DataYaml) -> list[str]:
    """What `names` gives: a list, a map from numbers, or the path of a text file."""
    names = config.names or []
    if isinstance(names, str):
        elsewhere = [file.parent / config.path]
        path = find_anchor(file, [names], file.parent, elsewhere).locate(names)
        if not (exists(path) and path.is_file()):
            raise InputError(f"{file}: `names` is not a list, and there is no file {path}.")
        names = _read_names(parsed, path)
    elif isinstance(names, dict):
        names = _in_order(names, file)
    return names


def declared(
    parsed: ParsedSource, config: DataYaml, folders: list[Path], given: list[str] | None
) -> list[str]:
    """The names in the YAML, or in a text file in one of `folders`, or as many as `nc` says."""
    names = parsed.classes or _from_text_files(parsed, folders)
    if not names:
        return _numbered(config.nc, given) if config.nc else []
    if config.nc not in (None, len(names)):
        parsed.notes.append(f"The YAML's `nc` is {config.nc}, but the {len(names)} names are used.")
    return names


def for_unnamed(parsed: ParsedSource, root: Path, given: list[str] | None) -> list[str]:
    """For labels that were read with no names: the user's, or VisDrone's if it is VisDrone."""
    samples = [sample for split in parsed.splits.values() for sample in split]
    count = 1 + max(sample.label.max(initial=0) for sample in samples)
    if given and len(given) >= count:
        return given
    visdrone = manifests()["visdrone"].classes
    is_visdrone = root.name == "VisDrone" or _VISDRONE_STEM.fullmatch(samples[0].image.stem)
    if is_visdrone and count <= len(visdrone) and set(given or ()) <= set(visdrone):
        parsed.notes.append(
            f"{root} names no classes and looks like VisDrone, so VisDrone's are used."
        )
        return visdrone
    raise InputError(
        f"{root} has YOLO labels of classes 0 to {count - 1}, and no data.yaml or classes.txt "
        "that names them. Name them all, in order, with --classes."
    )


def _from_text_files(parsed: ParsedSource, folders: list[Path]) -> list[str]:
    """What `classes.txt`, `obj.names` and the like say in these folders. They must agree."""
    files = [
        folder / name
        for folder in dict.fromkeys(folders)
        for name in sorted(filter(_NAMES_FILE.fullmatch, file_names(folder, [""])))
    ]
    if not files:
        parsed.watch.files(*(folder / "classes.txt" for folder in folders))
        return []
    names = _read_names(parsed, files[0])
    for file in files[1:]:
        if _read_names(parsed, file) != names:
            raise InputError(f"{files[0]} and {file} name different classes. Remove the wrong one.")
    return names


def _numbered(count: int, given: list[str] | None) -> list[str]:
    """For `nc` alone: ultralytics' stand-in names, unless the user gives as many of their own."""
    stand_ins = [f"class_{index}" for index in range(count)]
    if not given or set(given) <= set(stand_ins):
        return stand_ins
    if len(given) != count:
        raise InputError(f"--classes must name all {count} classes, in order, as `nc` says.")
    return given


def _read_names(parsed: ParsedSource, file: Path) -> list[str]:
    notes = file.with_name("notes.json")
    parsed.watch.files(file, notes)
    names = [line.strip() for line in decode(file.read_bytes(), file).splitlines() if line.strip()]
    if not names:
        raise InputError(f"{file} is empty. It must name a class on each line.")
    # Label Studio's labels can number the classes otherwise than its classes.txt orders them.
    if notes.is_file() and b"Label Studio" in notes.read_bytes():
        categories = read_json(notes, TypeAdapter(_LabelStudioNotes)).categories
        if [category.name for category in categories] == names:
            return _in_order({category.id: category.name for category in categories}, notes)
    return names


def _in_order(names: dict[int, str], file: Path) -> list[str]:
    if sorted(names) != list(range(len(names))):
        raise InputError(f"{file}: the names must be numbered from 0, with no gaps.")
    return [names[index] for index in range(len(names))]
