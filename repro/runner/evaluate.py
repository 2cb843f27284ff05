"""Evaluating finished models: each once, and only the parts that are wanted and not yet stored."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from repro.data.dataset import Dataset
from repro.data.library import open_dataset
from repro.data.split import Split
from repro.data.staleness import PresentData
from repro.errors import InputError
from repro.progress import notice
from repro.recipes.evaluation import Evaluation, Inference
from repro.results.evaluations import (
    ERRORS,
    TINY,
    Cost,
    Evaluated,
    evaluation_file,
    evaluations_in,
    read_if_sound,
)
from repro.runner.subjects import ModelSubject, RunSubject, Subject
from repro.runner.trained import require_labels, trained_on
from repro.schema import write_stored
from repro.scoring.detections import Detections
from repro.scoring.errors import find_errors
from repro.scoring.protocols import PROTOCOLS
from repro.scoring.score import mean_precision_curve, score


class DeferredError(InputError):
    """The work is sound, but this command does not do it."""


class Evaluator:
    """`device` is None in a command that must only read what is stored."""

    def __init__(self, home: Path, device: str | None, present: PresentData) -> None:
        self.home, self._device, self._present = home, device, present

    def device(self) -> str:
        """To work on. Raises if this command does no such work."""
        if self._device is None:
            raise DeferredError("`repro report` does that, given the recipe's name.")
        return self._device

    def evaluation(
        self, subject: Subject, dataset: str, wanted: Evaluation, parts: Collection[str]
    ) -> Evaluated:
        """With these parts at least: protocols, `TINY` and `ERRORS`."""
        inference = wanted.inference
        if isinstance(subject, RunSubject):
            inference = inference.beside(subject.run.spec.settings.imgsz)
            if not inference.variant and wanted.split in (None, trained_on(subject.run).val):
                return self._as_in_training(subject, dataset, parts)
        stored = self._stored(subject, dataset, wanted.split, inference)
        if stored and stored.parts >= set(parts):
            return stored
        data, split = self.labelled_split(dataset, wanted.split)
        device = self.device()
        notice(f"Evaluating {subject.id} on {data.name} {split.name}.")
        detections, imgsz, caveats = subject.predict(self.home, data, split, inference, device)
        evaluated = stored or Evaluated(
            made=datetime.now(UTC),
            source=subject.source,
            file=subject.file,
            dataset=data.name,
            split=split.name,
            labels=split.fingerprint,
            images=len(split),
            on_val=split.name == data.default_split,
            inference=inference,
            imgsz=imgsz,
            caveats=list(filter(None, [data.caveat(split.name), *caveats])),
        )
        return _completed(subject, evaluated, split, detections, {*PROTOCOLS, *parts})

    def detections(self, subject: Subject, dataset: str, evaluated: Evaluated) -> Detections:
        """Those that an evaluation was made from."""
        data, split = self.labelled_split(dataset, evaluated.split)
        return subject.predict(
            self.home, data, split, evaluated.inference, self.device()
        ).detections

    def cost(self, subject: ModelSubject, imgsz: int) -> Cost:
        file = subject.folder / f"cost-{imgsz}.json"
        if (cost := read_if_sound(file, Cost)) is None:
            self.device()
            write_stored(file, cost := subject.cost(imgsz))
        return cost

    def splits_of(self, dataset: str) -> list[str] | None:
        """None if the dataset is not here."""
        data = self._present.open(dataset)
        return list(data.index.splits) if data else None

    def labelled_split(self, dataset: str, name: str | None) -> tuple[Dataset, Split]:
        data = self._present.open(dataset) or open_dataset(self.home, dataset)
        split = data.split(name or data.default_split)
        require_labels(data, split)
        return data, split

    def _as_in_training(
        self, subject: RunSubject, dataset: str, parts: Collection[str]
    ) -> Evaluated:
        """What the run's result lacks is filled in from its stored predictions."""
        evaluated = subject.at_end_of_training()
        if not evaluated.parts >= set(parts):
            evaluated = read_if_sound(_file(subject, evaluated), Evaluated) or evaluated
        if evaluated.parts >= set(parts):
            return evaluated
        data = trained_on(subject.run).model_copy(update={"name": dataset})
        if stale := self._present.compare(data).stale:
            raise InputError(f"{stale}, so run {subject.id} cannot be scored again as it was.")
        split = self.labelled_split(dataset, evaluated.split)[1]
        detections = self.detections(subject, dataset, evaluated)
        return _completed(subject, evaluated, split, detections, parts)

    def _stored(
        self, subject: Subject, dataset: str, split: str | None, inference: Inference
    ) -> Evaluated | None:
        """Results may have been copied here without their data. Then they go by their names."""
        data = self._present.open(dataset)
        if data and (entry := data.index.splits.get(split or data.default_split)):
            file = evaluation_file(subject.folder, subject.source, entry.fingerprint, inference)
            return read_if_sound(file, Evaluated)
        alike = (
            old
            for old in evaluations_in(subject.folder)
            if (old.source, old.dataset, old.inference) == (subject.source, dataset, inference)
            and (old.split == split if split else old.on_val)
        )
        return next(alike, None)


def _completed(
    subject: Subject,
    evaluated: Evaluated,
    split: Split,
    detections: Detections,
    parts: Collection[str],
) -> Evaluated:
    """With the parts that it lacks. It is stored so."""
    lacking = set(parts) - evaluated.parts
    protocols = [name for name in PROTOCOLS if name in lacking]
    added: dict[str, Any] = {
        "scores": evaluated.scores | {name: score(split, detections, name) for name in protocols},
        "curves": evaluated.curves
        | {name: mean_precision_curve(split, detections, name) for name in protocols},
    }
    if TINY in lacking:
        from repro.scoring.coco import aitod_ap_by_size  # hotcoco is slow to import

        added["ap_by_aitod_size"] = aitod_ap_by_size(split, detections)
    if ERRORS in lacking:
        added["errors"] = find_errors(split, detections)
    evaluated = evaluated.model_copy(update=added)
    write_stored(_file(subject, evaluated), evaluated)
    return evaluated


def _file(subject: Subject, evaluated: Evaluated) -> Path:
    return evaluation_file(subject.folder, evaluated.source, evaluated.labels, evaluated.inference)
