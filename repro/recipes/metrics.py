"""All that a table can show of a row, and which of it a report is asked to show."""

from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field

from repro.errors import unknown
from repro.schema import Strict


class Metric(NamedTuple):
    title: str
    kind: Literal["accuracy", "cost", "speed"] = "accuracy"
    digits: int = 1
    lower_is_better: bool = False
    unit: float = 1  # what it is shown, and claimed, in multiples of


METRICS = {
    "ap50": Metric("AP50"),
    "ap": Metric("mAP50-95"),
    "ap75": Metric("AP75"),
    "precision": Metric("P"),
    "recall": Metric("R"),
    "ap_small": Metric("AP small"),
    "ap_medium": Metric("AP medium"),
    "ap_large": Metric("AP large"),
    "ap_vt": Metric("APvt"),
    "ap_t": Metric("APt"),
    "ap_s": Metric("APs"),
    "ap_m": Metric("APm"),
    "params": Metric("Params (M)", "cost", 2, lower_is_better=True, unit=1e6),
    "params_fused": Metric("Fused params (M)", "cost", 2, lower_is_better=True, unit=1e6),
    "gflops": Metric("GFLOPs", "cost", lower_is_better=True),
    "gflops_fused": Metric("Fused GFLOPs", "cost", lower_is_better=True),
    "latency": Metric("Latency (ms)", "speed", 2, lower_is_better=True),
    "latency_nms": Metric("With NMS (ms)", "speed", 2, lower_is_better=True),
    "fps": Metric("FPS", "speed"),
    "fps_nms": Metric("FPS with NMS", "speed"),
}
GFLOPS_IMGSZ = 640  # the input size at which papers state GFLOPs
COCO_SIZES = ["ap_small", "ap_medium", "ap_large"]
AITOD_SIZES = ["ap_vt", "ap_t", "ap_s", "ap_m"]
CLASS_METRICS = ("ap50", "ap", "precision", "recall")  # of one class, as in `ap50:car`
EACH_CLASS = "*"
_GROUPS = {"sizes": COCO_SIZES, "tiny": AITOD_SIZES, "classes": [f"ap50:{EACH_CLASS}"]}
_SPELLINGS = {metric.title.lower(): key for key, metric in METRICS.items()} | {"map50": "ap50"}


def metric_of(key: str) -> Metric:
    base, _, class_name = key.partition(":")
    metric = METRICS[base]
    return metric._replace(title=f"{class_name} {metric.title}") if class_name else metric


def _known_column(name: str) -> str:
    """Its key, from that or from its title."""
    stated, _, class_name = name.partition(":")
    base = _SPELLINGS.get(stated.lower(), stated.lower())
    if class_name and base not in CLASS_METRICS:
        raise ValueError(f"a class has only {', '.join(CLASS_METRICS)}, as in ap50:{class_name}.")
    if base not in METRICS | _GROUPS:
        raise ValueError(unknown("column", name, [*METRICS, *_GROUPS]))
    return f"{base}:{class_name}" if class_name else base


def _ungrouped(keys: list[str]) -> list[str]:
    return list(dict.fromkeys(member for key in keys for member in _GROUPS.get(key, [key])))


def _one_accuracy(key: str) -> str:
    if key in _GROUPS or key.endswith(f":{EACH_CLASS}") or metric_of(key).kind != "accuracy":
        raise ValueError(f"gains are of one accuracy, such as ap or ap_small, and not of {key}.")
    return key


_Column = Annotated[str, AfterValidator(_known_column)]


class View(Strict):
    """What a report shows. It changes no verdict on a claim."""

    columns: Annotated[list[_Column], Field(min_length=1), AfterValidator(_ungrouped)] | None = None
    metric: Annotated[_Column, AfterValidator(_one_accuracy)] = "ap50"  # of gains and plots
    against: Literal["baseline", "previous"] = "baseline"
