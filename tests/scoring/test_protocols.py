from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from repro.bench.stock_scoring import stock_ap
from repro.data.split import Kind
from repro.scoring.coco import aitod_ap_by_size
from repro.scoring.explain import explain
from repro.scoring.protocols import PROTOCOLS, IgnoreRules
from repro.scoring.score import ap50_and_ap, precision_curves, score, score_all
from tests.scoring import reference
from tests.support import make_detections, make_split

A, B, BUS = (10, 10, 20, 20), (100, 100, 20, 20), 1
REGION = (100, 100, 50, 50, -1, Kind.REGION)
VISDRONE = PROTOCOLS["visdrone"]


def test_reference_values_on_real_detections(real_detections):
    expected = {
        "visdrone": {"ap50": 60.8278, "ap": 36.6445, "ap75": 37.6559, "cap": 500},
        "ultralytics-8.0": {
            "ap50": 58.7336,
            "ap": 37.3089,
            "precision": 64.9681,
            "recall": 57.5473,
        },
        "ultralytics-8.4": {"ap50": 57.0407, "ap": 35.4902, "cap": 317},
        "coco": {"ap50": 56.9767, "ap": 35.5852, "ap75": 37.6586},
    }
    scores = score_all(*real_detections)
    for protocol, metrics in expected.items():
        assert scores[protocol].model_dump(include=set(metrics)) == pytest.approx(
            metrics, abs=0.002
        )
    recalls = {1: 2.9909, 10: 12.3960, 100: 44.4694, 500: 50.3996}
    assert scores["visdrone"].ar == pytest.approx(recalls, abs=0.002)
    sizes = {"small": 27.1993, "medium": 46.8079, "large": 57.8857}
    assert scores["coco"].ap_by_size == pytest.approx(sizes, abs=0.002)
    counts = np.bincount(real_detections[1].image)
    assert scores["ultralytics-8.0"].images_at_cap == (counts >= 300).sum() > 0


V8_4_AT_MAX_DET_300 = replace(
    PROTOCOLS["ultralytics-8.4"], limit=PROTOCOLS["ultralytics-8.0"].limit
)


@pytest.mark.parametrize(
    ("rules", "conf_threshold", "expected"),
    [
        (replace(VISDRONE, weigh_by_images=False), 0, (58.8316, 36.4647)),
        (replace(VISDRONE, weigh_by_images=False, ignore=IgnoreRules()), 0, (57.0224, 35.4744)),
        (V8_4_AT_MAX_DET_300, 0, (57.0338, 35.4895)),
        (PROTOCOLS["ultralytics-8.0"], 0.25, (60.5599, 39.4578)),
        (V8_4_AT_MAX_DET_300, 0.25, (55.9645, 34.9307)),
    ],
)
def test_reference_values_under_changed_rules(rules, conf_threshold, expected, real_detections):
    split, detections = real_detections
    assert ap50_and_ap(
        split, detections[detections.score > conf_threshold], rules
    ) == pytest.approx(expected, abs=0.02)


def test_the_causes_add_up_to_each_gap(real_detections):
    scores, gaps = score_all(*real_detections), explain(*real_detections, "ultralytics-8.0")
    for protocol, causes in gaps.items():
        gap = scores[protocol].ap50 - scores["ultralytics-8.0"].ap50
        assert sum(effect.ap50 for effect in causes.values()) == pytest.approx(gap)
    assert gaps["visdrone"]["class weighting"].ap50 == pytest.approx(60.8278 - 58.8316, abs=0.002)


@pytest.mark.parametrize(
    ("gt", "detections", "ap"),
    [
        ([[A, (*B, BUS)], [A]], [[(*A, 1)], [(*A, 1)]], 200 / 3),
        ([[A, (*B, 0, Kind.IGNORED)]], [[(105, 105, 5, 5, 0.95), (*A, 0.9)]], 50),
        ([[A, (*B, -1, Kind.OTHER)]], [[(*B, 0.95), (*A, 0.9)]], 50),
        ([[A]], [[(*B, 0.1)] * 500 + [(*A, 0.9)]], 0),
        ([[A]], [[(*B, 0.1, -1)] * 500 + [(*A, 0.9)]], 0),
        ([[A, REGION]], [[(140, 110, 20, 20, 0.95), (*A, 0.9)]], 100),
        ([[A, REGION]], [[(141, 110, 20, 20, 0.95), (*A, 0.9)]], 50),
        ([[A, REGION]], [[(89, 110, 20, 20, 0.95), (*A, 0.9)]], 100),
        ([[A, REGION]], [[(88, 110, 20, 20, 0.95), (*A, 0.9)]], 50),
    ],
)
def test_visdrone_toolkit_edge_cases(gt, detections, ap):
    assert score(make_split(gt), make_detections(detections), "visdrone").ap == pytest.approx(ap)


@pytest.mark.parametrize(
    ("protocol", "half_recall", "perfect"),
    [
        ("ultralytics-8.0", 75, 99.5),
        ("ultralytics-8.4", 49.5, 99.5),
        ("coco", 50.5, 100),
        ("visdrone", 50, 100),
    ],
)
def test_ap_at_zero_half_and_full_recall(protocol, half_recall, perfect):
    split = make_split([[A, B]])
    for detections, expected in (
        ([], 0),
        ([(*A, 0.9)], half_recall),
        ([(*A, 0.9), (*B, 0.8)], perfect),
    ):
        assert score(split, make_detections([detections]), protocol).ap == pytest.approx(
            expected, abs=0.01
        )
    assert precision_curves(split, make_detections([[(*A, 0.9)]]), protocol)["car"][25] == 100


@pytest.mark.parametrize(("max_det", "expected"), [(1, 0), (2, 100), (500, 100)])
def test_ap_is_defined_at_any_max_det(max_det, expected):
    rules = replace(PROTOCOLS["coco"], limit=replace(PROTOCOLS["coco"].limit, max_det=max_det))
    detections = make_detections([[(*B, 0.9), (*A, 0.8)]])
    assert ap50_and_ap(make_split([[A]]), detections, rules) == pytest.approx((expected / 2,) * 2)


def test_only_ultralytics_8_0_never_matches_the_next_best_gt():
    split = make_split([[(0, 0, 10, 10), (3, 0, 10, 10)]])
    first = make_detections([[(0, 0, 10, 10, 0.9)]])
    both = make_detections([[(0, 0, 10, 10, 0.9), (1, 0, 10, 10, 0.8)]])
    assert score(split, both, "ultralytics-8.0").ap50 == score(split, both, "ultralytics-8.0").ap75
    ap50_of_first = score(split, first, "ultralytics-8.4").ap50
    assert score(split, both, "ultralytics-8.4").ap50 == pytest.approx(99.5)
    assert score(split, both, "ultralytics-8.4").ap75 < ap50_of_first + 1


def grid_scene(seed, tied_scores=True):
    """Boxes on a coarse grid, so that IoUs tie; with empty images, and a class that has no gt."""
    rng = np.random.default_rng(seed)

    def random_xywh(count):
        grid = np.hstack([rng.integers(0, 7, (count, 2)), rng.integers(2, 8, (count, 2))])
        return grid * rng.choice([2, 16])

    gt, detections = [[(150, 150, 40, 40)]], [[]]
    for count in rng.choice([0, 1, 5, 25], 5):
        gt_xywh = random_xywh(count)
        kinds = rng.choice([Kind.OBJECT] * 6 + [Kind.IGNORED, Kind.REGION], count)
        gt_labels = np.where(kinds == Kind.REGION, -1, rng.integers(0, 2, count))
        gt.append(np.column_stack([gt_xywh, gt_labels, kinds]).tolist())
        copies = gt_xywh.repeat(rng.choice([0, 3, 12]), axis=0).astype(float)
        jittered = copies + rng.integers(-2, 3, copies.shape) / 2
        xywh = np.vstack([jittered, random_xywh(rng.integers(5))])
        scores = rng.integers(1, 6, len(xywh)) / 5 if tied_scores else rng.random(len(xywh))
        labels = rng.choice(3, len(xywh), p=[0.6, 0.3, 0.1])
        detections.append(np.column_stack([xywh, scores, labels]).tolist())
    return make_split(gt, ("car", "bus", "van")), make_detections(detections)


def crowded_scene(seed):
    """Hundreds of small overlapping boxes in each image, and more detections than any max_det."""
    rng = np.random.default_rng(seed)
    gt, detections = [], []
    for count in (200, 350):
        gt_xywh = np.hstack([rng.integers(0, 120, (count, 2)), rng.integers(6, 24, (count, 2))])
        gt_labels = rng.integers(0, 3, count)
        kinds = rng.choice([Kind.OBJECT, Kind.IGNORED], count, p=[0.95, 0.05])
        gt.append(np.column_stack([gt_xywh, gt_labels, kinds]).tolist())
        targets = rng.integers(0, count, 600)
        xywh = gt_xywh[targets] + rng.uniform(-2, 2, (len(targets), 4))
        misclassified = rng.random(len(targets)) < 0.1
        labels = (gt_labels[targets] + misclassified) % 3
        detections.append(np.column_stack([xywh, rng.random(len(targets)), labels]).tolist())
    return make_split(gt, ("car", "bus", "van")), make_detections(detections)


@pytest.mark.parametrize("seed", range(20))
def test_visdrone_equals_a_naive_reference(seed):
    split, detections = grid_scene(seed)
    ours = score(split, detections, "visdrone")
    assert (ours.ap50, ours.ap, ours.ar[500]) == pytest.approx(
        reference.visdrone(split, detections)
    )
    assert ours.ar[10] == pytest.approx(reference.visdrone(split, detections, max_det=10)[2])


def pycocotools_evaluation(split, detections, **params):
    annotations = []
    for row in np.flatnonzero(split.kind <= Kind.IGNORED):
        x, y, w, h = split.boxes[row]
        annotations.append(
            {
                "id": row + 1,
                "image_id": split.image[row],
                "category_id": split.label[row],
                "bbox": [x, y, w, h],
                "area": w * h,
                "iscrowd": split.kind[row],
            }
        )
    gt = COCO()
    gt.dataset = {
        "images": [{"id": index} for index in range(len(split))],
        "categories": [{"id": label} for label in range(len(split.classes))],
        "annotations": annotations,
    }
    gt.createIndex()
    rows = np.column_stack([detections.image, detections.boxes, detections.score, detections.label])
    coco_eval = COCOeval(gt, gt.loadRes(rows), "bbox")
    vars(coco_eval.params).update(params)
    coco_eval.evaluate()
    coco_eval.accumulate()
    return coco_eval


def assert_equals_pycocotools(split, detections):
    coco_eval = pycocotools_evaluation(split, detections)
    coco_eval.summarize()
    expected = [None if value < 0 else 100 * value for value in coco_eval.stats[:9]]

    ours = score(split, detections, "coco")
    metrics = [ours.ap, ours.ap50, ours.ap75, *ours.ap_by_size.values(), *ours.ar.values()]
    assert metrics == pytest.approx(expected)
    # The same rules through our matcher, which --explain uses in place of hotcoco.
    ap, ap50 = expected[:2]
    assert ap50_and_ap(split, detections, PROTOCOLS["coco"]) == pytest.approx([ap50, ap])


def assert_equals_ultralytics(split, detections):
    """Scores must be distinct, because ultralytics leaves the order of tied scores undefined."""
    ap, precision, recall = stock_ap(split, detections.sorted_by_score())
    ours = score(split, detections, "ultralytics-8.4")
    expected = 100 * np.column_stack([ap[:, 0], ap.mean(axis=1), precision, recall])
    by_class = [list(metrics.model_dump().values()) for metrics in ours.classes.values()]
    np.testing.assert_allclose(by_class, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_coco_equals_pycocotools(seed):
    assert_equals_pycocotools(*grid_scene(seed))


@pytest.mark.parametrize("seed", range(2))
def test_coco_equals_pycocotools_on_crowded_scenes(seed):
    assert_equals_pycocotools(*crowded_scene(seed))


def assert_tiny_sizes_equal_pycocotools(split, detections):
    """With the bands and the limit that AI-TOD's fork of pycocotools sets."""
    bands = [[low**2, high**2] for low, high in [(0, 8), (8, 16), (16, 32), (32, 1e5)]]
    evaluation = pycocotools_evaluation(split, detections, areaRng=bands, maxDets=[1500])
    by_band = np.moveaxis(evaluation.eval["precision"], 3, 0)
    expected = [100 * band[band >= 0].mean() if band.max() >= 0 else None for band in by_band]
    assert list(aitod_ap_by_size(split, detections).values()) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_ap_of_tiny_objects_equals_pycocotools(seed):
    assert_tiny_sizes_equal_pycocotools(*grid_scene(seed))


def test_ap_by_size_equals_pycocotools_on_real_detections(real_detections):
    """On a tenth of the images, since pycocotools takes a minute for all."""
    split, detections = real_detections
    split, detections = split.select(np.arange(55)), detections[detections.image < 55]
    assert_equals_pycocotools(split, detections)
    assert_tiny_sizes_equal_pycocotools(split, detections)


@pytest.mark.parametrize("seed", range(20))
def test_ultralytics_8_4_equals_the_installed_ultralytics(seed):
    assert_equals_ultralytics(*grid_scene(seed, tied_scores=False))


@pytest.mark.parametrize("seed", range(2))
def test_ultralytics_8_4_equals_the_installed_ultralytics_on_crowded_scenes(seed):
    split, detections = crowded_scene(seed)
    assert score(split, detections, "ultralytics-8.4").cap > 300  # max_det has to grow
    assert_equals_ultralytics(split, detections)
