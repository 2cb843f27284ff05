"""A recipe file's grid as rows, and its relative paths as absolute ones."""

import math
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from repro.errors import InputError
from repro.recipes.changes import change, merge_changes, with_absolute_paths
from repro.recipes.design import Design
from repro.recipes.recipe import Recipe, Row

MAX_ROWS = 1000

Layer = TypeVar("Layer", bound=Design)


def expanded(recipe: Recipe, path: Path) -> Recipe:
    """With its grid as rows, and with the files that it names found from its own folder."""

    def located(design: Layer) -> Layer:
        return design.model_copy(
            update=dict(merge_changes(with_absolute_paths(design.stated(), root_of(recipe, path))))
        )

    def absolute(file: str) -> str:
        return str((root_of(recipe, path) / Path(file).expanduser()).resolve())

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


def root_of(recipe: Recipe, path: Path) -> Path:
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
