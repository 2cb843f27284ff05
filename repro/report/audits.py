"""An audit, laid out for a terminal or as Markdown."""

from typing import Any

from repro.recipes import consistency
from repro.recipes.catalog import Recipes, built_in
from repro.report import markdown
from repro.report.floors import THOP, floor_note, missed_cell
from repro.report.layout import Column, Sheet
from repro.report.sources import source
from repro.results.latencies import Stopwatch

Entries = list[dict[str, Any]]

MODEL_FILES = "Model files"


def audit_sheets(entries: Entries) -> dict[str, Sheet]:
    """One for each recipe, and one for the model files."""
    recipes = dict.fromkeys(entry["recipe"] for entry in entries)
    return {
        name or MODEL_FILES: _sheet([entry for entry in entries if entry["recipe"] == name])
        for name in recipes
    }


def method(entries: Entries) -> str:
    sentences = [THOP]
    rows = [entry for entry in entries if entry["recipe"]]
    if rows:
        classes = dict.fromkeys(f"{row['classes']} ({row['classes_from']})" for row in rows)
        sentences = [
            f"A row is counted for one image at its input size. Classes: {', '.join(classes)}.",
            THOP,
            "The gap is the unfused count less the paper's figure.",
        ]
    if any(row["gflops_match"] or row["params_match"] for row in rows):
        sentences.append("A claim matches a count that rounds to it.")
    if entries and (hardware := entries[0].get("hardware")):
        stopwatch = Stopwatch(batch=entries[0]["batch"], half=entries[0]["half"])
        sentences.append(
            "Latency is for one image with no NMS: the median ± half the interquartile range, "
            f"fused, {stopwatch}, on {hardware}. Networks were timed in turns, after a warm-up."
        )
    return " ".join(sentences)


def remarks(entries: Entries) -> list[str]:
    """What each model file was counted as, and which counts are floors."""
    notes = [f"{entry['row']}: {source(entry)}" for entry in entries if not entry["recipe"]]
    return notes + floor_note(
        (entry["row"], entry["gflops"] or entry["gflops_fused"], entry["gflops_missed"])
        for entry in entries
    )


def inconsistencies(recipes: Recipes) -> list[str]:
    """Those found by comparing a paper's tables, and those that the recipes record."""
    if not recipes:
        return []
    found = consistency.inconsistencies(built_in() | recipes)
    clashes = [one.says for one in found if recipes.keys() & set(one.recipes)]
    recorded = [note for recipe in recipes.values() for note in recipe.inconsistencies]
    return list(dict.fromkeys(clashes + recorded))


def audit_page(entries: Entries, recipes: Recipes) -> str:
    blocks = ["# Audit of the networks", markdown.escape(method(entries))]
    for name, sheet in audit_sheets(entries).items():
        blocks += [f"## {markdown.escape(name)}", markdown.grid(sheet)]
    if notes := remarks(entries):
        blocks.append(markdown.bullets(notes))
    if notes := inconsistencies(recipes):
        blocks += ["## Inconsistencies in the papers", markdown.bullets(notes)]
    return "\n\n".join(blocks) + "\n"


def _sheet(entries: Entries) -> Sheet:
    def column(title: str, key: str, form: str, group: str = "", minor: bool = False) -> Column:
        cells = ["" if entry.get(key) is None else format(entry[key], form) for entry in entries]
        return Column(title, cells, group, minor=minor)

    def missed(key: str, beside: str) -> Column:
        cells = [missed_cell(entry[key]) if entry[beside] else "" for entry in entries]
        return Column("missed", cells, "GFLOPs")

    all_unfused = all(entry["params"] for entry in entries)
    return Sheet.of_filled(
        [
            Column(
                "Row" if entries[0]["recipe"] else "Model",
                [entry["row"] for entry in entries],
                text=True,
            ),
            column("unfused", "params", ",", "Parameters"),
            column("fused", "params_fused", ",", "Parameters", minor=all_unfused),
            column("claimed (M)", "claimed_params", "g", "Parameters"),
            column("matches", "params_match", "", "Parameters"),
            column("unfused", "gflops", ".2f", "GFLOPs"),
            missed("gflops_missed", beside="gflops"),
            column("fused", "gflops_fused", ".2f", "GFLOPs"),
            missed("gflops_missed_fused", beside="gflops_fused"),
            column("claimed", "claimed_gflops", "", "GFLOPs"),
            column("gap", "gap", "+.2f", "GFLOPs"),
            column("matches", "gflops_match", "", "GFLOPs"),
            Column("ms", list(map(_latency, entries))),
            column("measured", "fps", ".1f", "FPS"),
            column("claimed", "claimed_fps", "g", "FPS"),
        ]
    )


def _latency(entry: dict[str, Any]) -> str:
    return f"{entry['latency_ms']:.2f} ± {entry['latency_spread']:.2f}" if "fps" in entry else ""
