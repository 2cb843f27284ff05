"""Tables of made-up figures."""

from repro.recipes.recipe import Recipe
from repro.report.table import Measurement, Table, TableRow
from repro.report.verdicts import Analysis


def analyse(figures, claims=None, designs=None, recipe=None, last=None, **table):
    """`figures` gives each row's AP50 by seed. The first row is the baseline.

    `last` gives the same for the last epoch, where that differs.
    """
    rows = {row: {"claimed": (claims or {}).get(row, {})} for row in figures}
    recipe = Recipe.model_validate({"rows": rows} | (recipe or {}))
    table_rows = [
        TableRow(
            row,
            recipe.rows[row].claimed,
            (designs or {}).get(row, {}),
            [
                Measurement(
                    f"{row}{seed}",
                    seed,
                    {"ap50": ap50, "ap": 0},
                    list,
                    last_figures={"ap50": (last or figures)[row][seed]},
                )
                for seed, ap50 in enumerate(values)
            ],
        )
        for row, values in figures.items()
    ]
    return Analysis(Table("made-up", recipe, table_rows, "ultralytics-8.0", "best", **table))
