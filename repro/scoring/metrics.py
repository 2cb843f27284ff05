"""The figures that a protocol reports. All are in percent."""

from pydantic import Field

from repro.schema import Record


class Accuracy(Record):
    """Of a class, or of all. Only the ultralytics protocols define precision and recall."""

    ap50: float
    ap: float
    precision: float | None = None
    recall: float | None = None


class Score(Accuracy):
    """One set of detections under one protocol."""

    ap75: float
    threshold: float | None = None  # the score at which precision and recall were read
    cap: int
    images_at_cap: int
    classes: dict[str, Accuracy]  # those with objects
    ar: dict[int, float] = Field(default_factory=dict)  # by cap
    ap_by_size: dict[str, float | None] = Field(default_factory=dict)
