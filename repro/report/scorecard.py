"""All that `repro score` says of one set of detections."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from repro.data.dataset import Dataset
from repro.data.split import Kind, Split
from repro.errors import InputError
from repro.progress import counted
from repro.report import scores as sheets
from repro.report.terminal import say, show
from repro.scoring.caveats import regions_caveat
from repro.scoring.detections import Detections
from repro.scoring.errors import CONFUSION_MIN_SCORE, Errors, find_errors
from repro.scoring.explain import Effect, explain
from repro.scoring.metrics import Score
from repro.scoring.protocols import DEFAULT_PROTOCOL, PROTOCOLS
from repro.scoring.score import precision_curves, score


def require_plot_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf"):
        raise InputError(f"--plot {path}: name a .png or .pdf file.")


@dataclass(frozen=True)
class Scorecard:
    data: Dataset
    gt: Split
    detections: Detections
    caveats: list[str | None]
    protocol: str | None  # by default, all
    with_gaps: bool
    with_errors: bool
    with_tiny: bool

    def show(self) -> None:
        scores = self._scores
        counts = (
            f"{counted(len(self.detections), 'detection')} on the {counted(len(self.gt), 'image')}"
        )
        say(f"{counts} of {self._subject(*scores, *self._gaps)}\n", "bold")
        for sheet in (sheets.protocol_sheet, sheets.class_sheet, sheets.detail_sheet):
            show(sheet(scores))
        if self.with_tiny:
            show(sheets.tiny_sheet(self._tiny))
        if self._gaps:
            show(sheets.gap_sheet(self._base_protocol, self._gaps))
        if self.with_errors:
            show(sheets.error_sheet(self._errors))
            show(sheets.confusion_sheet(self._errors))
            say(
                f"{sheets.TIDE_NOTE} They start from an AP50 of {self._errors.ap50:.2f}. The "
                f"confusion matrix is at a confidence threshold of {CONFUSION_MIN_SCORE}.",
                "dim",
            )

    def as_json(self) -> dict[str, Any]:
        """By protocol. What depends on none of them stands beside them."""
        provenance = {
            "dataset": self.data.name,
            "split": self.gt.name,
            "labels": self.gt.fingerprint,
        }
        document: dict[str, Any] = {
            name: result.model_dump() | provenance | {"caveat": self._caveat(name)}
            for name, result in self._scores.items()
        }
        if self._gaps:
            document[self._base_protocol]["gaps"] = {
                name: {cause: effect._asdict() for cause, effect in causes.items()}
                for name, causes in self._gaps.items()
            }
        if self.with_tiny:
            document["tiny"] = {f"ap_{size}": ap for size, ap in self._tiny.items()}
        if self.with_errors:
            errors = self._errors
            document |= {"errors": errors.gains, "error_counts": errors.counts}
            document["confusion"] = {"classes": errors.classes, "matrix": errors.confusion}
        return document

    def draw(self, path: Path) -> dict[Path, str]:
        """Returns the files, with their captions."""
        from repro.drawing.plots import plot, series_style
        from repro.report import curves, error_plots

        require_plot_suffix(path)
        protocol = self._base_protocol
        setting = f"Scored on {self._subject(protocol)}"
        captions = {
            path: f"{curves.precision_caption(protocol, mean=False)} {setting} under {protocol}."
        }
        precision, reached = (
            precision_curves(self.gt, self.detections, name)
            for name in (protocol, curves.reach_protocol(protocol))
        )
        by_class = [
            curves.Curve(
                name, accuracy.ap50, precision[name], reached[name] > 0, series_style(index)
            )
            for index, (name, accuracy) in enumerate(self._scores[protocol].classes.items())
        ]
        with plot(path, captions[path]) as axes:
            curves.precision_recall(by_class, axes)
        if self.with_errors:
            beside = path.with_stem(f"{path.stem}-confusion")
            captions[beside] = f"{error_plots.confusion_caption('the detections')} {setting}."
            with plot(beside, captions[beside]) as axes:
                error_plots.confusion([self._errors], axes)
        return captions

    @property
    def _base_protocol(self) -> str:
        return self.protocol or DEFAULT_PROTOCOL

    @cached_property
    def _scores(self) -> dict[str, Score]:
        protocols = [self.protocol] if self.protocol else PROTOCOLS
        return {name: score(self.gt, self.detections, name) for name in protocols}

    @cached_property
    def _gaps(self) -> dict[str, dict[str, Effect]]:
        return explain(self.gt, self.detections, self._base_protocol) if self.with_gaps else {}

    @cached_property
    def _errors(self) -> Errors:
        return find_errors(self.gt, self.detections)

    @cached_property
    def _tiny(self) -> dict[str, float | None]:
        from repro.scoring.coco import aitod_ap_by_size  # hotcoco is slow to import

        return aitod_ap_by_size(self.gt, self.detections)

    def _caveat(self, *protocols: str) -> str | None:
        """What to say beside the figures of these protocols."""
        gt, caveats = self.gt, [self.data.caveat(self.gt.name), *self.caveats]
        if "visdrone" in protocols:
            # Generated scenes only borrow VisDrone's class names.
            classes = (
                [] if self.data.index.origin == "generated" else gt.source_classes or gt.classes
            )
            caveats.append(
                regions_caveat(classes, Kind.REGION in gt.kind, self.protocol == "visdrone")
            )
        return "; ".join(filter(None, caveats)) or None

    def _subject(self, *protocols: str) -> str:
        caveat = self._caveat(*protocols)
        return f"{self.data.name} {self.gt.name}" + (f" ({caveat})" if caveat else "")
