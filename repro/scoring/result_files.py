"""Reading a detector's result files, in whichever format they are."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from repro.data.split import Split
from repro.errors import InputError
from repro.schema import Strict
from repro.scoring.detections import Detections
from repro.scoring.image_ids import ImageIds


class Reading(Strict):
    """How result files are read. These are the options of `repro score`."""

    numbering: str | None = None
    format: Literal["visdrone", "yolo"] | None = None
    category_base: int | None = Field(None, ge=0, le=1)
    annotations: str | None = None
    image_ids: ImageIds | None = None
    allow_missing: bool = False


def read_results(path: Path, split: Split, reading: Reading) -> Detections:
    """A COCO results .json, or a folder or zip of .txt files."""
    from repro.scoring import coco_results, text_results

    if path.suffix.lower() == ".json":
        annotations = Path(reading.annotations).expanduser() if reading.annotations else None
        return coco_results.read(
            path, split, reading.category_base, reading.numbering, annotations, reading.image_ids
        )
    if reading.annotations or reading.image_ids:
        raise InputError("--annotations and --image-ids go with a COCO results .json.")
    return text_results.read(path, split, reading.format, reading.allow_missing, reading.numbering)
