"""Tables for programs and spreadsheets: one record for each row, unrounded."""

import csv
import io
import json
from typing import Any

from repro.recipes.recipe import METRIC_TITLES
from repro.report.confounds import confounds
from repro.report.table import TableRow
from repro.report.verdicts import Analysis


def records(analyses: list[Analysis]) -> list[dict[str, Any]]:
    """What was not run, or not claimed, is None."""
    return [_record(analysis, line) for analysis in analyses for line in analysis.table.rows]


def as_json(analyses: list[Analysis]) -> str:
    return json.dumps(records(analyses), indent=2) + "\n"


def as_csv(analyses: list[Analysis]) -> str:
    rows = [{key: _cell(value) for key, value in _flat(one).items()} for one in records(analyses)]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, dict.fromkeys(key for row in rows for key in row), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _record(analysis: Analysis, line: TableRow) -> dict[str, Any]:
    table, data = analysis.table, analysis.table.data
    gain = None if line is table.baseline else analysis.gain(line)
    low, high = (gain and gain.interval) or (None, None)
    findings = [finding for finding in analysis.findings if line.name in finding.rows]
    classes = dict.fromkeys(name for run in line.runs for name in run.class_ap50)
    return {
        "recipe": table.name,
        "row": line.name,
        "seeds": len(line.runs),
        **{metric: line.mean(metric) for metric in METRIC_TITLES},
        "params": line.runs[0].figures.get("params") if line.runs else None,
        "ap50_sd": line.spread("ap50"),
        "ap_sd": line.spread("ap"),
        **{f"claimed_{metric}": getattr(line.claimed, metric) for metric in METRIC_TITLES},
        "baseline": table.baseline.name,
        "gain": gain and gain.estimate,
        "gain_low": low,
        "gain_high": high,
        "verdict": findings[0].verdict if findings else None,
        "dataset": data and data.name,
        "split": data and data.val,
        "caveat": data and data.caveat,
        "protocol": table.protocol,
        "checkpoint": table.checkpoint,
        "smoke": table.smoke,
        "imported": table.imported,
        "departures": table.departures,
        "confounds": confounds(table, line),
        "runs": [run.id for run in line.runs],
        "class_ap50": {name: sum(own := line.of_class(name)) / len(own) for name in classes},
        "claimed_class_ap50": line.claimed.class_ap50,
        "claims": [
            {"claim": one.claim, "verdict": one.verdict, "reason": one.reason} for one in findings
        ],
    }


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
