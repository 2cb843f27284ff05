"""How the setting of some runs differs from the one that a recipe's claims are about."""

from pathlib import Path

from repro.data.dataset import DataUsed
from repro.progress import counted
from repro.recipes.changes import assignments
from repro.recipes.recipe import Conditions, Recipe
from repro.report.table import Table


def departures(recipe: Recipe, conditions: Conditions, data: DataUsed) -> list[str]:
    """Such as `smoke run`, or `short schedule: 30 epochs`. Any of them rules out a verdict."""
    causes = ["smoke run"] if conditions.smoke else []
    if recipe.departs:
        causes.append(", ".join(recipe.departs))
    if data.name not in recipe.datasets:
        causes.append(f"other data: {data.name}" + (f" ({data.caveat})" if data.caveat else ""))
    elif data.caveat:
        causes.append(data.caveat)
    unchanged, rows = Conditions(smoke=conditions.smoke), recipe.trained_rows
    before = [assignments(recipe.design(row, unchanged).model_dump()) for row in rows]
    after = [assignments(recipe.design(row, conditions).model_dump()) for row in rows]
    changed = {
        key: value
        for key, value in sorted(assignments(conditions.changes).items())
        if any(old.get(key) != new.get(key) for old, new in zip(before, after, strict=True))
    }
    if "epochs" in changed and changed["epochs"] < before[0]["epochs"]:
        causes.append(f"short schedule: {counted(changed.pop('epochs'), 'epoch')}")
    if changed:
        causes.append(", ".join(f"{key}={Path(str(value)).name}" for key, value in changed.items()))
    return causes


def evaluation_departures(table: Table, val: str) -> list[str]:
    """Such as `evaluated with split=test-dev`, where a command's options overrule the recipe."""
    changed = {}
    for row in (row for row in table.rows if row.name in table.recipe.rows):
        own = {"split": val, "imgsz": row.design.get("imgsz")}
        for key, stated in table.recipe.evaluation_of(row.name):
            asked = getattr(row.evaluation, key)
            if (asked or own.get(key)) != (stated or own.get(key)):
                changed[key] = asked
    keys = ", ".join(f"{key}={value}" for key, value in changed.items())
    return [f"evaluated with {keys}"] if changed else []
