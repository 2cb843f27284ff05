"""An audit, laid out for a terminal or as Markdown."""

from typing import Any

from repro.recipes.catalog import Recipes, built_in
from repro.recipes.consistency import disagreements
from repro.report import markdown
from repro.report.layout import Column, Sheet

Entries = list[dict[str, Any]]

METHOD = (
    "Ten classes, and one image at the row's input size. GFLOPs are twice thop's count of "
    "multiply-accumulates. The gap is the unfused count less the paper's figure."
)


def audit_sheets(entries: Entries) -> dict[str, Sheet]:
    """One for each recipe."""
    recipes = dict.fromkeys(entry["recipe"] for entry in entries)
    return {
        name: _sheet([entry for entry in entries if entry["recipe"] == name]) for name in recipes
    }


def method(entries: Entries) -> str:
    if "hardware" not in entries[0]:
        return METHOD
    hardware = entries[0]["hardware"]
    return f"{METHOD} Latency is the median for the fused network in float32, on {hardware}."


def inconsistencies(recipes: Recipes) -> list[str]:
    """Those found by comparing a paper's tables, and those that the recipes record."""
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
    if notes := inconsistencies(recipes):
        blocks += ["## Inconsistencies in the papers", markdown.bullets(notes)]
    return "\n\n".join(blocks) + "\n"


def _sheet(entries: Entries) -> Sheet:
    def column(title: str, key: str, form: str, group: str = "", minor: bool = False) -> Column:
        cells = ["" if entry.get(key) is None else format(entry[key], form) for entry in entries]
        return Column(title, cells, group, minor=minor)

    return Sheet.of_filled(
        [
            Column("Row", [entry["row"] for entry in entries], text=True),
            column("unfused", "params", ",", "Parameters"),
            column("fused", "params_fused", ",", "Parameters", minor=True),
            column("unfused", "gflops", ".2f", "GFLOPs"),
            column("fused", "gflops_fused", ".2f", "GFLOPs"),
            column("claimed", "claimed_gflops", ".1f", "GFLOPs"),
            column("gap", "gap", "+.2f", "GFLOPs"),
            column("ms", "latency_ms", ".1f"),
        ]
    )
