"""A recipe: the rows of a table, and what the paper says about them."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator
from pydantic.json_schema import SkipJsonSchema

from repro.errors import InputError
from repro.recipes.changes import assignments, map_paths, merge_changes, unread_keys
from repro.recipes.choices import DETECTORS
from repro.recipes.design import Changes, Design, one_of
from repro.schema import Strict
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS

Percent = Annotated[float, Field(ge=0, le=100)]
Metric = Literal["ap50", "ap", "precision", "recall"]
METRIC_TITLES = {
    "ap50": "AP50",
    "ap": "mAP50-95",
    "precision": "P",
    "recall": "R",
    "gflops": "GFLOPs",
}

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
    on_average: bool = False  # compare the two groups' means, and not every pair of rows


class Conditions(Strict):
    """How the user departed from a recipe: `--smoke` and `--set`."""

    smoke: bool = False
    changes: Changes = Field(default_factory=dict)

    @field_validator("changes")
    @classmethod
    def _validate_changes(cls, changes: Changes, info: ValidationInfo) -> Changes:
        return Design.model_validate(changes, context=info.context).stated()

    def relative_to(self, home: Path) -> Self:
        """For storing: a file in the workspace is `./PATH`, so that both can move together."""

        def shorten(path: str) -> str:
            inside = Path(path).is_relative_to(home)
            return f"./{Path(path).relative_to(home).as_posix()}" if inside else path

        return self._with_paths(shorten)

    def located_in(self, home: Path) -> Self:
        """The inverse of `relative_to`."""
        return self._with_paths(lambda path: str(home / path) if path.startswith("./") else path)

    def _with_paths(self, convert: Callable[[str], str]) -> Self:
        return self.model_copy(update={"changes": map_paths(self.changes, convert)})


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
    varies: list[str] = Field(default_factory=list)  # settings in which rows differ by custom
    orderings: list[Ordering] = Field(default_factory=list)
    not_comparable: str | None = None
    assumptions: list[str] = Field(default_factory=list)
    inconsistencies: list[str] = Field(default_factory=list)
    # What this recipe changes in a table that it extends, whose claims then get no verdict.
    departs: SkipJsonSchema[list[str]] = Field(default_factory=list)

    @property
    def baseline_row(self) -> str:
        return self.baseline or next(iter(self.rows))

    def design(self, row: str, conditions: Conditions | None = None) -> Design:
        """A row in full. Precedence: recipe, smoke, `--set`, then the row's own keys.

        Of the row's keys, those in `varies` come before smoke and `--set`, and so give way to them.
        """
        conditions = conditions or Conditions()
        return merge_changes(
            self.stated(),
            self.rows[row].stated(),
            SMOKE if conditions.smoke else {},
            self.rows[row].smoke.stated() if conditions.smoke else {},
            conditions.changes,
            self._tested(row, conditions),
        )

    def kept_against(self, row: str, conditions: Conditions) -> list[str]:
        """The `key=value` pairs that a row keeps although the user asked for others."""
        requested = merge_changes(SMOKE if conditions.smoke else {}, conditions.changes)
        asked, tested = assignments(requested.stated()), assignments(self._tested(row, conditions))
        return [f"{key}={value}" for key, value in tested.items() if asked.get(key, value) != value]

    def refuse_unread_keys(self, row: str, conditions: Conditions) -> None:
        """A row must not seem to test what its detector family ignores."""
        detector = self.design(row, conditions).model.detector
        if unread := unread_keys(detector, self._stated_by(row, conditions)):
            family = DETECTORS[detector]
            raise InputError(
                f"row {row} states {', '.join(unread)}, which {detector} does not read. Take that "
                f"out of the row. Besides the training settings, {detector} reads "
                f"{', '.join(family.reads)}; its backbones are {', '.join(family.backbones)}."
            )

    def _stated_by(self, row: str, conditions: Conditions) -> Changes:
        smoke = self.rows[row].smoke.stated() if conditions.smoke else {}
        return merge_changes(self.rows[row].stated(), smoke).stated()

    def _tested(self, row: str, conditions: Conditions) -> Changes:
        return {
            section: {key: value for key, value in values.items() if key not in self.varies}
            for section, values in self._stated_by(row, conditions).items()
        }
