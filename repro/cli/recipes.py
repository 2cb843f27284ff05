"""`repro list` and `repro new`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from repro.cli.options import Json, print_json
from repro.recipes import catalog
from repro.recipes.changes import assignments, map_paths
from repro.recipes.design import Design
from repro.report.layout import Column, Sheet
from repro.report.sources import short_path
from repro.report.terminal import say, show


def list_recipes(
    wanted: Annotated[
        str | None, Argument(metavar="recipe", help="A recipe's name, alias or file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the recipes, or the rows of one.

    Example: repro list table6
    """
    recipes = catalog.find([wanted or "all"])
    if as_json:
        fields = {"title", "aliases", "dataset", "baseline"}
        print_json(
            [
                {"recipe": name, "rows": list(recipe.rows)} | recipe.model_dump(include=fields)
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
            say(f"On {', '.join(recipe.datasets)}. {_described(recipe, folder)}\n")
            changes = [_described(row, folder) for row in recipe.rows.values()]
            show(
                Sheet(
                    [
                        Column("Row", list(recipe.rows), text=True),
                        Column("Changes", changes, text=True),
                    ]
                )
            )


def _described(design: Design, folder: Path) -> str:
    """With its files as the recipe in this folder names them."""
    changes = map_paths(design.stated(), lambda _, path: short_path(path, folder))
    matched = design.model_dump(include={"match_gflops"}, exclude_none=True)
    return " ".join(f"{key}={value}" for key, value in (assignments(changes) | matched).items())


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
