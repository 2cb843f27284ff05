"""A recipe: the rows of a table, and what the paper says about them."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator
from pydantic.json_schema import SkipJsonSchema

from repro.errors import InputError
from repro.recipes.arguments import no_arguments, split_key
from repro.recipes.changes import (
    assignments,
    map_paths,
    merge_changes,
    unread_keys,
    without_overruled,
)
from repro.recipes.choices import FAMILIES
from repro.recipes.design import Changes, Design, one_of
from repro.recipes.evaluation import Evaluation
from repro.recipes.metrics import View
from repro.schema import Strict, overlaid
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS
from repro.scoring.result_files import Reading

Percent = Annotated[float, Field(ge=0, le=100)]
GainMetric = Literal["ap50", "ap", "precision", "recall"]
Origin = Literal["trained", "weights", "predictions", "logs"]
Files = Annotated[
    list[Annotated[str, Field(min_length=1)]],  # one for each seed
    BeforeValidator(
        lambda files: [files] if isinstance(files, str) else files,
        json_schema_input_type=str | list[str],
    ),
    Field(min_length=1),
]
FILE_ORIGINS: tuple[Origin, ...] = ("weights", "predictions", "logs")

# Just enough for every network to learn something from the generated scenes.
SMOKE: Changes = {
    "settings": {"imgsz": 96, "epochs": 12, "batch": 8, "nominal_batch": 8, "close_mosaic": 2}
}


class Claimed(Strict):
    """The figures that a paper prints for a row. What it does not print stays empty."""

    ap50: Percent | None = None
    ap: Percent | None = None
    ap75: Percent | None = None
    precision: Percent | None = None
    recall: Percent | None = None
    ap_small: Percent | None = None
    ap_medium: Percent | None = None
    ap_large: Percent | None = None
    ap_vt: Percent | None = None
    ap_t: Percent | None = None
    ap_s: Percent | None = None
    ap_m: Percent | None = None
    params: float | None = Field(None, gt=0, lt=10_000)  # in millions
    gflops: float | None = Field(None, gt=0)
    fps: float | None = Field(None, gt=0)
    class_ap50: dict[str, Percent] = Field(default_factory=dict)
    gain: dict[GainMetric, float] = Field(default_factory=dict)

    @property
    def figures(self) -> dict[str, float]:
        """Those that are stated, by the key of their column."""
        stated = self.model_dump(exclude={"class_ap50", "gain"}, exclude_none=True)
        return stated | {f"ap50:{name}": ap50 for name, ap50 in self.class_ap50.items()}


class Row(Design):
    """What sets one row apart from the rest of its table."""

    match_gflops: str | None = None  # the row whose cost decides this one's input size
    claimed: Claimed = Claimed()  # on the recipe's first dataset
    claimed_on: dict[str, Claimed] = Field(default_factory=dict)  # on its others
    ticked: list[str] = Field(default_factory=list)
    smoke: Design = Design()
    evaluation: Evaluation = Evaluation()
    # In place of training, one of these: checkpoints, result files, or ultralytics' run folders.
    weights: Files | None = None
    predictions: Files | None = None
    logs: Files | None = None
    reading: Reading = Reading()

    @property
    def origin(self) -> Origin:
        return next((origin for origin in FILE_ORIGINS if getattr(self, origin)), "trained")

    @property
    def files(self) -> list[str]:
        return self.weights or self.predictions or self.logs or []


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

        def shorten(key: str, path: str) -> str:
            inside = Path(path).is_relative_to(home)
            return f"./{Path(path).relative_to(home).as_posix()}" if inside else path

        return self._with_paths(shorten)

    def located_in(self, home: Path) -> Self:
        """The inverse of `relative_to`."""
        return self._with_paths(lambda _, path: str(home / path) if path.startswith("./") else path)

    def _with_paths(self, convert: Callable[[str, str], str]) -> Self:
        return self.model_copy(update={"changes": map_paths(self.changes, convert)})


class Recipe(Design):
    """A table. Its model, loss and settings hold for every row that does not say otherwise."""

    extends: str | None = None
    root: str = "."  # where its relative paths start, from its own folder
    title: str = ""
    paper: str | None = None
    aliases: list[str] = Field(default_factory=list)
    dataset: str | Annotated[list[str], Field(min_length=1)] = "visdrone"
    protocol: Annotated[str, one_of(PROTOCOLS)] = DEFAULT_PROTOCOL
    evaluation: Evaluation = Evaluation()
    report: View = View()
    baseline: str | None = None
    rows: dict[str, Row] = Field(default_factory=dict)
    grid: dict[str, list[Any]] = Field(default_factory=dict)  # a row for each combination
    ticks: list[str] = Field(default_factory=list)  # an ablation's columns
    varies: list[str] = Field(default_factory=list)  # settings in which rows differ by custom
    orderings: list[Ordering] = Field(default_factory=list)
    not_comparable: str | None = None
    assumptions: list[str] = Field(default_factory=list)
    inconsistencies: list[str] = Field(default_factory=list)
    # What this recipe changes in a table that it extends, whose claims then get no verdict.
    departs: SkipJsonSchema[list[str]] = Field(default_factory=list)
    _first_dataset: str | None = None  # once `on` has chosen another

    @property
    def datasets(self) -> list[str]:
        return [self.dataset] if isinstance(self.dataset, str) else [*dict.fromkeys(self.dataset)]

    def on(self, dataset: str) -> Self:
        """With this one of its datasets alone, and the claims there. By default, the first."""
        if dataset not in self.datasets[1:]:
            return self.model_copy(update={"dataset": self.datasets[0]})
        rows = {
            name: row.model_copy(update={"claimed": row.claimed_on.get(dataset, Claimed())})
            for name, row in self.rows.items()
        }
        alone = self.model_copy(update={"dataset": dataset, "rows": rows})
        alone._first_dataset = self.files_dataset
        return alone

    @property
    def files_dataset(self) -> str:
        """The one that its rows' predictions and logs are of: the first, as it was written."""
        return self._first_dataset or self.datasets[0]

    @property
    def baseline_row(self) -> str:
        return self.baseline or next(iter(self.rows))

    @property
    def trained_rows(self) -> list[str]:
        return [name for name, row in self.rows.items() if row.origin == "trained"]

    def evaluation_of(self, row: str, asked: Evaluation | None = None) -> Evaluation:
        """Precedence: recipe, the command's options, then the row's own keys."""
        layers = (self.evaluation, asked or Evaluation(), self.rows[row].evaluation)
        return overlaid(*layers)

    def design(self, row: str, conditions: Conditions | None = None) -> Design:
        """A row in full. Precedence: recipe, smoke, `--set`, then the row's own keys.

        Of the row's keys, those in `varies` give way to smoke and `--set`, as do its plug-ins'
        arguments. The input size of a row with `match_gflops` is still to be worked out.
        """
        conditions = conditions or Conditions()
        tested = self._tested(row, conditions)
        return merge_changes(
            self.stated(),
            self.rows[row].stated(),
            SMOKE if conditions.smoke else {},
            self.rows[row].smoke.stated() if conditions.smoke else {},
            without_overruled(conditions.changes, by=tested),
            tested,
        )

    def kept_against(self, row: str, conditions: Conditions) -> list[str]:
        """The `key=value` pairs that a row keeps although the user asked for others."""
        requested = merge_changes(SMOKE if conditions.smoke else {}, conditions.changes)
        asked, tested = assignments(requested.stated()), assignments(self._tested(row, conditions))
        return [f"{key}={value}" for key, value in tested.items() if asked.get(key, value) != value]

    def refuse_unread_keys(self, row: str, conditions: Conditions) -> None:
        """A row must not seem to test what its detector family ignores."""
        design, stated = self.design(row, conditions), self._stated_by(row, conditions)
        for key, piece in design.stray_arguments(stated).items():
            raise InputError(
                f"row {row} states {key}, but {no_arguments(key.split('.')[1], piece)}"
            )
        name = design.model.family
        if unread := unread_keys(name, stated):
            keys, backbones = ", ".join(FAMILIES[name].reads), ", ".join(FAMILIES[name].backbones)
            raise InputError(
                f"row {row} states {', '.join(unread)}, which {name} does not read. Take that "
                f"out of the row. Besides the training settings, {name} reads {keys}"
                + (f"; its backbones are {backbones}." if backbones else ".")
            )

    def _stated_by(self, row: str, conditions: Conditions) -> Changes:
        smoke = self.rows[row].smoke.stated() if conditions.smoke else {}
        return merge_changes(self.rows[row].stated(), smoke).stated()

    def _tested(self, row: str, conditions: Conditions) -> Changes:
        return {
            section: {
                key: value
                for key, value in values.items()
                if not (key in self.varies or self._gives_way(row, section, key, conditions))
            }
            for section, values in self._stated_by(row, conditions).items()
        }

    def _gives_way(self, row: str, section: str, key: str, conditions: Conditions) -> bool:
        """Whether `--set` replaces this argument: not if it is what sets a plug-in's rows apart."""
        (piece_key, argument), asked = split_key(key), conditions.changes.get(section, {})
        if not (argument and key in asked):
            return False
        piece, value = (self._stated_value(row, section, name) for name in (piece_key, key))
        return asked.get(piece_key, piece) == piece and all(
            self._stated_value(other, section, key) == value
            for other in self.rows
            if self._stated_value(other, section, piece_key) == piece
        )

    def _stated_value(self, row: str, section: str, key: str) -> Any:
        """By the row or else by the recipe."""
        own, shared = getattr(self.rows[row], section), getattr(self, section)
        return getattr(own if key in own.model_fields_set else shared, key, None)
