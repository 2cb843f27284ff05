"""Tables for programs and spreadsheets: one record for each row, unrounded."""

import csv
import io
import json
from typing import Any

from repro.data.staleness import stale_caveat
from repro.recipes.recipe import METRIC_TITLES
from repro.report.confounds import confounds
from repro.report.statistics import Difference
from repro.report.table import TableRow
from repro.report.verdicts import Analysis


def records(analyses: list[Analysis]) -> list[dict[str, Any]]:
    """What was not run, or not claimed, is None."""
    return [_record(analysis, row) for analysis in analyses for row in analysis.table.rows]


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
    table, data = analysis.table, analysis.table.data
    gain = None if row is table.baseline else analysis.gain(row)
    findings = [finding for finding in analysis.findings if row.name in finding.rows]
    by_class = {name: row.of_class(name) for run in row.runs for name in run.class_ap50}
    caveats = [table.stale and stale_caveat(table.stale), table.protocol_caveat, *row.flaws]
    if data:
        caveats += [data.caveat, data.leaks]
    if row.outdated:
        caveats.append(f"outdated: trained with {row.outdated}")
    return {
        "recipe": table.name,
        "row": row.name,
        "seeds": len(row.runs),
        **{metric: row.mean(metric) for metric in METRIC_TITLES},
        "params": row.runs[0].figures.get("params") if row.runs else None,
        "ap50_sd": row.spread("ap50"),
        "ap_sd": row.spread("ap"),
        **{f"claimed_{metric}": getattr(row.claimed, metric) for metric in METRIC_TITLES},
        "baseline": table.baseline.name,
        **_gain(gain),
        "verdict": findings[0].verdict if findings else None,
        "dataset": table.dataset if data or table.shared_conditions else None,
        "split": data and data.val,
        "caveat": "; ".join(filter(None, caveats)) or None,
        "outdated": row.outdated,
        "protocol": table.protocol,
        "checkpoint": table.checkpoint,
        "smoke": table.smoke,
        "imported": table.imported,
        "stale": table.stale,
        "result": None if row is table.baseline else analysis.result(row),
        "model": row.model,
        "departures": table.departures,
        "confounds": confounds(table, row),
        "runs": [run.id for run in row.runs],
        "earlier_runs": [run for version in row.earlier for run in version.ids],
        "class_ap50": {name: sum(ap50s) / len(ap50s) for name, ap50s in by_class.items()},
        "claimed_class_ap50": row.claimed.class_ap50,
        "claims": [
            {"claim": finding.claim, "verdict": finding.verdict, "reason": finding.reason}
            for finding in findings
        ],
        "gflops_missed": row.mean("gflops_missed"),
        "gflops_is_floor": row.gflops_is_floor,
        "equal_cost": _equal_cost(analysis, row),
    }


def _gain(gain: Difference | None) -> dict[str, float | None]:
    low, high = gain.interval if gain and gain.interval else (None, None)
    return {"gain": gain.estimate if gain else None, "gain_low": low, "gain_high": high}


def _equal_cost(analysis: Analysis, control: TableRow) -> dict[str, Any]:
    """For a row with `match_gflops`: how the row that it names does against it."""
    for row, matched in analysis.table.equal_costs:
        if matched is control:
            gain, result = analysis.gain(row, against=control), analysis.result(row, control)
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
