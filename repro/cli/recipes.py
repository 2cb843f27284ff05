"""`repro list` and `repro new`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from repro.cli.options import Json, print_json
from repro.files import shortened
from repro.recipes import catalog
from repro.recipes.changes import assignments, map_paths
from repro.recipes.recipe import Recipe, Row
from repro.report.imported import as_recipe
from repro.report.layout import Column, Sheet
from repro.report.terminal import say, show
from repro.results.imported import readable_tables
from repro.workspace import workspace


def list_recipes(
    wanted: Annotated[
        str | None,
        Argument(metavar="recipe", help="A recipe's name, alias or file, or an imported table."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the recipes and imported tables, or the rows of one.

    Example: repro list table6
    """
    imported = {name: as_recipe(table) for name, table in readable_tables(workspace()).items()}
    if wanted in imported:
        recipes = {wanted: imported[wanted]}
    else:
        # A script may run all that the JSON lists, so it has an imported table only by name.
        recipes = catalog.find([wanted or "all"]) | ({} if wanted or as_json else imported)
    if as_json:
        fields = {"title", "aliases", "dataset", "baseline"}
        print_json(
            [
                {"recipe": name, "rows": list(recipe.rows)}
                | recipe.model_dump(include=fields)
                | ({"dataset": None, "imported": True} if name in imported else {})
                for name, recipe in recipes.items()
            ]
        )
    elif wanted is None:
        columns = [
            Column("Recipe", list(recipes), text=True),
            Column(
                "Aliases", [", ".join(recipe.aliases) for recipe in recipes.values()], text=True
            ),
            Column("Rows", [str(len(recipe.rows)) for recipe in recipes.values()]),
            Column("Title", [recipe.title for recipe in recipes.values()], text=True),
        ]
        show(Sheet(columns))
        say("`repro list RECIPE` shows its rows.", "dim")
    else:
        for name, recipe in recipes.items():
            say(f"{name}: {recipe.title}", "bold")
            folder = Path(name).parent
            data = "" if name in imported else f"On {', '.join(recipe.datasets)}. "
            say(f"{data}{_described(recipe, folder)}\n")
            changes = [_described(row, folder) for row in recipe.rows.values()]
            show(
                Sheet(
                    [
                        Column("Row", list(recipe.rows), text=True),
                        Column("Changes", changes, text=True),
                    ]
                )
            )


def _described(design: Recipe | Row, folder: Path) -> str:
    """With its files as the recipe in this folder names them."""
    changes = map_paths(design.stated(), lambda _, path: shortened(path, folder))
    keys = assignments(changes | {"evaluation": design.evaluation.model_dump(exclude_unset=True)})
    keys |= design.model_dump(include={"match_gflops"}, exclude_none=True)
    if isinstance(design, Row) and design.files:
        keys[design.origin] = ",".join(shortened(file, folder) for file in design.files)
    return " ".join(f"{key}={value}" for key, value in keys.items())


def new(
    path: Annotated[Path, Argument(help="The recipe file to write.")] = Path("idea.yaml"),
) -> None:
    """Write a commented starter recipe, with a plug-in and a schema for your editor.

    Example: repro new my-idea.yaml
    """
    from repro.recipes.starter import write_starter

    recipe, *others = write_starter(path)
    say(f"Wrote {recipe}, with {' and '.join(file.name for file in others)} beside it.")
    say(f"Try it: repro run {recipe} --smoke")
