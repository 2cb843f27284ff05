"""What a recipe must hold to, beyond the types of its keys."""

from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import Any

from repro.errors import InputError, unknown
from repro.recipes.design import Settings
from repro.recipes.recipe import Conditions, Recipe, Row

_READ_WITH = {  # the starts of the keys that a row may have beside its files
    "weights": ("model.modules", "evaluation.", "reading.numbering"),
    "predictions": ("evaluation.split", "reading."),
    "logs": (),
}


def check_recipe(recipe: Recipe, path: Path) -> None:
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
