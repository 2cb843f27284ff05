"""Latencies, and all that they depend on."""

from pydantic import Field

from repro.schema import Record, Strict

NMS_MIN_SCORE, NMS_MAX_DET = 0.25, 300  # ultralytics' defaults for prediction


class Stopwatch(Strict):
    """How latency is measured."""

    batch: int = Field(1, ge=1, le=256)
    half: bool = False  # float16, on a GPU

    def __str__(self) -> str:
        return f"in {'float16' if self.half else 'float32'} at a batch of {self.batch}"


class Quartiles(Record):
    """Of the milliseconds for one image."""

    low: float
    median: float
    high: float

    @property
    def spread(self) -> float:
        """Half of the interquartile range."""
        return (self.high - self.low) / 2


class Latency(Record):
    network: Quartiles  # with the decoding of boxes
    with_nms: Quartiles


class Latencies(Record):
    """Of a table's rows, which were timed together."""

    format: int = 1
    hardware: str
    stopwatch: Stopwatch
    rows: list[Latency]
