"""From recipes to the distinct runs that they need."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from repro.data.dataset import DataUsed
from repro.data.library import SMOKE, MissingDatasetError, open_dataset
from repro.data.manifest import manifests
from repro.errors import InputError, unknown
from repro.progress import notice
from repro.recipes.catalog import Recipes
from repro.recipes.changes import merge_changes, unread_keys
from repro.recipes.recipe import Conditions
from repro.recipes.run_spec import RunSpec, specify
from repro.results.records import Request
from repro.results.run_folder import RunFolder
from repro.results.store import Store

MAX_RUNS = 10_000


@dataclass(frozen=True)
class Job:
    """A run, the rows that want it, and where it is or will be stored."""

    spec: RunSpec
    requests: list[Request]
    folder: RunFolder


def plan(
    home: Path,
    recipes: Recipes,
    conditions: Conditions,
    rows: list[str] | None = None,
    seeds: int | None = None,
    dataset: str | None = None,
    data_may_be_missing: bool = False,
) -> list[Job]:
    """The runs seed by seed, so that a whole table exists early."""
    known = [row for recipe in recipes.values() for row in recipe.rows]
    for row in rows or ():
        if row not in known:
            raise InputError(unknown("row", row, known))
    wanted = [
        (name, row) for name in recipes for row in recipes[name].rows if row in (rows or known)
    ]
    seeds = seeds or (1 if conditions.smoke else 3)
    if seeds * len(wanted) > MAX_RUNS:
        raise InputError(f"that is {seeds * len(wanted):,} runs, and the limit is {MAX_RUNS:,}.")

    @cache
    def describe(name: str) -> DataUsed:
        try:
            return open_dataset(home, name).for_training()
        except MissingDatasetError as error:
            if not data_may_be_missing:
                raise
            notice(
                f"{error}\nThe ids below will change then, as they depend on the data.", "yellow"
            )
            return _as_published(name)

    for name, row in wanted:
        recipes[name].refuse_unread_keys(row, conditions)
    _warn_of_unread_changes(recipes, conditions)

    requests: dict[str, list[Request]] = defaultdict(list)  # by the id of seed 0
    specs: dict[str, RunSpec] = {}
    for name, row in wanted:
        recipe = recipes[name]
        if kept := recipe.kept_against(row, conditions):
            notice(f"Row {row} keeps its own {', '.join(kept)}, which is what it tests.", "yellow")
        data = describe(dataset or (SMOKE if conditions.smoke else recipe.dataset))
        spec = specify(recipe.design(row, conditions), data.fingerprint, seed=0)
        specs.setdefault(spec.id, spec)
        requests[spec.id].append(
            Request(
                recipe=_stored_name(name, home),
                row=row,
                conditions=conditions.relative_to(home),
                data=data,
            )
        )
    runs = [
        (specs[key].replace(seed=seed), requests[key]) for seed in range(seeds) for key in specs
    ]
    folders = Store(home).folders_for([spec for spec, _ in runs])
    return [Job(*run, folder) for run, folder in zip(runs, folders, strict=True)]


def register(jobs: list[Job]) -> list[RunFolder]:
    """Put the runs in the store. Those that failed before are to be tried again."""
    for job in jobs:
        job.folder.request(job.spec, job.requests)
        job.folder.failure_file.unlink(missing_ok=True)
    return [job.folder for job in jobs]


def _warn_of_unread_changes(recipes: Recipes, conditions: Conditions) -> None:
    """A shared key is for the rows that read it, so it is a mistake only if none does."""
    for name, recipe in recipes.items():
        shared = merge_changes(recipe.stated(), conditions.changes).stated()
        detectors = {recipe.design(row, conditions).model.detector for row in recipe.rows}
        if unread := set.intersection(*(set(unread_keys(family, shared)) for family in detectors)):
            notice(f"No row of {name} reads {', '.join(sorted(unread))}.", "yellow")


def _stored_name(recipe: str, home: Path) -> str:
    """A recipe file in the workspace is recorded by its path from there."""
    path = Path(recipe)
    return path.relative_to(home).as_posix() if path.is_relative_to(home) else recipe


def _as_published(name: str) -> DataUsed:
    manifest = manifests()[name]
    return DataUsed(
        name=name,
        fingerprint=f"unfetched {name}",
        classes=manifest.classes,
        train=manifest.train,
        val=manifest.val,
        train_images=manifest.splits[manifest.train].images,
        val_images=manifest.splits[manifest.val].images,
    )
