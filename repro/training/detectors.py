"""From a design to its detector."""

from repro.recipes.design import Design
from repro.training.detector import Detector
from repro.training.yolo_detector import YoloDetector


def build_detector(design: Design, classes: int, steps: int = 1) -> Detector:
    """A detector with fresh weights, for a run of so many steps."""
    return YoloDetector(design, classes, steps)
