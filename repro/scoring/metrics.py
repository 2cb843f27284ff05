"""The metrics that a protocol reports. AP, precision and recall are in percent."""

from pydantic import Field

from repro.schema import Record


class Accuracy(Record):
    """The metrics of one class, or their mean. Only the ultralytics protocols define P and R."""

    ap50: float
    ap: float  # mAP50-95
    precision: float | None = None
    recall: float | None = None


class Score(Accuracy):
    """One set of detections under one protocol."""

    ap75: float
    threshold: float | None = None  # the confidence threshold of precision and recall
    cap: int  # max_det
    images_at_cap: int  # how many images reached max_det
    classes: dict[str, Accuracy]  # only those with ground-truth boxes
    ar: dict[int, float] = Field(default_factory=dict)  # average recall, by max_det
    ap_by_size: dict[str, float | None] = Field(default_factory=dict)
