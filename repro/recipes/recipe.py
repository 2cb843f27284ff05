"""A recipe: the rows of a table, and what the paper says about them."""

from typing import Annotated, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from repro.recipes.design import Changes, Design, assignments, merge_changes, one_of
from repro.schema import Strict
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS

Percent = Annotated[float, Field(ge=0, le=100)]
Metric = Literal["ap50", "ap", "precision", "recall"]
METRIC_TITLES = {"ap50": "AP50", "ap": "AP", "precision": "P", "recall": "R", "gflops": "GFLOPs"}

# Just enough for every network to learn something from the generated scenes.
SMOKE: Changes = {
    "settings": {"imgsz": 96, "epochs": 12, "batch": 8, "nominal_batch": 8, "close_mosaic": 2}
}


class Claimed(Strict):
    """The figures that a paper prints for a row. What it does not print stays empty."""

    ap50: Percent | None = None
    ap: Percent | None = None
    precision: Percent | None = None
    recall: Percent | None = None
    gflops: float | None = Field(None, gt=0)
    class_ap50: dict[str, Percent] = Field(default_factory=dict)
    gain: dict[Metric, float] = Field(default_factory=dict)


class Row(Design):
    """What sets one row apart from the rest of its table."""

    claimed: Claimed = Claimed()
    ticked: list[str] = Field(default_factory=list)
    smoke: Design = Design()


class Ordering(Strict):
    """A claim that some rows beat others."""

    says: str
    better: list[str] = Field(min_length=1)
    worse: list[str] = Field(min_length=1)
    on_average: bool = False  # and not each of them against each


class Conditions(Strict):
    """How the user departed from a recipe: `--smoke` and `--set`."""

    smoke: bool = False
    changes: Changes = Field(default_factory=dict)


class Recipe(Design):
    """A table. Its model, loss and settings hold for every row that does not say otherwise."""

    extends: str | None = None
    title: str = ""
    paper: str | None = None
    aliases: list[str] = Field(default_factory=list)
    dataset: str = "visdrone"
    protocol: Annotated[str, one_of(PROTOCOLS)] = DEFAULT_PROTOCOL
    baseline: str | None = None
    rows: dict[str, Row] = Field(default_factory=dict)
    grid: dict[str, list[str | float]] = Field(default_factory=dict)  # a row for each combination
    ticks: list[str] = Field(default_factory=list)  # an ablation's columns
    varies: list[str] = Field(default_factory=list)  # settings that each row has its own custom for
    orderings: list[Ordering] = Field(default_factory=list)
    not_comparable: str | None = None
    assumptions: list[str] = Field(default_factory=list)
    inconsistencies: list[str] = Field(default_factory=list)
    # What this recipe changes in a table that it extends, whose claims then get no verdict.
    departs: SkipJsonSchema[list[str]] = Field(default_factory=list)

    def design(self, row: str, conditions: Conditions | None = None) -> Design:
        """A row in full. What it tests lies on top of everything, even of the user's changes."""
        conditions, own = conditions or Conditions(), self.rows[row]
        return merge_changes(
            self.stated(),
            own.stated(),
            SMOKE if conditions.smoke else {},
            own.smoke.stated() if conditions.smoke else {},
            conditions.changes,
            self._tested(row, conditions),
        )

    def kept_against(self, row: str, conditions: Conditions) -> list[str]:
        """The `key=value` pairs that a row keeps although the user asked for others."""
        asked = assignments(
            merge_changes(SMOKE if conditions.smoke else {}, conditions.changes).stated()
        )
        own = assignments(self._tested(row, conditions))
        return [f"{key}={value}" for key, value in own.items() if asked.get(key, value) != value]

    def _tested(self, row: str, conditions: Conditions) -> Changes:
        own = self.rows[row]
        stated = merge_changes(
            own.stated(), own.smoke.stated() if conditions.smoke else {}
        ).stated()
        return {
            section: {key: value for key, value in values.items() if key not in self.varies}
            for section, values in stated.items()
        }
