"""Gathering the store's runs into tables."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from repro.data.dataset import DataUsed
from repro.errors import InputError
from repro.progress import counted, notice
from repro.recipes import catalog
from repro.recipes.design import assignments
from repro.recipes.recipe import Claimed, Conditions, Recipe
from repro.recipes.run_spec import MissingFileError, specify
from repro.report.table import Measurement, Table, TableRow
from repro.results.history import best_of
from repro.results.imported import ImportedTable, imported_tables
from repro.results.records import Checkpoint, Request
from repro.results.store import RunFolder, Store


@dataclass
class Collector:
    """Makes the tables of one workspace."""

    home: Path
    protocol: str | None = None  # by default, each recipe's own
    checkpoint: Checkpoint = "best"

    def tables(self, requests: list[str]) -> list[Table]:
        """One table for each setting that a recipe was run under, or else its claims alone."""
        imported = imported_tables(self.home)
        recipes = catalog.find([name for name in requests if name not in imported])
        if not requests:
            recipes = catalog.built_in() | self._recipe_files()
        tables = [table for name in recipes for table in self._settings_of(name, recipes[name])]
        wanted = [name for name in imported if name in requests or not requests]
        return tables + [self._imported(name, imported[name]) for name in wanted]

    def table(self, name: str, recipe: Recipe, conditions: Conditions, data: DataUsed) -> Table:
        """A recipe under one setting."""
        protocol = self.protocol or recipe.protocol
        designs = {row: recipe.design(row, conditions) for row in recipe.rows}
        one_size = len({design.settings.imgsz for design in designs.values()}) == 1
        lines = []
        for row, design in designs.items():
            spec = specify(design, data.fingerprint, 0, self._recorded_weights)
            runs = [self._measure(run, protocol, one_size) for run in self._by_design[spec.id]]
            lines.append(TableRow(row, recipe.rows[row].claimed, spec.flat(), runs))
        departures = _departures(recipe, conditions, data)
        return Table(
            *(name, recipe, lines, protocol, self.checkpoint, data, departures),
            smoke=conditions.smoke,
            gflops_size=640 if one_size else None,
        )

    @cached_property
    def _finished(self) -> list[RunFolder]:
        return [folder for folder in Store(self.home) if folder.done]

    @cached_property
    def _by_design(self) -> dict[str, list[RunFolder]]:
        """The finished runs in order of seed, under the id that seed 0 would have."""
        groups = defaultdict(list)
        for folder in sorted(self._finished, key=lambda folder: folder.run.spec.seed):
            groups[folder.run.spec.with_seed(0).id].append(folder)
        return groups

    @cached_property
    def _recorded_weights(self) -> dict[str, str]:
        """So that results stay in reports after the file that they started from is gone."""
        specs = [folder.run.spec for folder in self._finished]
        return {spec.settings.init or "": spec.init_digest for spec in specs if spec.init_digest}

    @cached_property
    def _settings(self) -> list[tuple[Request, set[Path]]]:
        """Each setting that has finished runs, with the recipes that were run under it."""
        settings: dict[str, tuple[Request, set[Path]]] = {}
        for request in (one for folder in self._finished for one in folder.run.requests):
            key = request.model_dump_json(include={"conditions", "data"})
            settings.setdefault(key, (request, set()))[1].add(self.home / request.recipe)
        return list(settings.values())

    def _settings_of(self, name: str, recipe: Recipe) -> list[Table]:
        own = self.home / name
        never_run = not any(own in recipes for _, recipes in self._settings)
        tables = []
        for request, recipes in self._settings:
            try:
                table = self.table(name, recipe, request.conditions, request.data)
            except MissingFileError as error:
                notice(f"Left out a table of {name}: {error}", "yellow")
                continue
            # Runs that another recipe made count too, but not a stray row under odd settings.
            if own in recipes or never_run or not table.departures or table.measured == table.rows:
                tables.append(table)
        distinct: dict[tuple[tuple[str, ...], ...], Table] = {}
        for table in sorted(
            tables, key=lambda one: (one.smoke, len(one.departures), one.departures)
        ):
            if table.measured:
                ids = tuple(tuple(run.id for run in line.runs) for line in table.rows)
                distinct.setdefault(ids, table)
        unrun = [TableRow(row, recipe.rows[row].claimed, {}, []) for row in recipe.rows]
        claims_alone = Table(name, recipe, unrun, self.protocol or recipe.protocol, self.checkpoint)
        return list(distinct.values()) or [claims_alone]

    def _recipe_files(self) -> catalog.Recipes:
        """The user's own recipes that have been run here."""
        names = {request.recipe for folder in self._finished for request in folder.run.requests}
        recipes: catalog.Recipes = {}
        for name in sorted(names - catalog.built_in().keys()):
            try:
                recipes |= catalog.find([str(self.home / name)])
            except InputError as error:
                notice(f"Left out a recipe that has runs here: {error}", "yellow")
        return recipes

    def _measure(self, folder: RunFolder, protocol: str, one_size: bool) -> Measurement:
        result = folder.result
        score = result.scores[self.checkpoint][protocol]
        figures = score.model_dump(include={"ap50", "ap", "precision", "recall"}, exclude_none=True)
        figures["params"] = result.params
        figures["gflops"] = result.gflops_at_640 if one_size else result.gflops
        by_class = {name: accuracy.ap50 for name, accuracy in score.classes.items()}
        return Measurement(
            folder.id, folder.run.spec.seed, figures, lambda: folder.history, by_class, result
        )

    def _imported(self, name: str, imported: ImportedTable) -> Table:
        lines = []
        for row, runs in imported.rows.items():
            measurements = []
            for run in sorted(runs, key=lambda run: run.seed):
                epoch = best_of(run.history) if self.checkpoint == "best" else run.history[-1]
                figures = epoch.model_dump(include={"ap50", "ap", "precision", "recall"})
                measurements.append(Measurement(run.name, run.seed, figures, run.history.copy))
            lines.append(TableRow(row, Claimed(), runs[0].settings, measurements))
        recipe = Recipe(title="Imported ultralytics runs")
        return Table(name, recipe, lines, "as logged", self.checkpoint, imported=True)


def tables_of(home: Path, recipes: catalog.Recipes, requests: list[Request]) -> list[Table]:
    """The tables that one command asked for, under its setting alone."""
    collector, by_recipe = Collector(home), {home / one.recipe: one for one in requests}
    asked = {name: by_recipe[home / name] for name in recipes if home / name in by_recipe}
    return [
        collector.table(name, recipes[name], one.conditions, one.data)
        for name, one in asked.items()
    ]


def _departures(recipe: Recipe, conditions: Conditions, data: DataUsed) -> list[str]:
    """How a setting differs from the one that the recipe's claims are about."""
    departures = ["smoke run"] if conditions.smoke else []
    departures += [", ".join(recipe.departs)] if recipe.departs else []
    if data.name != recipe.dataset:
        departures.append(f"other data: {data.name}" + (f" ({data.caveat})" if data.caveat else ""))
    elif data.caveat:
        departures.append(data.caveat)
    unchanged = Conditions(smoke=conditions.smoke)
    before = [assignments(recipe.design(row, unchanged).model_dump()) for row in recipe.rows]
    after = [assignments(recipe.design(row, conditions).model_dump()) for row in recipe.rows]
    changed = {
        key: value
        for key, value in sorted(assignments(conditions.changes).items())
        if any(old[key] != new[key] for old, new in zip(before, after, strict=True))
    }
    if changed.get("epochs", before[0]["epochs"]) < before[0]["epochs"]:
        departures.append(f"short schedule: {counted(changed.pop('epochs'), 'epoch')}")
    if changed:
        departures.append(
            ", ".join(f"{key}={Path(str(value)).name}" for key, value in changed.items())
        )
    return departures
