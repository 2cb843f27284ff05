"""Where a paper disagrees with itself, as its own figures show with no training."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from statistics import fmean

from repro.errors import InputError
from repro.recipes.catalog import Recipes
from repro.recipes.metrics import METRICS, metric_of
from repro.recipes.recipe import Claimed, Recipe
from repro.recipes.run_spec import RunSpec, specify

_OF_THE_NETWORK = ("params", "gflops")


@dataclass(frozen=True)
class Inconsistency:
    recipes: list[str]
    says: str


def rounding(*printed: float) -> float:
    """How far figures may be from what they were rounded from. Their finest digit decides."""
    exponents = (Decimal(repr(float(figure))).as_tuple().exponent for figure in printed)
    return 10.0 ** min(map(int, exponents)) / 2 + 1e-9


def inconsistencies(recipes: Recipes) -> list[Inconsistency]:
    impossible = [
        Inconsistency([name], says)
        for name, recipe in recipes.items()
        for dataset in recipe.datasets
        for says in _impossible(recipe.on(dataset))
    ]
    return _disagreements(recipes) + impossible


def _disagreements(recipes: Recipes) -> list[Inconsistency]:
    """Within a paper, one run has one accuracy, and one network at one size has one cost."""
    claims: dict[Hashable, dict[tuple[str, str], float]] = defaultdict(dict)
    for name, recipe in recipes.items():
        for row in recipe.trained_rows:
            figures, evaluation = recipe.rows[row].claimed.figures, recipe.evaluation_of(row)
            if not (figures and (spec := _spec(recipe, row))):
                continue
            network = spec.model, evaluation.imgsz or spec.settings.imgsz, spec.data
            for key in [key for key in METRICS if key in figures]:
                subject = network if key in _OF_THE_NETWORK else (spec.id, evaluation)
                claims[recipe.paper or name, subject, key][name, row] = figures[key]
    return [
        Inconsistency([name for name, _ in figures], _disagreement(key[-1], figures))  # type: ignore[index]
        for key, figures in claims.items()
        if _differ(list(figures.values()))
    ]


def _spec(recipe: Recipe, row: str) -> RunSpec | None:
    """Unless it takes a count to tell which run it is, or a file that cannot be read."""
    try:
        spec = specify(recipe.design(row), recipe.datasets[0], seed=0)
    except InputError:
        return None
    return None if recipe.rows[row].match_gflops else spec


def _differ(figures: list[float]) -> bool:
    """8.1 and 8.14 may be one figure, printed to different digits."""
    low, high = min(figures), max(figures)
    return high - low > max(rounding(low), rounding(high))


def _disagreement(key: str, figures: dict[tuple[str, str], float]) -> str:
    title, rows = METRICS[key].title, list(dict.fromkeys(row for _, row in figures))
    if len(rows) == 1:
        listed = ", ".join(f"{figure} in {name}" for (name, _), figure in figures.items())
        return f"{title} of {rows[0]} is {listed}."
    in_one_table = len({name for name, _ in figures}) == 1
    listed = ", ".join(
        f"{figure} for {row}" + ("" if in_one_table else f" in {name}")
        for (name, row), figure in figures.items()
    )
    return f"One {'network' if key in _OF_THE_NETWORK else 'run'} has {title} of {listed}."


def _impossible(recipe: Recipe) -> Iterator[str]:
    for name, row in recipe.rows.items():
        baseline = recipe.rows[recipe.baseline_row].claimed
        problems = [*_above_ap50(row.claimed), *_not_the_mean(row.claimed, recipe.protocol)]
        problems += _gains_not_given(row.claimed, baseline) if name != recipe.baseline_row else []
        yield from (f"{name}: {problem}." for problem in problems)


def _above_ap50(claimed: Claimed) -> Iterator[str]:
    """A stricter IoU can only lose true positives."""
    for key in ("ap", "ap75"):
        if claimed.ap50 is not None and (stricter := claimed.figures.get(key, 0)) > claimed.ap50:
            yield f"{metric_of(key).title} of {stricter} is above its AP50 of {claimed.ap50}"


def _not_the_mean(claimed: Claimed, protocol: str) -> Iterator[str]:
    """VisDrone's toolkit weighs the classes, so its mean need not be theirs."""
    by_class = list(claimed.class_ap50.values())
    if claimed.ap50 is None or len(by_class) < 2 or protocol == "visdrone":
        return
    if abs(fmean(by_class) - claimed.ap50) > rounding(*by_class) + rounding(claimed.ap50):
        yield (
            f"AP50 of {claimed.ap50} is not the mean of the {len(by_class)} classes that are "
            f"stated, which is {fmean(by_class):.2f}"
        )


def _gains_not_given(claimed: Claimed, baseline: Claimed) -> Iterator[str]:
    """A gain in "%" may be in points or relative, so it must be neither."""
    for key, gain in claimed.gain.items():
        new, old = claimed.figures.get(key), baseline.figures.get(key)
        if new is None or not old:
            continue
        slack, points, relative = rounding(new) + rounding(old), new - old, 100 * (new / old - 1)
        as_points = abs(gain - points) <= slack + rounding(gain)
        as_relative = abs(gain - relative) <= 100 * slack * max(new / old, 1) / old + rounding(gain)
        if not (as_points or as_relative):
            yield (
                f"a gain of {gain:g}% in {metric_of(key).title} is stated, but {old} to {new} is "
                f"{points:+.1f} points, or {relative:+.1f}%"
            )
