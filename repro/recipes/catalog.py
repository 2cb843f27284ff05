"""Finding recipes by name, alias or path."""

from functools import cache
from pathlib import Path

from repro.errors import InputError, unknown
from repro.recipes.design import layered
from repro.recipes.recipe import Recipe
from repro.schema import read_yaml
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
    found: Recipes = {}
    for request in requests:
        if request == "all":
            found |= built_in()
        elif name := _full_name(request):
            found[name] = built_in()[name]
        elif (path := Path(request).expanduser()).is_file():
            found[str(path.resolve())] = load(path)
        else:
            raise InputError(_not_found(request))
    return found


def load(path: Path) -> Recipe:
    """Read a recipe file, on top of any that it extends."""
    recipe = _read_extended(path, ())
    if not recipe.rows:
        raise InputError(f"{path} has no rows. List them under `rows:`.")
    ordered = [row for claim in recipe.orderings for row in claim.better + claim.worse]
    for row in [recipe.baseline, *ordered]:
        if row is not None and row not in recipe.rows:
            raise InputError(f"{path}: {unknown('row', row, recipe.rows)}")
    return recipe


def _read_extended(path: Path, extended_by: tuple[Path, ...]) -> Recipe:
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself.")
    recipe = read_yaml(path, Recipe)
    if recipe.extends is None:
        return recipe
    base_path = path.parent / recipe.extends
    if not base_path.is_file():
        raise InputError(f"{path} extends {base_path}, which is not a file.")
    base = _read_extended(base_path, (*extended_by, path.resolve()))
    return base.model_copy(
        update={key: getattr(recipe, key) for key in recipe.model_fields_set}
        | dict(layered(base.stated(), recipe.stated()))
        | {
            "rows": base.rows | recipe.rows,
            "assumptions": recipe.assumptions + base.assumptions,
            "inconsistencies": recipe.inconsistencies + base.inconsistencies,
        }
    )


def _full_name(request: str) -> str | None:
    for name, recipe in built_in().items():
        paper = name.rpartition("/")[0]
        if request in (name, *recipe.aliases, *(f"{paper}/{alias}" for alias in recipe.aliases)):
            return name
    return None


def _not_found(request: str) -> str:
    if request.lower().endswith((".yaml", ".yml")):
        return f"there is no recipe file {request}."
    if choices := [name for name in built_in() if name.endswith(f"/{request}")]:
        return f"both papers have a {request}. Name the recipe in full: {' or '.join(choices)}."
    aliases = [alias for recipe in built_in().values() for alias in recipe.aliases]
    return unknown("recipe", request, [*built_in(), *aliases, "all"])
