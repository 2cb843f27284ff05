"""Tables for programs and spreadsheets: one record for each row, unrounded."""

import csv
import io
import json
from statistics import fmean
from typing import Any

from repro.data.staleness import stale_caveat
from repro.recipes.metrics import METRICS
from repro.recipes.recipe import Claimed
from repro.report.confounds import confounds
from repro.report.gains import Gains
from repro.report.statistics import Difference
from repro.report.table import Table, TableRow
from repro.report.verdicts import Analysis
from repro.scoring.errors import ERROR_TYPES

_FIRST_METRICS = ("ap50", "ap", "precision", "recall", "gflops")
_LATER_CLAIMS = [
    key for key in METRICS if key in Claimed.model_fields and key not in _FIRST_METRICS
]


def records(analyses: list[Analysis]) -> list[dict[str, Any]]:
    """What was not run, or not claimed, is None."""
    return [_record(analysis, row) for analysis in analyses for row in analysis.table.rows]


def epoch_records(tables: list[Table]) -> list[dict[str, Any]]:
    """One for each epoch of each run, finished or not."""
    return [record for table in tables for row in table.rows for record in _epochs(table, row)]


def _epochs(table: Table, row: TableRow) -> list[dict[str, Any]]:
    runs = [(run.id, run.seed, True, run.history()) for run in row.runs if row.origin == "logs"]
    runs += [(run.id, run.spec.seed, True, run.history) for run in row.folders]
    runs += [(run.id, run.seed, False, run.history) for run in row.unfinished]
    setting = {"dataset": table.data and table.dataset, "smoke": table.smoke}
    return [
        {"row": row.name, "seed": seed, **epoch.flat(), "run": run_id, "finished": done, **setting}
        for run_id, seed, done, history in runs
        for epoch in history
    ]


def as_json(analyses: list[Analysis]) -> str:
    return json.dumps(records(analyses), indent=2) + "\n"


def as_csv(analyses: list[Analysis]) -> str:
    rows = [
        {key: _cell(value) for key, value in _flat(record).items()} for record in records(analyses)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, dict.fromkeys(key for row in rows for key in row), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _record(analysis: Analysis, row: TableRow) -> dict[str, Any]:
    table, data, gains = analysis.table, analysis.table.data, analysis.shown
    reference = table.reference(row, gains.view)
    findings = [finding for finding in analysis.findings if row.name in finding.rows]
    caveats = [table.stale and stale_caveat(table.stale), table.protocol_caveat, *row.flaws]
    if data:
        caveats += [data.caveat, data.leaks]
    caveats += [caveat for evaluated in row.evaluations for caveat in evaluated.caveats]
    if row.outdated:
        caveats.append(f"outdated: trained with {row.outdated}")
    has_data = data or table.shared_conditions or row.evaluations
    return {
        "recipe": table.name,
        "row": row.name,
        "seeds": len(row.runs),
        **{key: row.mean(key) for key in (*_FIRST_METRICS, "params")},
        "ap50_sd": row.spread("ap50"),
        "ap_sd": row.spread("ap"),
        **{f"claimed_{key}": getattr(row.claimed, key) for key in _FIRST_METRICS},
        "baseline": table.baseline.name,
        **_gain(gains.gain(row, against=reference) if reference else None),
        "verdict": findings[0].verdict if findings else None,
        "dataset": table.dataset if has_data else None,
        "split": row.split or row.evaluation.split or (data and data.val),
        "caveat": "; ".join(dict.fromkeys(filter(None, caveats))) or None,
        "outdated": row.outdated,
        "protocol": "as logged" if row.origin == "logs" else table.protocol,
        "checkpoint": table.checkpoint,
        "smoke": table.smoke,
        "imported": table.imported,
        "stale": table.stale,
        "result": reference and gains.result(row, reference),
        "model": row.model,
        "departures": table.departures,
        "confounds": confounds(table, row, reference) if reference else [],
        "runs": [run.id for run in row.runs],
        "earlier_runs": [run for version in row.earlier for run in version.ids],
        "class_ap50": _by_class(table, row, "ap50"),
        "claimed_class_ap50": row.claimed.class_ap50,
        "claims": [
            {"claim": finding.claim, "verdict": finding.verdict, "reason": finding.reason}
            for finding in findings
        ],
        "gflops_missed": row.mean("gflops_missed"),
        "gflops_at_640": row.mean("gflops_at_640"),
        "gflops_is_floor": row.gflops_is_floor,
        "equal_cost": _equal_cost(gains, row),
        **{key: row.mean(key) for key in METRICS if key not in (*_FIRST_METRICS, "params")},
        **{f"claimed_{key}": getattr(row.claimed, key) for key in _LATER_CLAIMS},
        "class_ap": _by_class(table, row, "ap"),
        "gain_metric": gains.metric,
        "against": reference and reference.name,
        "origin": row.origin,
        "evaluation": row.evaluation.inference.model_dump(exclude_defaults=True),
        "not_evaluated": [lack.cause for lack in row.lacks],
        "errors": _errors(row) if table.with_errors else {},
        "timing": _timing(table, row),
    }


def _by_class(table: Table, row: TableRow, metric: str) -> dict[str, float]:
    means = {name: row.mean(f"{metric}:{name}") for name in table.classes}
    return {name: mean for name, mean in means.items() if mean is not None}


def _errors(row: TableRow) -> dict[str, float]:
    kinds = ERROR_TYPES if row.errors else {}
    return {kind: fmean(errors.gains[kind] for errors in row.errors) for kind in kinds}


def _timing(table: Table, row: TableRow) -> dict[str, Any]:
    if not (table.latencies and row.latency):
        return {}
    return {
        "hardware": table.latencies.hardware,
        **table.latencies.stopwatch.model_dump(),
        "spread": row.latency.network.spread,
        "spread_nms": row.latency.with_nms.spread,
    }


def _gain(gain: Difference | None) -> dict[str, float | None]:
    low, high = gain.interval if gain and gain.interval else (None, None)
    estimate, p_value = (gain.estimate, gain.p_value) if gain else (None, None)
    return {"gain": estimate, "gain_low": low, "gain_high": high, "p_value": p_value}


def _equal_cost(gains: Gains, control: TableRow) -> dict[str, Any]:
    """For a row with `match_gflops`: how the row that it names does against it."""
    for row, matched in gains.table.equal_costs:
        if matched is control:
            gain, result = gains.gain(row, against=control), gains.result(row, control)
            imgsz = control.design.get("imgsz")
            return {"row": row.name, "imgsz": imgsz, **_gain(gain), "result": result}
    return {}


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if key == "claims":
            value = [": ".join(filter(None, claim.values())) for claim in value]
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": figure for name, figure in value.items()}
        else:
            flat[key] = "; ".join(value) if isinstance(value, list) else value
    return flat


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
