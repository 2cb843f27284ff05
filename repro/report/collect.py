"""Gathering the store's runs into tables."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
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
from repro.report.finished_runs import FinishedRuns, Seeds, file_name, missing_files
from repro.report.imported import imported_table
from repro.report.table import ACCURACIES, Earlier, Measurement, Table, TableRow, shown_checkpoint
from repro.results.imported import imported_tables
from repro.results.records import Checkpoint, Request
from repro.results.run_folder import RunFolder
from repro.results.store import Store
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
    protocol: str | None = None  # by default, each recipe's own
    checkpoint: Checkpoint | None = None  # by default, the one that suits each table's split
    show_earlier: bool = False

    def tables(self, names: list[str]) -> list[Table]:
        """Of these recipes and imported tables or, given none, of all."""
        imported = imported_tables(self.home)
        tables = []
        for name in names or [*catalog.built_in(), *self._recipe_files(), *imported]:
            if name in imported:
                tables.append(imported_table(name, imported[name], self.checkpoint))
            else:
                tables += self._tables_named(name, asked_for=bool(names))
        # A recipe may be named twice, as by its alias and by `all`.
        distinct = {(table.name, *table.recipe.datasets, table.run_ids): table for table in tables}
        return list(distinct.values())

    def table_for(self, name: str, recipe: Recipe, request: Request) -> Table:
        """A recipe under the setting of one request."""
        unrun = _Setting(request.conditions.located_in(self.home), request.data, {})
        return self._table(name, recipe, self._settings.get(_setting_key(request), unrun))

    @cached_property
    def _finished(self) -> FinishedRuns:
        return FinishedRuns(self.home)

    @cached_property
    def _matched_sizes(self) -> dict[str, int]:
        return Store(self.home).matched_sizes()

    @cached_property
    def _present_data(self) -> PresentData:
        return PresentData(self.home)

    @cached_property
    def _settings(self) -> dict[str, _Setting]:
        settings: dict[str, _Setting] = {}
        for seeds in self._finished.all:
            for request in seeds.requests:
                if (key := _setting_key(request)) not in settings:
                    conditions = request.conditions.located_in(self.home)
                    settings[key] = _Setting(conditions, request.data, {})
                rows = settings[key].asked.setdefault(self.home / request.recipe, defaultdict(list))
                if seeds not in rows[request.row]:
                    rows[request.row].append(seeds)
        return settings

    def _recipe_files(self) -> list[str]:
        """The user's own recipes that have been run here."""
        names = {request.recipe for seeds in self._finished.all for request in seeds.requests}
        return [str(self.home / name) for name in sorted(names - catalog.built_in().keys())]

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
            whole = table.measured == table.rows
            if path in setting.asked or never_run or whole or not table.departures:
                tables.append(table)
        # Of two tables with the same runs, the first is kept.
        order = {dataset: index for index, dataset in enumerate(recipe.datasets)}
        tables.sort(key=lambda table: (len(table.missing_files), order.get(table.dataset, 0)))
        tables.sort(key=lambda table: (table.smoke, len(table.departures), table.departures))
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
        unrun = [TableRow(row, recipe.rows[row].claimed, {}, []) for row in recipe.rows]
        protocol, checkpoint = self.protocol or recipe.protocol, self.checkpoint or "best"
        return Table(name, recipe, unrun, protocol, checkpoint, shared_conditions=conditions)

    def _table(self, name: str, recipe: Recipe, setting: _Setting) -> Table:
        is_one_of_several = len(recipe.datasets) > 1 and setting.data.name in recipe.datasets
        recipe = recipe.on(setting.data.name)
        specs: dict[str, RunSpec | None] = {}
        gone: set[str] = set()
        for row in recipe.rows:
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
        imgsz = self._matched_sizes.get(spec.cost_match_key(target, len(data.classes)))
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
        protocol = self.protocol or recipe.protocol
        checkpoint = shown_checkpoint(self.checkpoint, is_test(setting.data.val))
        one_size = len({spec.settings.imgsz for spec in specs.values() if spec}) == 1
        versions = self._finished.versions(specs, setting.asked.get(self.home / name, {}))

        def measure(seeds: Seeds | None) -> list[Measurement]:
            folders = seeds.folders if seeds else []
            return [_measure(folder, checkpoint, protocol, one_size) for folder in folders]

        rows = []
        for row, spec in specs.items():
            shown, outdated, hidden = versions[row]
            if not spec and (target := recipe.rows[row].match_gflops):
                hidden = dict.fromkeys(hidden, f"the input size of an earlier match to {target}")
            earlier = [Earlier(cause, seeds.ids) for seeds, cause in hidden.items()]
            claimed, design = recipe.rows[row].claimed, spec.flat() if spec else {}
            rows.append(TableRow(row, claimed, design, measure(shown), outdated, earlier))
            if self.show_earlier:
                rows += [
                    TableRow(
                        f"{row}@{seeds.ids[0]}", Claimed(), seeds.spec.flat(), measure(seeds), cause
                    )
                    for seeds, cause in hidden.items()
                ]
        # A source takes time to look at, so that waits until there are figures to doubt.
        state = DataState(setting.data)
        if any(row.runs for row in rows):
            state = self._present_data.compare(setting.data)
        return Table(
            name,
            recipe,
            rows,
            protocol,
            checkpoint,
            state.data,
            stale=state.stale,
            protocol_caveat=_protocol_caveat(protocol, state),
            smoke=setting.conditions.smoke,
            gflops_size=640 if one_size else None,
        )


def _measure(
    folder: RunFolder, checkpoint: Checkpoint, protocol: str, one_size: bool
) -> Measurement:
    result = folder.result
    if (score := result.scores[checkpoint].get(protocol)) is None:
        raise InputError(
            f"run {folder.id} was not scored under {protocol}. Choose another --protocol, or "
            f"see: repro score {folder.id} --protocol {protocol}"
        )
    figures, last_figures = (
        scored.model_dump(include=ACCURACIES, exclude_none=True)
        for scored in (score, result.scores["last"][protocol])
    )
    figures["params"] = result.params
    costs = {
        "gflops": result.gflops_at_640 if one_size else result.gflops,
        "gflops_missed": result.gflops_missed_at_640 if one_size else result.gflops_missed,
    }
    figures |= {key: cost for key, cost in costs.items() if cost is not None}
    by_class = {name: accuracy.ap50 for name, accuracy in score.classes.items()}
    return Measurement(
        folder.id, folder.spec.seed, figures, lambda: folder.history, by_class, result, last_figures
    )


def _protocol_caveat(protocol: str, state: DataState) -> str | None:
    if protocol != "visdrone" or state.dataset is None:
        return None
    return regions_caveat([], state.dataset.entry(state.data.val).regions > 0, asked=True)


def tables_of(home: Path, recipes: catalog.Recipes, requests: list[Request]) -> list[Table]:
    """The tables that one command asked for, under its setting alone."""
    collector = Collector(home)
    by_table = {(home / request.recipe, request.data.name): request for request in requests}
    return [
        collector.table_for(name, recipe, request)
        for name, recipe in recipes.items()
        for (path, _), request in by_table.items()
        if path == home / name
    ]


def _setting_key(request: Request) -> str:
    return request.model_dump_json(include={"conditions", "data"}, exclude={"data": {"leaks"}})
