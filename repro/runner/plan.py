"""From recipes to the distinct runs that they need."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from repro.data.dataset import DataUsed
from repro.data.library import SMOKE, MissingDatasetError, dataset_names, open_dataset
from repro.data.manifest import Manifest
from repro.errors import InputError, first_few, unknown
from repro.files import shortened
from repro.progress import notice
from repro.recipes.catalog import Recipes
from repro.recipes.changes import merge_changes, unread_keys
from repro.recipes.recipe import Conditions
from repro.recipes.run_spec import RunSpec, specify
from repro.results.records import Request
from repro.results.run_folder import RunFolder
from repro.results.store import Store, matched_sizes

MAX_RUNS, MAX_SEED = 10_000, 2**32 - 1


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
    seeds: int | Sequence[int] | None = None,
    dataset: str | None = None,
    data_may_be_missing: bool = False,
) -> list[Job]:
    """The runs seed by seed, so that a whole table exists early. `seeds` may be their number."""
    known = [row for recipe in recipes.values() for row in recipe.rows]
    for row in rows or ():
        if row not in known:
            raise InputError(unknown("row", row, known))
    wanted = [
        (name, row)
        for name, recipe in recipes.items()
        for row in recipe.trained_rows
        if row in (rows or known)
    ]
    seeds = _seed_list((1 if conditions.smoke else 3) if seeds is None else seeds)
    dataset = dataset or (SMOKE if conditions.smoke else None)
    datasets = {name: [dataset] if dataset else recipes[name].datasets for name in recipes}
    if (count := len(seeds) * sum(len(datasets[name]) for name, _ in wanted)) > MAX_RUNS:
        raise InputError(f"that is {count:,} runs, and the limit is {MAX_RUNS:,}.")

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
            return _as_published(name, error.manifest)

    for name, recipe in recipes.items():
        if not recipe.trained_rows and (dataset or conditions.changes):
            raise InputError(f"--smoke, --dataset and --set are for training, and {name} has none.")
    for name, row in wanted:
        recipes[name].refuse_unread_keys(row, conditions)
    _warn_of_unread_changes(recipes, conditions)

    requests: dict[str, list[Request]] = defaultdict(list)  # by the id of seed 0
    specs: dict[str, RunSpec] = {}
    known_sizes = cache(lambda: matched_sizes(Store(home)))
    for name, row in wanted:
        recipe = recipes[name]
        if kept := recipe.kept_against(row, conditions):
            notice(f"Row {row} keeps its own {', '.join(kept)}, which is what it tests.", "yellow")
        for data in map(describe, datasets[name]):
            spec, cost_match = specify(recipe.design(row, conditions), data.fingerprint, 0), None
            if target_row := recipe.rows[row].match_gflops:
                target = specify(recipe.design(target_row, conditions), data.fingerprint, 0)
                cost_match = spec.cost_match_key(target, len(data.classes))
                if cost_match not in known_sizes():
                    pair = {row: spec, target_row: target}
                    known_sizes()[cost_match] = _matched_size(name, pair, len(data.classes))
                spec = spec.at_size(known_sizes()[cost_match])
            specs.setdefault(spec.id, spec)
            requests[spec.id].append(
                Request(
                    recipe=shortened(name, home),
                    row=row,
                    conditions=conditions.relative_to(home),
                    data=data,
                    cost_match=cost_match,
                )
            )
    runs = [(specs[key].replace(seed=seed), requests[key]) for seed in seeds for key in specs]
    folders = Store(home).folders_for([spec for spec, _ in runs])
    jobs = [Job(*run, folder) for run, folder in zip(runs, folders, strict=True)]
    _warn_of_fresh_starts(home, jobs)
    return jobs


def fetched_only(home: Path, recipes: Recipes, named: Recipes) -> Recipes:
    """For `all`: without the recipes whose data is not here, unless that would leave none."""
    present = set(dataset_names(home))
    ready = {name: recipe for name, recipe in recipes.items() if present >= {*recipe.datasets}}
    if ready and (skipped := [name for name in recipes if name not in ready | named]):
        notice(f"Left out {', '.join(skipped)}, whose data has not been fetched.", "yellow")
        return {name: recipe for name, recipe in recipes.items() if name not in skipped}
    return recipes


def register(jobs: list[Job]) -> list[RunFolder]:
    """Put the runs in the store. Those that failed before are to be tried again."""
    for job in jobs:
        job.folder.request(job.spec, job.requests)
        job.folder.failure_file.unlink(missing_ok=True)
    return [job.folder for job in jobs]


def _seed_list(seeds: int | Sequence[int]) -> Sequence[int]:
    if isinstance(seeds, int):
        if not 0 < seeds <= MAX_RUNS:
            raise InputError(f"--seeds {seeds}: give 1 or more, and the limit is {MAX_RUNS:,}.")
        return range(seeds)
    if not seeds or min(seeds) < 0 or max(seeds) > MAX_SEED:
        raise InputError(f"--seeds: list at least one seed, from 0 to {MAX_SEED:,}.")
    return [*dict.fromkeys(seeds)]


def _warn_of_fresh_starts(home: Path, jobs: list[Job]) -> None:
    """People expect more epochs to extend a run."""

    def but_for_epochs(spec: RunSpec) -> str:
        return spec.replace(settings=spec.settings.model_copy(update={"epochs": 1})).id

    new = {but_for_epochs(job.spec): job for job in jobs if not job.folder.run_file.exists()}
    shorter = {
        job.requests[0].row: (folder.spec.settings.epochs, job.spec.settings.epochs)
        for folder in (Store(home) if new else ())
        if (job := new.get(but_for_epochs(folder.spec)))
        and folder.spec.settings.epochs < job.spec.settings.epochs
        and folder.epochs_done()
    }
    if shorter:
        before, now = next(iter(shorter.values()))
        notice(
            f"Starting {first_few([*shorter])} afresh for {now} epochs, and not from the {before} "
            "of before: the learning rate and close_mosaic follow the total, so a short run is not "
            "the start of a long one. The earlier runs are kept.",
            "yellow",
        )


def _matched_size(recipe: str, pair: dict[str, RunSpec], classes: int) -> int:
    """The input size at which the first of two rows costs what the second does."""
    from repro.runner.audited import AuditedModel  # which imports torch

    model, target = (
        AuditedModel(recipe, row, spec, spec.settings.imgsz, classes, "the dataset")
        for row, spec in pair.items()
    )
    imgsz = model.at_cost_of(target).imgsz
    notice(f"Row {model.row} is nearest to the GFLOPs of {target.row} at {imgsz} pixels.")
    return imgsz


def _warn_of_unread_changes(recipes: Recipes, conditions: Conditions) -> None:
    """A shared key is for the rows that read it, so it is a mistake only if none does."""
    for name, recipe in recipes.items():
        shared = merge_changes(recipe.stated(), conditions.changes).stated()
        if not (designs := [recipe.design(row, conditions) for row in recipe.trained_rows]):
            continue
        families = {design.model.family for design in designs}
        unread = set.intersection(*(set(unread_keys(family, shared)) for family in families))
        unread |= set.intersection(*(set(design.stray_arguments(shared)) for design in designs))
        if unread:
            notice(f"No row of {name} reads {', '.join(sorted(unread))}.", "yellow")


def _as_published(name: str, manifest: Manifest) -> DataUsed:
    return DataUsed(
        name=name,
        fingerprint=f"unfetched {name}",
        classes=manifest.classes,
        train=manifest.train,
        val=manifest.val,
        train_images=manifest.splits[manifest.train].images,
        val_images=manifest.splits[manifest.val].images,
    )
