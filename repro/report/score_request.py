"""What `repro score` is asked for, and the detections and labels that this comes to."""

from pathlib import Path

from repro.data.dataset import Dataset
from repro.data.library import open_dataset
from repro.data.split import Split, is_test
from repro.devices.names import one_device
from repro.errors import InputError, refuse
from repro.progress import notice
from repro.report.scorecard import Scorecard
from repro.report.table import shown_checkpoint
from repro.runner.models import ModelRequest, names_a_checkpoint
from repro.runner.trained import DEFAULT_DATASET, TrainedRun, require_labels
from repro.scoring.caveats import coverage_caveat
from repro.scoring.detections import Detections
from repro.scoring.protocols import known_protocol
from repro.scoring.result_files import Reading, read_results

_Scored = tuple[Dataset, Split, Detections, list[str | None]]  # with the caveats


class ScoreRequest(ModelRequest, Reading):
    dataset: str | None = None
    split: str | None = None
    protocol: str | None = None
    explain: bool = False
    errors: bool = False
    tiny: bool = False

    def scorecard(self, home: Path, name: str) -> Scorecard:
        """Of a run, a checkpoint or result files."""
        protocol, path = known_protocol(self.protocol), Path(name).expanduser()
        is_model = names_a_checkpoint(home, name) or _names_a_run(path)
        scored = self._of_model(home, name) if is_model else self._of_files(home, path)
        return Scorecard(*scored, protocol, self.explain, self.errors, self.tiny)

    def _of_model(self, home: Path, name: str) -> _Scored:
        refuse(
            "with result files, not with a run or a checkpoint.",
            format=self.format,
            category_base=self.category_base,
            allow_missing=self.allow_missing,
        )
        refuse("with a COCO results .json.", annotations=self.annotations, image_ids=self.image_ids)
        model = self.open(home, name, self.numbering)
        data = open_dataset(home, self.dataset or model.default_dataset)
        gt = data.split(self.split or data.default_split)
        caveats = model.check(home, data, gt)
        require_labels(data, gt, name)
        if isinstance(model, TrainedRun):
            chose_the_best = gt.name == model.data.val and is_test(gt.name)
            model.epoch = shown_checkpoint(self.checkpoint, chose_the_best)
            if model.epoch == "last" and not self.checkpoint:
                notice(f"Scoring the last epoch, since {gt.name} chose the best.")
        return data, gt, model.predictions(gt, one_device(self.device)), [*caveats]

    def _of_files(self, home: Path, path: Path) -> _Scored:
        if self.slice:
            raise InputError("--slice makes new predictions, and so needs a run or a checkpoint.")
        given = {key: getattr(self, key) for key in ("checkpoint", "modules", "imgsz", "nms_iou")}
        refuse("with a model, not with result files.", **given)
        data = open_dataset(home, self.dataset or DEFAULT_DATASET)
        gt = data.split(self.split or data.default_split)
        require_labels(data, gt)
        detections = read_results(path, gt, self)
        return data, gt, detections, [coverage_caveat(detections, gt)]


def _names_a_run(path: Path) -> bool:
    if path.exists():
        return (path / "run.json").exists()
    if path.suffix.lower() in (".json", ".zip") or len(path.parts) > 1:
        raise InputError(f"there is no {path}.")
    return True
