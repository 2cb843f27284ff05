"""From a run's spec to its detector."""

from repro.models.norm import use_our_norms
from repro.models.pieces import load_plugins
from repro.recipes.run_spec import RunSpec
from repro.training.centernet_detector import CenterNetDetector
from repro.training.detector import Detector
from repro.training.pyramid_detector import PyramidDetector
from repro.training.yolo_detector import YoloDetector


def build_detector(spec: RunSpec, classes: int, steps: int = 1) -> Detector:
    """A detector with fresh weights, for a run of so many steps."""
    load_plugins(spec.plugins)
    detector = _build(spec, classes, steps)
    use_our_norms(detector)
    return detector


def _build(spec: RunSpec, classes: int, steps: int) -> Detector:
    model = spec.model
    if model.detector == "yolov8":
        return YoloDetector(spec, classes, steps)
    if model.detector == "centernet":
        return CenterNetDetector(model, classes)
    from repro.models import pyramids

    if model.detector == "retinanet":
        return PyramidDetector(pyramids.retinanet(model, classes), first_label=0)
    build = pyramids.cascade_rcnn if model.detector == "cascade-rcnn" else pyramids.faster_rcnn
    return PyramidDetector(build(model, classes), first_label=1)
