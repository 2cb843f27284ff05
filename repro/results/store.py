"""The runs of a workspace, each known by its stored spec and not by its folder's name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from repro.errors import InputError, first_few, unknown
from repro.progress import notice_once
from repro.recipes.run_spec import RUN_ID, RunSpec
from repro.results.run_folder import RunFolder
from repro.schema import UnknownValueError


@dataclass(frozen=True)
class Store:
    home: Path

    @property
    def folder(self) -> Path:
        return self.home / "results" / "runs"

    def __getitem__(self, run_id: str) -> RunFolder:
        return RunFolder(self.folder / run_id)

    def __iter__(self) -> Iterator[RunFolder]:
        """Each run once, however many folders hold it."""
        return (folders[0] for folders in self.grouped())

    def grouped(self, skip_unreadable: bool = False) -> list[list[RunFolder]]:
        """The folders of each run: the one that counts, and then any copies."""
        groups: dict[str, list[RunFolder]] = defaultdict(list)
        for folder in self._folders():
            try:
                if skip_unreadable and folder.done:
                    folder.epochs_done()  # which reads the result
                groups[str(folder.path) if folder.foreign else folder.spec.id].append(folder)
            except InputError as error:
                if not (skip_unreadable or isinstance(error, UnknownValueError)):
                    raise
                notice_once(f"Left out a run: {error}")
        return [
            sorted(folders, key=_precedence, reverse=True) if folders[1:] else folders
            for folders in groups.values()
        ]

    def folders_for(self, specs: list[RunSpec]) -> list[RunFolder]:
        """Where these runs are, or will be. One may be stored under another name than its id."""
        by_id = [self[spec.id] for spec in specs]
        if all(folder.done for folder in by_id):
            return by_id
        stored = {folder.spec.id: folder for folder in self if not folder.foreign}
        return [stored.get(folder.id, folder) for folder in by_id]

    def find(self, name: str) -> RunFolder:
        """The run with this id, start of an id, folder, or row name."""
        path = Path(name).resolve()
        if (path / "run.json").is_file() and (
            RUN_ID.fullmatch(path.name) or path.parent == self.folder
        ):
            return RunFolder(path)
        # By its name alone, so that a copy or an unreadable run can be removed.
        if self[name].path.parent == self.folder and self[name].run_file.is_file():
            return self[name]
        begun = [
            folder for folder in self._folders() if len(name) >= 4 and folder.id.startswith(name)
        ]
        if len(begun) == 1:
            return begun[0]
        folders = list(self)
        rows = {folder: [request.row for request in folder.run.requests] for folder in folders}
        matches = [folder for folder in folders if folder in begun]
        matches = matches or [folder for folder in folders if name in rows[folder]]
        if len(matches) > 1:
            runs = first_few(_told_apart(matches), 8)
            raise InputError(f"'{name}' could be any of {runs}. Give the id: see `repro status`.")
        if not matches:
            problem = unknown("run", name, sorted(set().union(*rows.values())))
            raise InputError(f"{problem} `repro status` lists the runs and their ids.")
        return matches[0]

    def _folders(self) -> list[RunFolder]:
        return [RunFolder(file.parent) for file in sorted(self.folder.glob("*/run.json"))]


def matched_sizes(folders: Iterable[RunFolder]) -> dict[str, int]:
    """The input sizes that `match_gflops` has chosen, by key. With them it needs no torch."""
    return {
        request.cost_match: folder.spec.settings.imgsz
        for folder in folders
        for request in folder.run.requests
        if request.cost_match
    }


def _told_apart(folders: list[RunFolder]) -> list[str]:
    """Each run's id, with its seed and whatever else is not the same for them all."""
    described = [
        {"dataset": folder.run.requests[-1].data.name, **folder.run.spec.flat()}
        | {"state": folder.state()}
        for folder in folders
    ]
    keys = dict.fromkeys(key for one in described for key in one)
    differing = [key for key in keys if len({repr(one.get(key)) for one in described}) > 1]

    def shown(key: str, one: dict[str, object]) -> str:
        """A file goes by its name, if that is enough."""
        values = {str(other.get(key)) for other in described}
        names_differ = len({Path(value).name for value in values}) == len(values)
        return Path(str(one.get(key))).name if names_differ else str(one.get(key))

    return [
        f"{folder.id} (seed {folder.run.spec.seed}"
        + "".join(f", {key}={shown(key, one)}" for key in differing)
        + ")"
        for folder, one in zip(folders, described, strict=True)
    ]


def _precedence(folder: RunFolder) -> tuple[bool, float, bool]:
    """The last to finish or else the furthest on, and the original before its copies."""
    progress = folder.result.finished.timestamp() if folder.done else folder.epochs_done()
    return folder.done, progress, folder.id == folder.run.spec.id
