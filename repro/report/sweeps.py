"""Finding the numbers that a table sweeps."""

from collections import defaultdict
from typing import NamedTuple

from repro.recipes.changes import assignments, spelt_out
from repro.report.table import Table, TableRow


class Sweep(NamedTuple):
    key: str  # as `--set` takes it
    series: list[list[TableRow]]  # the rows of each differ in that number alone, and rise in it


def sweeps(table: Table) -> list[Sweep]:
    """A number counts as swept from three values, or from two in a grid."""
    if table.imported:
        return []
    rows = [row for row in table.measured if row.by_seed(table.view.metric) and not row.outdated]
    in_grid = {
        spelt
        for section, key in map(spelt_out, table.recipe.grid)
        for spelt in assignments({section: {key: None}})
    }
    found = []
    for key in dict.fromkeys(key for row in rows for key in row.design):
        numbered = [row for row in rows if type(row.design.get(key)) in (int, float)]
        if len({row.design[key] for row in numbered}) < 2:
            continue
        alike = defaultdict(list)
        for row in sorted(numbered, key=lambda row: row.design[key]):
            alike[repr(sorted((row.design | {key: None}).items()))].append(row)
        fewest = 2 if key in in_grid else 3
        series = [
            group for group in alike.values() if len({row.design[key] for row in group}) >= fewest
        ]
        found += [Sweep(key, series)] if series else []
    return found
