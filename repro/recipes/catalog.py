"""Finding recipes by name, alias or path."""

import json
import math
import os
import re
from collections.abc import Collection, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from shlex import quote
from typing import Any, TypeVar

import yaml

from repro.errors import InputError, unknown
from repro.files import digest, plain_name, write_text
from repro.recipes.changes import assignments, change, merge_changes, with_absolute_paths
from repro.recipes.design import Design, Settings
from repro.recipes.model_files import find_model_file, load_model_yaml
from repro.recipes.recipe import Claimed, Conditions, Recipe, Row
from repro.schema import overlaid, read_yaml
from repro.workspace import BUNDLED

MAX_ROWS = 1000
_READ_WITH = {  # the starts of the keys that a row may have beside its files
    "weights": ("model.modules", "evaluation.", "reading.numbering"),
    "predictions": ("evaluation.split", "reading."),
    "logs": (),
}

Recipes = dict[str, Recipe]
Layer = TypeVar("Layer", bound=Design)


@cache
def built_in() -> Recipes:
    """The recipes that ship with repro. A file named `_*` holds a paper's shared settings."""
    folder = BUNDLED / "recipes"
    return {
        path.relative_to(folder).with_suffix("").as_posix(): load(path)
        for path in sorted(folder.rglob("[!_]*.yaml"))
    }


def find(requests: list[str]) -> Recipes:
    """The recipes that the user means, by their full names. A file is named by its path."""
    recipes: Recipes = {}
    for request in requests:
        if request == "all":
            recipes |= built_in()
        elif name := full_name(request):
            recipes[name] = built_in()[name]
        elif (path := Path(request).expanduser()).is_file():
            recipes[str(path.resolve())] = load(path)
        else:
            raise InputError(_not_found(request))
    return recipes


def load(path: Path) -> Recipe:
    """Read a recipe file, on top of any that it extends."""
    recipe = _read_extended(path, ())
    if not recipe.rows:
        raise InputError(f"{path} has no rows. List them under `rows:`, or give a `grid:`.")
    ordered = [row for claim in recipe.orderings for row in claim.better + claim.worse]
    matched = [row.match_gflops for row in recipe.rows.values()]
    claimed_on = [dataset for row in recipe.rows.values() for dataset in row.claimed_on]
    if recipe.datasets[0] in claimed_on:
        raise InputError(f"{path}: claims on the first dataset go under `claimed`.")
    references: list[tuple[str, list[str], Collection[str]]] = [
        ("row", list(filter(None, [recipe.baseline, *ordered, *matched])), recipe.rows),
        ("dataset", claimed_on, recipe.datasets),
        ("tick", [tick for row in recipe.rows.values() for tick in row.ticked], recipe.ticks),
        ("setting", recipe.varies, Settings.model_fields),
    ]
    for kind, names, valid in references:
        if invalid := [name for name in names if name not in valid]:
            raise InputError(f"{path}: {unknown(kind, invalid[0], valid)}")
    for row, smoke in product(recipe.rows, (False, True)):
        try:
            _check_origin(recipe.rows[row], row)
            if recipe.rows[row].origin == "trained":
                recipe.refuse_unread_keys(row, Conditions(smoke=smoke))
                _check_cost_match(recipe, row)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return recipe


def save(stated: Mapping[str, Any], folder: Path, name: str) -> Path:
    """A recipe from Python as a file, so that the commands can report its runs too."""
    try:
        plain = json.loads(json.dumps({"root": Path.cwd(), **stated}, default=_plain))
    except (TypeError, ValueError) as error:
        raise InputError(f"a recipe holds only text, numbers, lists and dicts: {error}") from None
    text = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)
    path = folder / digest(text) / f"{plain_name(name, 'recipe')}.yaml"
    if not path.exists():
        write_text(path, text)
    return path


def _plain(value: Any) -> Any:
    """Of a path, or of numpy's numbers and arrays."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _check_origin(row: Row, name: str) -> None:
    """A row must not seem to test what cannot apply to its files."""
    stated = row.model_dump(exclude_unset=True, exclude={"claimed", "claimed_on", "ticked"})
    keys = _dotted_keys(stated)
    if row.origin == "trained":
        unread = [key for key in keys if key.startswith("reading.")]
    else:
        read = (row.origin, *_READ_WITH[row.origin])
        unread = [key for key in keys if not key.startswith(read)]
    if unread:
        kind = "is trained" if row.origin == "trained" else f"takes its figures from {row.origin}"
        raise InputError(f"row {name} {kind}, so it cannot have {', '.join(unread)}.")


def _dotted_keys(stated: dict[str, Any]) -> list[str]:
    keys = []
    for key, value in stated.items():
        keys += (
            [f"{key}.{inner}" for inner in _dotted_keys(value)] if type(value) is dict else [key]
        )
    return keys


def _check_cost_match(recipe: Recipe, name: str) -> None:
    row = recipe.rows[name]
    if not row.match_gflops:
        return
    if row.match_gflops not in recipe.trained_rows:
        raise InputError(f"row {name} can match the GFLOPs only of a row that is trained.")
    if recipe.rows[row.match_gflops].match_gflops:
        raise InputError(
            f"row {name} matches the GFLOPs of {row.match_gflops}, which has no input size of its "
            "own. Name a row without match_gflops."
        )
    if "imgsz" in row.settings.model_fields_set | row.smoke.settings.model_fields_set:
        raise InputError(f"row {name} has an imgsz, and match_gflops would choose one. Keep one.")


def _read_extended(path: Path, extended_by: tuple[Path, ...]) -> Recipe:
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself.")
    try:
        recipe = _expanded(read_yaml(path, Recipe), path)
    except InputError:
        if holds_a_model(path):
            raise InputError(_not_a_recipe(str(path))) from None
        raise
    if recipe.extends is None:
        return recipe
    if (base_path := _root(recipe, path) / recipe.extends).is_file():
        base = _read_extended(base_path, (*extended_by, path.resolve()))
    elif name := full_name(recipe.extends):
        base = built_in()[name]
    else:
        raise InputError(f"{path}, extends: {_not_found(recipe.extends)}")
    merged = base.model_copy(
        update={key: getattr(recipe, key) for key in recipe.model_fields_set}
        | dict(merge_changes(base.stated(), recipe.stated()))
        | {
            "evaluation": overlaid(base.evaluation, recipe.evaluation),
            "report": overlaid(base.report, recipe.report),
            "rows": base.rows | recipe.rows,
            "assumptions": recipe.assumptions + base.assumptions,
            "inconsistencies": recipe.inconsistencies + base.inconsistencies,
        }
    )
    return merged.model_copy(update={"departs": base.departs + _departures(base, merged)})


def _departures(base: Recipe, merged: Recipe) -> list[str]:
    """The changes under the claims that a recipe inherits."""
    claimants = [
        name
        for name, row in base.rows.items()
        if merged.rows[name] is row and row.claimed != Claimed()
    ]
    orderings = [claim for claim in merged.orderings if claim in base.orderings]
    ordered = [name for claim in orderings for name in claim.better + claim.worse]
    if not (claimants or ordered):
        return []

    def terms(recipe: Recipe, row: str) -> dict[str, object]:
        shared = {"dataset": recipe.datasets[0], "protocol": recipe.protocol}
        shared |= {f"evaluation.{key}": value for key, value in recipe.evaluation_of(row)}
        shared |= {recipe.rows[row].origin: ", ".join(recipe.rows[row].files)}
        # A claimed figure is judged as a gain over the baseline. An ordering names both sides.
        shared |= {"baseline": recipe.baseline_row} if claimants else {}
        return assignments(recipe.design(row).model_dump()) | shared

    departures = []
    for name in [*claimants, *ordered, *([base.baseline_row] if claimants else [])]:
        if name in base.rows:
            old, new = terms(base, name), terms(merged, name)
            changed = (key for key in new if new[key] != old.get(key))
            departures += [f"{key}={Path(str(new[key])).name}" for key in changed]
    return list(dict.fromkeys(departures))


def _expanded(recipe: Recipe, path: Path) -> Recipe:
    """With its grid as rows, and with the files that it names found from its own folder."""

    def located(design: Layer) -> Layer:
        return design.model_copy(
            update=dict(merge_changes(with_absolute_paths(design.stated(), _root(recipe, path))))
        )

    def absolute(file: str) -> str:
        return str((_root(recipe, path) / Path(file).expanduser()).resolve())

    def located_row(row: Row) -> Row:
        files: dict[str, Any] = {row.origin: list(map(absolute, row.files))} if row.files else {}
        if annotations := row.reading.annotations:
            files["reading"] = row.reading.model_copy(update={"annotations": absolute(annotations)})
        return located(row).model_copy(update={"smoke": located(row.smoke), **files})

    rows = {
        name: located_row(row) for name, row in (recipe.rows | _grid_rows(recipe, path)).items()
    }
    if invalid := [
        name for name in rows if "," in name or not name.strip() or name != name.strip()
    ]:
        raise InputError(f"{path}: '{invalid[0]}' cannot name a row: --rows could not pick it.")
    return located(recipe).model_copy(update={"rows": rows})


def _root(recipe: Recipe, path: Path) -> Path:
    return path.parent / Path(recipe.root).expanduser()


def _grid_rows(recipe: Recipe, path: Path) -> dict[str, Row]:
    if math.prod(map(len, recipe.grid.values())) > MAX_ROWS:
        raise InputError(f"{path}: the grid has over {MAX_ROWS:,} rows, which is the limit.")
    rows = {}
    for values in product(*recipe.grid.values()) if recipe.grid else ():
        try:
            row = Row.model_validate(merge_changes(*map(change, recipe.grid, values)).stated())
        except InputError as error:
            raise InputError(f"{path}, grid: {error}") from None
        name = "-".join(map(_in_a_name, values))
        if name in rows or name in recipe.rows:
            raise InputError(f"{path}: the grid gives a second row named {name}.")
        rows[name] = row
    return rows


def _in_a_name(value: Any) -> str:
    """A grid's value: `nwd-12.8` for a plug-in with its argument, and `3x5` for a list."""
    if isinstance(value, dict):
        return "-".join(map(_in_a_name, value.values()))
    if isinstance(value, list):
        return "x".join(map(_in_a_name, value))
    return str(value).rpartition(":")[2]


def full_name(request: str) -> str | None:
    for name, recipe in built_in().items():
        paper = name.rpartition("/")[0]
        if request in (name, *recipe.aliases, *(f"{paper}/{alias}" for alias in recipe.aliases)):
            return name
    return None


def holds_a_model(path: Path) -> bool:
    """Whether a YAML file is meant as a layer list, even if it is a broken one."""
    try:
        document, _ = load_model_yaml(path)
    except InputError:
        return False
    keys = set(document) if isinstance(document, dict) else set()
    return bool(keys & {"backbone", "head", "scales"}) and not keys & {"rows", "grid", "extends"}


def _not_a_recipe(config: str) -> str:
    return (
        f"{config} is a model, and not a recipe. To train it, make it a row of a recipe:\n\n"
        f"rows:\n  mine:\n    model:\n      config: {config}\n\n"
        "Add `modules: FILE.py` under that if it has modules of its own. "
        "`repro audit` and `repro show` take it as it is."
    )


def _not_found(request: str) -> str:
    if re.match(r"[\w.]+=", request):
        return (
            f"{request} is no recipe. To change a key, use: repro run RECIPE --set {quote(request)}"
        )
    if (file := find_model_file(request)) and holds_a_model(file):
        return _not_a_recipe(request)
    if request.lower().endswith((".yaml", ".yml")):
        return f"there is no recipe file {request}."
    if choices := [name for name in built_in() if name.endswith(f"/{request}")]:
        return f"both papers have a {request}. Name the recipe in full: {' or '.join(choices)}."
    aliases = [alias for recipe in built_in().values() for alias in recipe.aliases]
    return unknown("recipe", request, [*built_in(), *aliases, "all"])
