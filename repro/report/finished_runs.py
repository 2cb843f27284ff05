"""The finished runs of a workspace, looked up by their stored specs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from repro.files import digest
from repro.recipes.choices import is_plugin
from repro.recipes.design import Design
from repro.recipes.layer_list import LayerList
from repro.recipes.model_files import find_model_file, scale_in_name
from repro.recipes.run_spec import RecordedFile, RunSpec, names_a_file, revision_of
from repro.report.table import Unfinished
from repro.results.records import Request
from repro.results.run_folder import RunFolder
from repro.results.store import Store, matched_sizes


@dataclass(frozen=True, eq=False)
class Seeds:
    """Finished runs that differ only in their seed, in order of seed."""

    spec: RunSpec  # of seed 0
    folders: list[RunFolder]

    @property
    def ids(self) -> list[str]:
        return [folder.id for folder in self.folders]

    @cached_property
    def requests(self) -> list[Request]:
        return [request for folder in self.folders for request in folder.run.requests]

    @cached_property
    def finished(self) -> datetime:
        return max(folder.result.finished for folder in self.folders)


class Versions(NamedTuple):
    """All that has been run for one row. A cause is what a version was trained with."""

    shown: Seeds | None
    outdated: str | None  # the cause, if even those are not what the row would train today
    hidden: dict[Seeds, str]  # with their causes, the latest first


class FinishedRuns:
    """Without copies, and without runs that another version of repro made with keys of its own."""

    def __init__(self, home: Path, with_unfinished: bool) -> None:
        stored = list(Store(home))
        self.matched_sizes = matched_sizes(stored)
        folders = [folder for folder in stored if folder.done and not folder.foreign]
        self.begun: dict[str, list[RunFolder]] = defaultdict(list)  # by the id of seed 0
        for folder in stored if with_unfinished else ():
            if not (folder.done or folder.foreign) and folder.progress_file.exists():
                self.begun[folder.spec.replace(seed=0).id].append(folder)
        self._by_id: dict[str, Seeds] = {}
        for folder in sorted(folders, key=lambda folder: folder.spec.seed):
            spec = folder.spec.replace(seed=0)
            self._by_id.setdefault(spec.id, Seeds(spec, [])).folders.append(folder)
        self.all = list(self._by_id.values())
        self._by_kin: dict[str, list[Seeds]] = defaultdict(list)
        for seeds in self.all:
            for key in _kin_keys(seeds.spec):
                self._by_kin[key].append(seeds)

    def unfinished(self, spec: RunSpec) -> list[Unfinished]:
        """Those seeds of a design that have trained some epochs."""
        folders = sorted(self.begun.get(spec.id, []), key=lambda folder: folder.spec.seed)
        runs = (Unfinished(one.id, one.spec.seed, one.history_so_far()) for one in folders)
        return [run for run in runs if run.history]

    def versions(
        self, specs: Mapping[str, RunSpec | None], asked: Mapping[str, list[Seeds]]
    ) -> dict[str, Versions]:
        """For each row of a table, given its spec at seed 0 and the runs that it once asked for.

        A row shows the runs of its spec. Failing those, it shows the same design under another
        revision, labelled. Runs of another design, or of other code, are not the row's figures.
        """
        present = {row: self._by_id.get(spec.id) for row, spec in specs.items() if spec}
        taken = set(present.values())
        versions = {}
        for row, spec in specs.items():
            keys = sorted(_kin_keys(spec)) if spec else []
            related = [*asked.get(row, []), *(kin for key in keys for kin in self._by_kin[key])]
            others = {
                seeds: ", ".join(_differences(seeds.spec, spec)) if spec else "other files"
                for seeds in sorted(related, key=lambda seeds: seeds.finished, reverse=True)
                if seeds not in taken
            }
            shown, outdated = present.get(row), None
            if spec and not shown:
                same_design = (
                    seeds for seeds in others if _same_but_for_revision(seeds.spec, spec)
                )
                if shown := next(same_design, None):
                    outdated = others.pop(shown)
            versions[row] = Versions(shown, outdated, others)
        return versions

    def stand_ins(self, missing: list[str], row: str) -> dict[str, RecordedFile]:
        """For each of a row's missing files, what the latest run that used it recorded.

        If the project has moved too, that is a run of this row with a file of the same name. So it
        is for a model YAML, which other rows may take at another scale.
        """
        stand_ins = {}
        for path in missing:
            candidates = [
                ((stored_path == path, seeds.finished), recorded)
                for seeds in self.all
                for stored_path, recorded in seeds.spec.files().items()
                if (stored_path == path and not isinstance(recorded, LayerList))
                or (
                    file_name(stored_path) == file_name(path)
                    and any(request.row == row for request in seeds.requests)
                )
            ]
            if candidates:
                stand_ins[path] = max(candidates, key=lambda candidate: candidate[0])[1]
        return stand_ins


def missing_files(design: Design) -> list[str]:
    """The plug-ins, model YAML and weights that a design names, and that are not there."""
    values = [value for section in (design.model, design.loss) for _, value in section]
    paths = [value.rpartition(":")[0] for value in values if is_plugin(value)]
    if design.settings.init and names_a_file(design.settings.init):
        paths.append(design.settings.init)
    model = design.model.resolved()
    missing = [path for path in (*paths, model.modules) if path and not Path(path).is_file()]
    if model.config and not find_model_file(model.config):
        missing.append(model.config)
    return missing


def _same_but_for_revision(stored: RunSpec, present: RunSpec) -> bool:
    return stored.replace(revision=present.revision).id == present.id


def _differences(stored: RunSpec, present: RunSpec) -> list[str]:
    """What a stored run was trained with, and today's would not be."""
    causes = []
    stored_keys, present_keys = stored.flat(), present.flat()
    stored_names, present_names = _with_file_names(stored), _with_file_names(present)
    for key, value in stored_keys.items():
        if key == "init" and stored.init_digest:
            if stored.init_digest != present.init_digest:
                causes.append(f"other starting weights ({file_name(value)})")
        elif key in present_keys and value == present_keys[key]:
            continue
        elif key in present_keys and stored_names[key] == present_names[key]:
            causes.append(f"an earlier source of {stored_names[key]}")
        else:
            causes.append(f"{key}={stored_names[key]}")
    causes += [f"no {key}" for key in present_keys if key not in stored_keys]  # an argument
    if stored.revision != revision_of(stored):
        causes.append(f"revision {stored.revision} of repro's numerics")
    return list(dict.fromkeys(causes))


def file_name(path: str) -> str:
    """Of a path that may have been recorded on another system."""
    return PureWindowsPath(path).name


def _with_file_names(spec: RunSpec) -> dict[str, Any]:
    """The design, with each file as the user names it, such as `FILE.py:NAME`."""
    keys = spec.flat()
    for key, value in keys.items():
        if is_plugin(value):
            file, _, name = value.rpartition(":")
            keys[key] = f"{file_name(spec.plugins[file].path)}:{name}"
    if spec.layer_list:
        name, scale = file_name(spec.layer_list.path), spec.layer_list.scale
        is_named = scale in ("", "n", scale_in_name(name))
        keys["model.config"] = name if is_named else f"{name} at scale {scale}"
    if spec.model.modules:
        keys["model.modules"] = file_name(spec.plugins[spec.model.modules].path)
    return keys


def _kin_keys(spec: RunSpec) -> set[str]:
    """Equal for the same code under any revision, or for any source of files of the same names."""
    weights = {"init": spec.init_digest} if spec.init_digest else {}
    return {digest([keys | weights, spec.data]) for keys in (spec.flat(), _with_file_names(spec))}
