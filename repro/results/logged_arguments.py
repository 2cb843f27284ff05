"""The arguments that ultralytics or YOLOv5 logged for a run, and where two runs' differ."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, NamedTuple

from pydantic import RootModel

from repro.results.releases import LATEST, UNKNOWN, YOLOV5, Release, release_with
from repro.schema import read_yaml

ArgumentsFile = Literal["args.yaml", "opt.yaml"]  # of ultralytics, and of YOLOv5
Values = dict[str, str | None]

# Known to change no logged figure. Any other argument counts, and so does one that a fork added.
HARMLESS = {
    # Where and what to write
    *("mode", "project", "name", "save_dir", "exist_ok", "cfg", "resume", "save", "save_period"),
    *("verbose", "plots", "profile", "save_json"),
    # Speed. Training sets `half` for itself, and `devices` stands for `device`.
    *("device", "workers", "cache", "deterministic", "channels_last", "half", "dnn"),
    # Predicting, tracking and drawing
    *("source", "vid_stride", "stream_buffer", "visualize", "retina_masks", "embed", "tracker"),
    *("show", "show_labels", "show_conf", "show_boxes", "boxes", "hide_labels", "hide_conf"),
    *("line_width", "line_thickness", "save_frames", "save_txt", "save_conf", "save_crop"),
    # Export
    *("format", "keras", "optimize", "int8", "dynamic", "simplify", "opset", "workspace"),
    # YOLOv5's own
    *("nosave", "noplots", "bucket", "entity", "upload_dataset", "bbox_interval", "local_rank"),
    *("artifact_alias", "ndjson_console", "ndjson_file", "evolve_population", "resume_evolve"),
}
NOT_RECORDED = "not recorded"
_WORDS = {"false": "0", "true": "1", "none": None}


class Arguments(NamedTuple):
    values: Values
    file: ArgumentsFile | None  # None from repro 0.1.0, which kept only some, and cut paths

    @property
    def release(self) -> Release:
        if self.file == "opt.yaml":
            return YOLOV5
        return release_with(self.values) if self.file else UNKNOWN

    @property
    def resumed(self) -> bool:
        if self.file is None:
            return self.values.get("model") == "last.pt"
        return _plain(self.values.get("resume")) not in (None, "0")

    @property
    def split(self) -> str:
        """The one that it was validated on."""
        return (self.release.obeys_split and self.values.get("split")) or "val"

    def number(self, key: str) -> float:
        """0 for one that is off, or not logged."""
        try:
            return float(self.values.get(key) or 0)
        except ValueError:
            return 0

    def in_effect(self) -> Values:
        """Those that may have changed its figures, spelled alike for every release and system."""
        values = {key: _plain(value) for key, value in self.values.items()} | {"split": self.split}
        if self.file:
            values["devices"] = str(len((values.get("device") or "").split(",")))
        if self.number("time"):
            values["epochs"] = None
        ignored = set(HARMLESS)
        if values.get("optimizer") == "auto":
            ignored.add("warmup_bias_lr")
        if self.release != LATEST:  # only there does it also choose the head to validate
            ignored.add("nms")
        if self.release != UNKNOWN:
            values["release"] = self.release.name
        return {key: value for key, value in values.items() if key not in ignored}


def read_arguments(path: Path) -> Values:
    """From args.yaml, or from YOLOv5's opt.yaml and hyp.yaml under ultralytics' names."""
    logged = _read(path)
    if path.name == "opt.yaml":
        hyp, hyp_file = logged.pop("hyp", None), path.with_name("hyp.yaml")
        if isinstance(hyp, dict):
            logged |= hyp
        else:  # earlier releases give the path that hyp.yaml was copied from
            logged |= _read(hyp_file) if hyp_file.is_file() else {"hyp": hyp}
        config, weights = logged.pop("cfg", None), logged.pop("weights", None)
        logged |= {"model": config or weights, "pretrained": weights if config else True}
        logged["batch"] = logged.pop("batch_size", None)
    return {key: None if value is None else str(value) for key, value in logged.items()}


def differences(run: Arguments, other: Arguments) -> Values:
    """The values of `run` wherever the two differ."""
    mine, theirs = run.in_effect(), other.in_effect()
    unknowable = _lost_on_resume(run, other) | _lost_on_resume(other, run)
    if not (run.file and other.file):
        unknowable.add("devices")
    if "release" not in mine.keys() & theirs.keys():
        unknowable.add("release")
    elif run.file != other.file:  # YOLOv5 and ultralytics: dozens of keys would only repeat that
        unknowable |= mine.keys() ^ theirs.keys()

    def compared(values: Values, key: str) -> str | None:
        value = values[key] if key in values else _defaults().get(key)
        if value and not (run.file and other.file):
            value = PureWindowsPath(value).name
        # Whoever does not log an argument cannot have had it on.
        return None if value == "0" and not (key in mine and key in theirs) else value

    return {
        key: mine.get(key, NOT_RECORDED)
        for key in mine | theirs
        if key not in unknowable and compared(mine, key) != compared(theirs, key)
    }


def _lost_on_resume(run: Arguments, other: Arguments) -> set[str]:
    """A resumed run logs its arguments again, with some overwritten."""
    if not run.resumed:
        return set()
    lost = {"model", "pretrained"} if run.release == YOLOV5 else {"model"}
    resolved, given = (_plain(side.values.get("data")) for side in (run, other))
    if resolved and resolved.endswith(f"/{given}"):  # a resume logs where `data` was found
        lost.add("data")
    chosen = run.release == LATEST and not run.number("warmup_bias_lr")
    if chosen and other.values.get("optimizer") == "auto":  # it has what `auto` came to
        lost |= {"optimizer", "lr0", "warmup_bias_lr"}
    return lost


@cache
def _defaults() -> Values:
    """What stands in for an argument that only one of two runs has. Ultralytics is not imported."""
    package = find_spec("ultralytics")
    assert package is not None
    defaults = read_arguments(Path(str(package.origin)).with_name("cfg") / "default.yaml")
    return {key: _plain(value) for key, value in defaults.items()} | {"crop_fraction": "1"}


def _read(path: Path) -> dict[str, Any]:
    return read_yaml(path, RootModel[dict[str, Any]]).root


def _plain(value: str | None) -> str | None:
    """One spelling of `false` and `0.0`, of `1e-2` and `0.01`, and of `.\\a` and `a`."""
    if not value:
        return None
    if value.lower() in _WORDS:
        return _WORDS[value.lower()]
    try:
        return f"{float(value):.12g}"
    except ValueError:
        return value.replace("\\", "/").removeprefix("./").replace("'", "")
