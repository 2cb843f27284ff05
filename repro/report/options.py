"""What a report is asked for, beyond its recipes."""

from dataclasses import dataclass, field, fields
from typing import Any, Self, get_args

from repro.devices.names import one_device
from repro.errors import InputError, WorkError, unknown
from repro.recipes.evaluation import Evaluation
from repro.recipes.metrics import AITOD_SIZES, COCO_SIZES, EACH_CLASS, View, metric_of
from repro.report.table import Table
from repro.results.latencies import Stopwatch
from repro.results.records import Checkpoint
from repro.schema import Strict, from_options
from repro.scoring.protocols import known_protocol


@dataclass(frozen=True)
class ReportOptions:
    protocol: str | None = None  # by default, each recipe's own
    checkpoint: Checkpoint | None = None  # by default, the one that suits each table's split
    earlier: bool = False
    errors: bool = False
    # The keys that these two state take the place of the recipe's.
    evaluation: Evaluation = field(default_factory=Evaluation)
    view: View = field(default_factory=View)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    retime: bool = False
    device: str | None = "auto"  # None to show only what is stored
    # A page or terminal leads with what was run, and has unfinished runs. Records do neither.
    for_reading: bool = False

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From options by their own names. Those that are None were not given."""
        parts: dict[str, type[Strict]] = {
            "evaluation": Evaluation,
            "view": View,
            "stopwatch": Stopwatch,
        }
        own = [one.name for one in fields(cls) if one.name not in parts]
        known = [*own, *(key for kind in parts.values() for key in kind.model_fields)]
        given = {key: value for key, value in given.items() if value is not None}
        if given.get("half") is False:
            del given["half"]
        if strange := [key for key in given if key not in known]:
            raise InputError(unknown("option", strange[0], known))
        if given.get("checkpoint", "best") not in get_args(Checkpoint):
            raise InputError(unknown("checkpoint", given["checkpoint"], get_args(Checkpoint)))
        known_protocol(given.get("protocol"))
        given["device"] = one_device(str(given.get("device", "auto")))
        for name, kind in parts.items():
            keys = {key: given.pop(key) for key in kind.model_fields if key in given}
            given[name] = from_options(kind, **keys)
        return cls(**given)

    def beyond_logs(self) -> str:
        """Those that need predictions or weights, as the user gave them."""
        given = [name for name in ("protocol", "earlier", "errors") if getattr(self, name)]
        return _flags([*given, *sorted(self.evaluation.model_dump(exclude_defaults=True))])


def refuse_what_did_nothing(tables: list[Table], options: ReportOptions) -> None:
    """An option that applies to none of the rows that have been run."""
    rows = [row for table in tables for row in table.rows]
    lacks = [(row.name, lack.cause) for row in rows for lack in row.lacks]
    measured = [row for row in rows if row.runs]
    if lacks and not measured and options.device:
        raise InputError("no row could be evaluated. {}: {}".format(*lacks[0]))
    timing = [*sorted(options.stopwatch.model_fields_set), *(["retime"] if options.retime else [])]
    if measured and timing and not any(table.latencies for table in tables):
        if lacks and any(table.shows_speed for table in tables):
            raise InputError(lacks[0][1])
        raise InputError(f"{_flags(timing)} needs a column of latency, as in --columns latency.")
    if lacks or not measured:
        return
    if options.errors and not any(row.errors for row in measured):
        raise InputError("--errors needs predictions, and these rows are logs.")
    if options.protocol and all(row.origin == "logs" for row in measured):
        raise InputError("--protocol needs predictions, and these rows are logs.")
    for table in tables:
        _refuse_unknown_classes(table)
    columns = options.view.columns or []
    for key in [options.view.metric, *columns]:
        # Of several bands of sizes, one may well have no objects.
        bands = next((bands for bands in (COCO_SIZES, AITOD_SIZES) if key in bands), [])
        beside = {*bands} & {*columns} if key != options.view.metric else ()
        if all(row.mean(one) is None for row in measured for one in (key, *beside)):
            _refuse_column(key, [name for table in tables for name in table.classes])


def require_evaluated(tables: list[Table]) -> None:
    """For after a report is shown, so that a script does not take part of one for the whole."""
    faults = [
        f"\n  {row.name}: {lack.cause}"
        for table in tables
        for row in table.rows
        for lack in row.lacks[:1]
        if lack.is_fault
    ]
    if faults:
        raise WorkError(f"not every row could be evaluated:{''.join(faults)}")


def _refuse_unknown_classes(table: Table) -> None:
    """In the recipe's own `report`. On several datasets, a class need not be in each."""
    stated = table.recipe.report
    if table.classes and not table.shared_conditions and table.dataset in table.recipe.datasets:
        for key in [stated.metric, *(stated.columns or [])]:
            if (name := key.partition(":")[2]) not in ("", EACH_CLASS, *table.classes):
                problem = unknown("class", name, table.classes)
                raise InputError(f"{table.short_name}, report: {problem}")


def _refuse_column(key: str, classes: list[str]) -> None:
    base, _, name = key.partition(":")
    if name == EACH_CLASS and classes:
        return
    if name and classes and name not in classes:
        raise InputError(unknown("class", name, classes))
    causes = {
        "accuracy": "Logs hold only AP50, mAP50-95, P and R. Only the ultralytics protocols define "
        "P and R, and a band of sizes needs objects in it.",
        "cost": "Only runs and checkpoints have a network to count.",
        "speed": "Only runs and checkpoints have a network to time.",
    }
    title = "figures by class" if name == EACH_CLASS else metric_of(key).title
    raise InputError(f"no row has {title}. {causes[metric_of(base).kind]}")


def _flags(names: list[str]) -> str:
    return " and ".join(f"--{name.replace('_', '-')}" for name in names)
