"""Tables of runs that were imported from the logs of ultralytics or YOLOv5."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple, get_args

from filelock import FileLock
from pydantic import Field

from repro.errors import InputError, unknown
from repro.files import is_os_junk, plain_name
from repro.progress import notice_once
from repro.recipes import catalog
from repro.results.logged_arguments import (
    Arguments,
    ArgumentsFile,
    Values,
    differences,
    read_arguments,
)
from repro.results.logged_epochs import Log, LoggedEpoch, read_log
from repro.schema import Record, read_stored, write_stored

# Format 1 kept only some arguments, and the last part of each path. Its runs are kept as they are.
FORMAT = 2


class ImportedRun(Record):
    name: str  # the end of its folder's path
    seed: int
    settings: Values
    history: list[LoggedEpoch] = Field(min_length=1)
    settings_file: ArgumentsFile | None = None  # that `settings` has whole; None in format 1
    seconds: float | None = None
    earlier_epochs: int = 0  # that its log had of other runs

    @property
    def arguments(self) -> Arguments:
        return Arguments(self.settings, self.settings_file)


class ImportedTable(Record):
    """`results/imported/NAME.json`. The first row is the baseline."""

    format: int = FORMAT
    rows: dict[str, Annotated[list[ImportedRun], Field(min_length=1)]] = Field(min_length=1)


class _StoredTables(Mapping[str, ImportedTable]):
    """Each is read only when it is wanted, so that a damaged one stops no other."""

    def __init__(self, folder: Path) -> None:
        files = sorted(folder.glob("*.json"))
        self._files = {file.stem: file for file in files if not is_os_junk(file.name)}

    def __getitem__(self, name: str) -> ImportedTable:
        return read_stored(self._files[name], ImportedTable)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def imported_tables(home: Path) -> Mapping[str, ImportedTable]:
    return _StoredTables(home / "results" / "imported")


def readable_tables(home: Path) -> dict[str, ImportedTable]:
    """For a listing, which a damaged one must not stop."""
    stored, tables = imported_tables(home), {}
    for name in stored:
        try:
            tables[name] = stored[name]
        except InputError as error:
            notice_once(f"Left out an imported table: {error}")
    return tables


def import_runs(home: Path, folders: list[Path], table: str, row: str | None = None) -> None:
    """Add runs to a table: as a row each, or as the seeds of one `row`."""
    if table == "all" or catalog.full_name(table):
        raise InputError(f"--table {table}: that is the name of a recipe. Choose another.")
    file, logs = _table_file(home, table), _read_all(folders)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(".lock")):
        stored = read_stored(file, ImportedTable) if file.exists() else None
        rows = dict(stored.rows) if stored else {}
        for logged in logs:
            _add(rows, logged, row, own_row="its own row with --row NAME")
        fields = dict(stored or {}) | {"format": FORMAT, "rows": rows}
        write_stored(file, ImportedTable(**fields))


def read_seeds(folders: list[Path], row: str) -> list[ImportedRun]:
    """The runs of a recipe's row, which must differ only in their seeds. Nothing is stored."""
    rows: dict[str, list[ImportedRun]] = {}
    for logged in _read_all(folders):
        _add(rows, logged, row, own_row="its own row")
    return rows[row]


def find_imported(home: Path, name: str) -> tuple[str, str | None] | None:
    """The table and row that `TABLE` or `TABLE:ROW` names, if there is such a table."""
    tables, (table, _, row) = imported_tables(home), name.partition(":")
    if table not in tables:
        return None
    if row and row not in tables[table].rows:
        raise InputError(f"{table}: {unknown('row', row, tables[table].rows)}")
    return table, row or None


def remove_imported(home: Path, table: str, row: str | None) -> None:
    """Delete a table, or one of its rows. The folders that they came from are not touched."""
    file = _table_file(home, table)
    with FileLock(file.with_name(".lock")):
        stored = read_stored(file, ImportedTable) if row and file.exists() else None
        if stored and (rows := {name: runs for name, runs in stored.rows.items() if name != row}):
            write_stored(file, stored.model_copy(update={"rows": rows}))
        else:
            file.unlink(missing_ok=True)


def _table_file(home: Path, table: str) -> Path:
    return home / "results" / "imported" / f"{plain_name(table, 'table')}.json"


class _Logged(NamedTuple):
    """A run as it is in its folder now."""

    folder: Path  # resolved
    run: ImportedRun
    log: Log

    def is_named(self, name: str) -> bool:
        return self.folder.as_posix().endswith(f"/{name}")

    def differs_in(self, known: ImportedRun) -> list[str]:
        """An argument that format 1 did not keep is no ground for a refusal."""
        keys = differences(self.run.arguments, known.arguments)
        return [key for key in keys if known.settings_file or key in known.settings]

    def continues(self, known: ImportedRun) -> bool:
        """Whether it is a run that was imported before, and perhaps trained further since."""
        if known.seed != self.run.seed or not self.is_named(known.name):
            return False
        if self.differs_in(known) and not self.run.arguments.resumed:
            return False
        before, now = _figures(known.history), _figures(self.log.history + self.log.superseded)
        if known.settings_file is None:  # format 1 misread appended and widened logs in part
            return before <= now or any(map(any, before & (now | _figures(self.log.earlier))))
        return before <= now


def _figures(epochs: list[LoggedEpoch]) -> set[tuple[float, ...]]:
    return {epoch.figures for epoch in epochs}


def _telling_name(folder: Path, among: Collection[Path]) -> str:
    """The shortest end of its path that none of the others has, such as `a/train`."""
    parts = folder.parts
    ends = (parts[-length:] for length in range(1, len(parts)))
    unique = (end for end in ends if sum(path.parts[-len(end) :] == end for path in among) == 1)
    return "/".join(next(unique, parts[1:]))


def _read_all(folders: list[Path]) -> list[_Logged]:
    given = {folder.resolve(): folder for folder in folders}
    return [_read(folder, _telling_name(path, given)) for path, folder in given.items()]


def _read(folder: Path, name: str) -> _Logged:
    files = [file for file in get_args(ArgumentsFile) if (folder / file).is_file()]
    if not (files and (folder / "results.csv").is_file()):
        missing = "results.csv" if files else "args.yaml, nor YOLOv5's opt.yaml"
        raise InputError(f"{folder} has no {missing}. Give the folder of one ultralytics run.")
    settings = read_arguments(folder / files[0])
    if not (seed := str(settings.pop("seed", 0))).isdecimal():
        raise InputError(f"{folder / files[0]}: the seed must be a whole number, not '{seed}'.")
    log = read_log(folder / "results.csv")
    run = ImportedRun(
        name=name,
        seed=int(seed),
        settings=settings,
        history=log.history,
        settings_file=files[0],
        seconds=log.seconds,
        earlier_epochs=len(log.earlier),
    )
    return _Logged(folder.resolve(), run, log)


def _add(
    rows: dict[str, list[ImportedRun]], logged: _Logged, row: str | None, own_row: str
) -> None:
    folder, run = logged.folder, logged.run
    own_rows = (
        name for name in rows if logged.is_named(name) and any(map(logged.continues, rows[name]))
    )
    name = row or next(own_rows, run.name)
    others = []
    for known in rows.get(name, []):
        if logged.continues(known):
            run = run.model_copy(update={"name": max(run.name, known.name, key=len)})
        elif known.seed == run.seed or not row:
            raise InputError(
                f"row {name} has another run already: {known.name}, with seed {known.seed}. "
                f"Give {folder} {own_row}."
            )
        elif differing := logged.differs_in(known):
            raise InputError(
                f"{folder} differs from {known.name} in {', '.join(differing)}, so it is not "
                f"another seed of it. Give it {own_row}."
            )
        else:
            others.append(known)
    rows[name] = [*others, run]
