"""Gathering the store's runs into tables: which runs each row has, under each setting."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from repro.data.dataset import DataUsed
from repro.data.split import is_test
from repro.data.staleness import DataState, PresentData
from repro.errors import InputError
from repro.progress import notice
from repro.recipes import catalog
from repro.recipes.recipe import Claimed, Conditions, Recipe, Row
from repro.recipes.run_spec import MissingFileError, RunSpec, revision_of, specify
from repro.report.departures import departures
from repro.report.finished_runs import FinishedRuns, Seeds, Versions, file_name, missing_files
from repro.report.imported import imported_table
from repro.report.measure import Measurer
from repro.report.options import ReportOptions, refuse_what_did_nothing
from repro.report.table import Earlier, Table, TableRow, shown_checkpoint
from repro.results.imported import imported_tables
from repro.results.records import Request
from repro.runner.evaluate import Evaluator
from repro.scoring.caveats import regions_caveat


@dataclass(frozen=True)
class _Setting:
    """The conditions and data under which some runs were asked for."""

    conditions: Conditions
    data: DataUsed
    asked: dict[Path, dict[str, list[Seeds]]]  # by recipe and row


@dataclass
class Collector:
    """Makes the tables of one workspace."""

    home: Path
    options: ReportOptions = field(default_factory=ReportOptions)

    def tables(self, names: list[str]) -> list[Table]:
        """Of these recipes and imported tables or, given none, of all."""
        imported = imported_tables(self.home)
        tables = []
        for name in names or [*catalog.built_in(), *self._recipe_files(), *imported]:
            if name not in imported:
                tables += self._tables_named(name, asked_for=bool(names))
            elif not (flags := self.options.beyond_logs()):
                tables.append(imported_table(name, imported[name], self.options.checkpoint))
            elif names:
                raise InputError(f"{flags} cannot apply to {name}, which holds only logs.")
            else:
                notice(f"Left out {name}, which holds only logs: {flags} cannot apply.", "yellow")
        # A recipe may be named twice, as by its alias and by `all`.
        distinct = {(table.name, *table.recipe.datasets, table.run_ids): table for table in tables}
        tables = list(map(self._measurer.measured, distinct.values()))
        refuse_what_did_nothing(tables, self.options)
        if not names and self.options.for_reading:
            tables.sort(key=lambda table: (not table.asked_for, not table.has_work))
        return tables

    def tables_of(self, recipes: catalog.Recipes, requests: list[Request]) -> list[Table]:
        """Those that one `repro run` asked for, under its setting alone."""
        tables = []
        for name, recipe in recipes.items():
            its_own = [one for one in requests if self.home / one.recipe == self.home / name]
            for request in {request.data.name: request for request in its_own}.values():
                unrun = _Setting(request.conditions.located_in(self.home), request.data, {})
                setting = self._settings.get(_setting_key(request), unrun)
                tables.append(self._table(name, recipe, setting))
            if not its_own and len(recipe.trained_rows) < len(recipe.rows):
                tables += self._recipe_tables(name, recipe)
        return list(map(self._measurer.measured, tables))

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.home, self.options.device, self._present_data)

    @cached_property
    def _measurer(self) -> Measurer:
        return Measurer(self.evaluator, self.options)

    @cached_property
    def _finished(self) -> FinishedRuns:
        return FinishedRuns(self.home, self.options.for_reading)

    @cached_property
    def _present_data(self) -> PresentData:
        return PresentData(self.home)

    @cached_property
    def _settings(self) -> dict[str, _Setting]:
        settings: dict[str, _Setting] = {}

        def rows_asked_with(request: Request) -> dict[str, list[Seeds]]:
            if (key := _setting_key(request)) not in settings:
                settings[key] = _Setting(request.conditions.located_in(self.home), request.data, {})
            return settings[key].asked.setdefault(self.home / request.recipe, defaultdict(list))

        for seeds in self._finished.all:
            for request in seeds.requests:
                if seeds not in (versions := rows_asked_with(request)[request.row]):
                    versions.append(seeds)
        for folder in chain(*self._finished.begun.values()):
            for request in folder.run.requests:
                rows_asked_with(request)
        return settings

    def _recipe_files(self) -> list[str]:
        """The user's own recipes that have been run here."""
        paths = {path for setting in self._settings.values() for path in setting.asked}
        return sorted(map(str, paths - {self.home / name for name in catalog.built_in()}))

    def _tables_named(self, name: str, asked_for: bool) -> list[Table]:
        try:
            recipes = catalog.find([name])
        except InputError as error:
            path = Path(name).expanduser().resolve()
            if asked_for and (path.exists() or str(path) not in self._recipe_files()):
                raise
            problem = str(error).replace(str(path), path.name)  # a report names no folders
            return self._from_stored_specs(path, problem, unless_moved=not asked_for)
        return [table for name in recipes for table in self._recipe_tables(name, recipes[name])]

    def _recipe_tables(self, name: str, recipe: Recipe) -> list[Table]:
        """One table for each setting that a recipe was run under, or else its claims alone."""
        settings, path = self._settings.values(), self.home / name
        never_run = not any(path in setting.asked for setting in settings)
        tables = []
        is_about_its_data = recipe.datasets != Recipe().datasets
        for setting in settings:
            is_elsewhere = path not in setting.asked and setting.data.name not in recipe.datasets
            if is_about_its_data and is_elsewhere:  # a CARPK table must not borrow VisDrone's runs
                continue
            table = self._table(name, recipe, setting)
            # Runs that another recipe made count too, but not a stray row under odd settings.
            whole = all(row.folders for row in table.rows if row.origin == "trained")
            if path in setting.asked or never_run or whole or not table.departures:
                tables.append(table)
        # Of two tables with the same runs, the first is kept.
        order = {dataset: index for index, dataset in enumerate(recipe.datasets)}
        tables.sort(key=lambda table: (len(table.missing_files), order.get(table.dataset, 0)))
        tables.sort(key=lambda table: (table.smoke, len(table.departures), table.departures))
        tables.sort(key=lambda table: not any(row.folders or row.earlier for row in table.rows))
        tables.sort(key=lambda table: table.stale is not None)
        distinct: dict[object, Table] = {}
        for table in tables:
            if any(table.run_ids):
                distinct.setdefault(table.run_ids, table)
        tables = list(distinct.values())
        if len(recipe.datasets) == 1:
            return tables or [self._claims_alone(name, recipe, None)]
        joined = [table for table in tables if table.shared_conditions]
        if tables and not joined:
            return tables
        conditions = joined[0].shared_conditions if joined else Conditions()
        return tables + [
            self._claims_alone(name, recipe.on(dataset), conditions)
            for dataset in recipe.datasets
            if all(table.dataset != dataset for table in joined)
        ]

    def _claims_alone(self, name: str, recipe: Recipe, conditions: Conditions | None) -> Table:
        """With no trained runs. Its rows that are files may still have figures."""
        rows = [self._row(recipe, row, None) for row in recipe.rows]
        protocol = self.options.protocol or recipe.protocol
        checkpoint = self.options.checkpoint or "best"
        return Table(name, recipe, rows, protocol, checkpoint, shared_conditions=conditions)

    def _row(self, recipe: Recipe, name: str, spec: RunSpec | None) -> TableRow:
        """With no runs yet."""
        stated, evaluation = recipe.rows[name], recipe.evaluation_of(name, self.options.evaluation)
        design = spec.flat() if spec else {}
        if spec or stated.weights:
            design |= {f"evaluation.{key}": value for key, value in evaluation.inference}
        unfinished = self._finished.unfinished(spec) if spec else []
        return TableRow(
            name,
            stated.claimed,
            design,
            [],
            origin=stated.origin,
            evaluation=evaluation,
            unfinished=unfinished,
        )

    def _table(self, name: str, recipe: Recipe, setting: _Setting) -> Table:
        is_one_of_several = len(recipe.datasets) > 1 and setting.data.name in recipe.datasets
        recipe = recipe.on(setting.data.name)
        specs: dict[str, RunSpec | None] = {}
        gone: set[str] = set()
        for row in recipe.trained_rows:
            design = recipe.design(row, setting.conditions)
            missing = missing_files(design)
            stand_ins = self._finished.stand_ins(missing, row)
            gone.update(map(file_name, missing))
            try:
                specs[row] = specify(design, setting.data.fingerprint, 0, stand_ins)
            except MissingFileError:
                specs[row] = None
            except InputError as error:  # a model YAML that is half edited
                notice(f"Row {row} has no figures until this is mended: {error}", "yellow")
                specs[row] = None
        for row, stated in recipe.rows.items():
            if stated.match_gflops:
                specs[row] = self._at_cost_of(specs[row], specs[stated.match_gflops], setting.data)
        return replace(
            self._table_of_specs(name, recipe, setting, specs),
            departures=departures(recipe, setting.conditions, setting.data),
            missing_files=sorted(gone),
            shared_conditions=setting.conditions if is_one_of_several else None,
        )

    def _at_cost_of(
        self, spec: RunSpec | None, target: RunSpec | None, data: DataUsed
    ) -> RunSpec | None:
        """A size is known only once `repro run` has counted these two networks."""
        if not (spec and target):
            return None
        imgsz = self._finished.matched_sizes.get(spec.cost_match_key(target, len(data.classes)))
        return spec.at_size(imgsz) if imgsz else None

    def _from_stored_specs(self, path: Path, problem: str, unless_moved: bool) -> list[Table]:
        """The runs of a recipe that cannot be read. Each row is as it was last run."""
        tables = []
        for setting in self._settings.values():
            rows = setting.asked.get(path, {})
            latest = {row: max(rows[row], key=lambda seeds: seeds.finished) for row in rows}
            if not latest or (unless_moved and self._has_moved(path, [*latest.values()])):
                continue
            order = sorted(latest, key=lambda row: latest[row].finished)
            specs = {
                row: latest[row].spec.replace(revision=revision_of(latest[row].spec))
                for row in order
            }
            recipe = Recipe(dataset=setting.data.name, rows=dict.fromkeys(order, Row()))
            table = self._table_of_specs(str(path), recipe, setting, dict(specs))
            departed = departures(recipe, setting.conditions, setting.data)
            tables.append(replace(table, departures=departed, recipe_problem=problem))
        return tables

    def _has_moved(self, path: Path, runs: list[Seeds]) -> bool:
        """Whether a recipe is gone, and another that is still there has asked for all its runs."""
        askers = [{self.home / request.recipe for request in seeds.requests} for seeds in runs]
        return not path.exists() and any(other.is_file() for other in set.intersection(*askers))

    def _table_of_specs(
        self, name: str, recipe: Recipe, setting: _Setting, specs: dict[str, RunSpec | None]
    ) -> Table:
        protocol = self.options.protocol or recipe.protocol
        asked = setting.asked.get(self.home / name, {})
        versions = self._finished.versions(specs, asked)
        rows = []
        for row_name in recipe.rows:
            row = self._row(recipe, row_name, specs.get(row_name))
            shown, outdated, hidden = versions.get(row_name, Versions(None, None, {}))
            if not specs.get(row_name) and (target := recipe.rows[row_name].match_gflops):
                hidden = dict.fromkeys(hidden, f"the input size of an earlier match to {target}")
            earlier = [Earlier(cause, seeds.ids) for seeds, cause in hidden.items()]
            folders = shown.folders if shown else []
            rows.append(replace(row, folders=folders, outdated=outdated, earlier=earlier))
            rows += [
                replace(
                    self._row(recipe, row_name, seeds.spec),
                    name=f"{row_name}@{seeds.ids[0]}",
                    claimed=Claimed(),
                    folders=seeds.folders,
                    outdated=cause,
                )
                for seeds, cause in (hidden.items() if self.options.earlier else ())
            ]
        # A source takes time to look at, so that waits until there are figures to doubt.
        state = DataState(setting.data)
        if any(row.folders for row in rows):
            state = self._present_data.compare(setting.data)
        on_val = any(row.evaluation.split in (None, setting.data.val) for row in rows)
        return Table(
            name,
            recipe,
            rows,
            protocol,
            shown_checkpoint(self.options.checkpoint, on_val and is_test(setting.data.val)),
            state.data,
            stale=state.stale,
            protocol_caveat=_protocol_caveat(protocol, state),
            smoke=setting.conditions.smoke,
            asked_for=bool(asked),
        )


def _protocol_caveat(protocol: str, state: DataState) -> str | None:
    if protocol != "visdrone" or state.dataset is None:
        return None
    return regions_caveat([], state.dataset.entry(state.data.val).regions > 0, asked=True)


def _setting_key(request: Request) -> str:
    return request.model_dump_json(include={"conditions", "data"}, exclude={"data": {"leaks"}})
