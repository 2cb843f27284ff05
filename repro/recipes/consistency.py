"""Where a paper disagrees with itself: rows that are the same run, with different figures."""

from collections import defaultdict
from dataclasses import dataclass

from repro.recipes.catalog import Recipes
from repro.recipes.recipe import METRIC_TITLES
from repro.recipes.run_spec import specify


@dataclass(frozen=True)
class Disagreement:
    """The figures that a paper's tables give for one metric of one run."""

    row: str
    metric: str
    figures: dict[str, float]  # by recipe

    def __str__(self) -> str:
        figures = ", ".join(f"{figure:.1f} in {name}" for name, figure in self.figures.items())
        return f"{METRIC_TITLES[self.metric]} of {self.row} is {figures}."


def disagreements(recipes: Recipes) -> list[Disagreement]:
    """Compare the claims of all rows, within each paper, that resolve to the same run."""
    claims: dict[tuple[str | None, str, str], dict[str, float]] = defaultdict(dict)
    row_names: dict[str, str] = {}
    for name, recipe in recipes.items():
        for row_name, row in recipe.rows.items():
            if row.match_gflops:  # which run it is takes a count to tell
                continue
            run = specify(recipe.design(row_name), recipe.datasets[0], seed=0).id
            row_names.setdefault(run, row_name)
            for metric in METRIC_TITLES:
                if (figure := getattr(row.claimed, metric)) is not None:
                    claims[recipe.paper, run, metric][name] = figure
    return [
        Disagreement(row_names[run], metric, figures)
        for (paper, run, metric), figures in claims.items()
        if paper and len(set(figures.values())) > 1
    ]
