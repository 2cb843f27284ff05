"""How a finished model is evaluated. None of it is part of a run's identity."""

from typing import Self

from pydantic import Field

from repro.recipes.design import MAX_IMGSZ, MIN_IMGSZ
from repro.schema import Strict


class Inference(Strict):
    """How boxes are predicted. What is left out is the model's own."""

    imgsz: int | None = Field(None, ge=MIN_IMGSZ, le=MAX_IMGSZ, multiple_of=32)
    nms_iou: float | None = Field(None, gt=0, le=1)
    slice: bool = False

    @property
    def inference(self) -> "Inference":
        """Without the keys that a subclass adds."""
        return Inference(imgsz=self.imgsz, nms_iou=self.nms_iou, slice=self.slice)

    def beside(self, own_imgsz: int) -> Self:
        """Without the input size, if that is the model's own."""
        return self.model_copy(update={"imgsz": None}) if self.imgsz == own_imgsz else self

    @property
    def variant(self) -> str:
        """For a file's name. Empty if all is the model's own."""
        imgsz, nms_iou = self.imgsz and f"{self.imgsz}px", self.nms_iou and f"iou{self.nms_iou}"
        return "-".join(part for part in (self.slice and "sliced", imgsz, nms_iou) if part)


class Evaluation(Inference):
    """A recipe's `evaluation`."""

    split: str | None = Field(None, min_length=1)  # by default, the validation split
