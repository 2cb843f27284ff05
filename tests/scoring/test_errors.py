"""TIDE's breakdown against its authors' tidecv, and the confusion matrix."""

from dataclasses import replace

import numpy as np
import pytest

from repro.data.split import Kind
from repro.scoring.errors import find_errors
from tests.scoring.test_protocols import crowded_scene
from tests.support import make_detections, make_split


def tidecv_gains(split, detections):
    tidecv = pytest.importorskip("tidecv", reason="needs: pip install --no-deps tidecv")
    gt, predictions = (tidecv.Data(name, max_dets=10**6) for name in ("gt", "predictions"))
    for row in np.flatnonzero(split.kind == Kind.OBJECT):
        gt.add_ground_truth(int(split.image[row]), int(split.label[row]), split.boxes[row].tolist())
    columns = (detections.image, detections.label, detections.score, detections.boxes)
    for detection in zip(*(column.tolist() for column in columns), strict=True):
        predictions.add_detection(*detection)
    tide = tidecv.TIDE()
    run = tide.evaluate(gt, predictions, mode=tide.BOX)
    gains = tide.get_main_errors()["predictions"]
    return run.ap, {kind.lower(): gain for kind, gain in gains.items()}


def assert_equals_tidecv(split, detections, tolerance):
    """What is left is rounding at the 101 recalls, where tidecv has `i / 100` for a linspace."""
    ap50, gains = tidecv_gains(split, detections)
    errors = find_errors(split, detections)
    assert errors.ap50 == pytest.approx(ap50, abs=tolerance)
    assert errors.gains == pytest.approx(gains, abs=tolerance)


def test_the_breakdown_equals_tidecv_on_real_detections(real_detections):
    """With ties in IoU and in score broken, since the two break them in different ways."""
    (split, detections), rng = real_detections, np.random.default_rng(0)
    assert_equals_tidecv(
        replace(split, boxes=split.boxes + rng.uniform(0, 1e-4, split.boxes.shape)),
        replace(detections, score=detections.score + rng.uniform(0, 1e-9, len(detections))),
        tolerance=0.001,
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_breakdown_equals_tidecv_on_crowded_scenes(seed):
    """With no ignored boxes. To tidecv, a detection on one is an error that can be mended."""
    split, detections = crowded_scene(seed)
    assert_equals_tidecv(replace(split, kind=np.zeros_like(split.kind)), detections, 0.01)


def test_each_type_of_error_is_told_apart():
    car, bus = 0, 1
    gt = [(x, 0, 20, 20, car) for x in (0, 30, 60, 90, 120)] + [(0, 50, 20, 20, bus)]
    ignored = (100, 150, 40, 40, car, Kind.IGNORED)
    detections = [
        (0, 0, 20, 20, 0.9, car),
        (1, 0, 20, 20, 0.8, car),  # dupe
        (30, 0, 20, 20, 0.7, bus),  # cls
        (60, 12, 20, 20, 0.6, car),  # loc
        (90, 12, 20, 20, 0.5, bus),  # both, which leaves its car missed, as is the last
        (150, 100, 20, 20, 0.4, car),  # bkg
        (0, 50, 20, 20, 0.2, bus),  # right, but under the confusion matrix's threshold
        (100, 150, 40, 40, 0.1, car),  # on the ignored box
    ]
    errors = find_errors(make_split([[*gt, ignored]]), make_detections([detections]))
    assert errors.counts == {"cls": 1, "loc": 1, "both": 1, "dupe": 1, "bkg": 1, "miss": 2}
    assert errors.confusion == [[1, 1, 3], [0, 0, 1], [3, 1, 0]]


def test_with_no_detections_every_object_is_missed():
    errors = find_errors(make_split([[(0, 0, 20, 20, 0)]]), make_detections([[]]))
    assert (errors.ap50, errors.counts["miss"], errors.confusion[0]) == (0, 1, [0, 0, 1])
