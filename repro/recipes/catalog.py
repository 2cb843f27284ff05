"""Finding recipes by name, alias or path, and reading each on top of what it extends."""

import re
from functools import cache
from pathlib import Path
from shlex import quote

from repro.errors import InputError, unknown
from repro.recipes.changes import assignments, merge_changes
from repro.recipes.checks import check_recipe
from repro.recipes.expansion import expanded, root_of
from repro.recipes.model_files import find_model_file, load_model_yaml
from repro.recipes.recipe import Claimed, Recipe
from repro.schema import overlaid, read_yaml
from repro.workspace import BUNDLED

Recipes = dict[str, Recipe]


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
    check_recipe(recipe, path)
    return recipe


def _read_extended(path: Path, extended_by: tuple[Path, ...]) -> Recipe:
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself.")
    try:
        recipe = expanded(read_yaml(path, Recipe), path)
    except InputError:
        if holds_a_model(path):
            raise InputError(_not_a_recipe(str(path))) from None
        raise
    if recipe.extends is None:
        return recipe
    if (base_path := root_of(recipe, path) / recipe.extends).is_file():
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
