"""An audit, laid out for a terminal or as Markdown."""

from typing import Any

from repro.recipes.catalog import Recipes, built_in
from repro.recipes.consistency import disagreements
from repro.report import markdown
from repro.report.floors import THOP, floor_note, missed_cell
from repro.report.layout import Column, Sheet
from repro.report.sources import source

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
    if any(entry["recipe"] for entry in entries):
        sentences = [
            "Ten classes, and one image at the row's input size.",
            THOP,
            "The gap is the unfused count less the paper's figure.",
        ]
        if not all(entry["recipe"] for entry in entries):
            sentences[0] = f"For recipes: {sentences[0].lower()}"
    if hardware := entries[0].get("hardware"):
        sentences.append(f"Latency is the median for the fused network in float32, on {hardware}.")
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
    clashes = [
        str(clash)
        for clash in disagreements(built_in() | recipes)
        if clash.figures.keys() & recipes
    ]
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
            column("unfused", "gflops", ".2f", "GFLOPs"),
            missed("gflops_missed", beside="gflops"),
            column("fused", "gflops_fused", ".2f", "GFLOPs"),
            missed("gflops_missed_fused", beside="gflops_fused"),
            column("claimed", "claimed_gflops", ".1f", "GFLOPs"),
            column("gap", "gap", "+.2f", "GFLOPs"),
            column("ms", "latency_ms", ".1f"),
        ]
    )
