from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from repro.bench.stock_scoring import stock_ap
from repro.data.split import Kind
from repro.scoring import text_results
from repro.scoring.explain import explain
from repro.scoring.protocols import PROTOCOLS, Regions
from repro.scoring.score import ap50_and_ap, precision_curves, score, score_all
from tests.scoring import reference
from tests.support import make_detections, make_split

A, B, BUS = (10, 10, 20, 20), (100, 100, 20, 20), 1
REGION = (100, 100, 50, 50, -1, Kind.REGION)
VISDRONE = PROTOCOLS["visdrone"]


@pytest.fixture(scope="module")
def real(visdrone, real_data):
    split = visdrone.split("val")
    path = real_data / "predictions" / "ufpmp-det-visdrone-val.zip"
    return split, text_results.read(path, split, None, allow_missing=False)


def test_reference_values_on_real_detections(real):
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
    scores = score_all(*real)
    for protocol, figures in expected.items():
        assert scores[protocol].model_dump(include=set(figures)) == pytest.approx(
            figures, abs=0.002
        )
    recalls = {1: 2.9909, 10: 12.3960, 100: 44.4694, 500: 50.3996}
    assert scores["visdrone"].ar == pytest.approx(recalls, abs=0.002)
    sizes = {"small": 27.1993, "medium": 46.8079, "large": 57.8857}
    assert scores["coco"].ap_by_size == pytest.approx(sizes, abs=0.002)
    counts = np.bincount(real[1].image)
    assert scores["ultralytics-8.0"].images_at_cap == (counts >= 300).sum() > 0


CAP_300 = replace(PROTOCOLS["ultralytics-8.4"], cap=PROTOCOLS["ultralytics-8.0"].cap)


@pytest.mark.parametrize(
    ("rules", "least_score", "expected"),
    [
        (replace(VISDRONE, weigh_by_images=False), 0, (58.8316, 36.4647)),
        (replace(VISDRONE, weigh_by_images=False, regions=Regions()), 0, (57.0224, 35.4744)),
        (CAP_300, 0, (57.0338, 35.4895)),
        (PROTOCOLS["ultralytics-8.0"], 0.25, (60.5599, 39.4578)),
        (CAP_300, 0.25, (55.9645, 34.9307)),
    ],
)
def test_reference_values_under_changed_rules(rules, least_score, expected, real):
    split, found = real
    assert ap50_and_ap(split, found[found.score > least_score], rules) == pytest.approx(
        expected, abs=0.02
    )


def test_the_causes_add_up_to_each_gap(real):
    scores, gaps = score_all(*real), explain(*real, "ultralytics-8.0")
    for protocol, causes in gaps.items():
        gap = scores[protocol].ap50 - scores["ultralytics-8.0"].ap50
        assert sum(effect.ap50 for effect in causes.values()) == pytest.approx(gap)
    assert gaps["visdrone"]["class weighting"].ap50 == pytest.approx(60.8278 - 58.8316, abs=0.002)


@pytest.mark.parametrize(
    ("truth", "found", "ap"),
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
def test_the_toolkits_small_cases(truth, found, ap):
    assert score(make_split(truth), make_detections(found), "visdrone").ap == pytest.approx(ap)


@pytest.mark.parametrize(
    ("protocol", "half_found", "perfect"),
    [
        ("ultralytics-8.0", 75, 99.5),
        ("ultralytics-8.4", 49.5, 99.5),
        ("coco", 50.5, 100),
        ("visdrone", 50, 100),
    ],
)
def test_each_protocols_end_of_the_curve(protocol, half_found, perfect):
    split = make_split([[A, B]])
    for found, expected in (([], 0), ([(*A, 0.9)], half_found), ([(*A, 0.9), (*B, 0.8)], perfect)):
        assert score(split, make_detections([found]), protocol).ap == pytest.approx(
            expected, abs=0.01
        )
    assert precision_curves(split, make_detections([[(*A, 0.9)]]), protocol)["car"][25] == 100


@pytest.mark.parametrize(("max_det", "expected"), [(1, 0), (2, 100), (500, 100)])
def test_any_cap_gives_a_number(max_det, expected):
    rules = replace(PROTOCOLS["coco"], cap=replace(PROTOCOLS["coco"].cap, max_det=max_det))
    found = make_detections([[(*B, 0.9), (*A, 0.8)]])
    assert ap50_and_ap(make_split([[A]]), found, rules) == pytest.approx((expected / 2,) * 2)


def test_only_8_0_gives_no_second_choice():
    split = make_split([[(0, 0, 10, 10), (3, 0, 10, 10)]])
    both, first = (
        make_detections([[(0, 0, 10, 10, 0.9), *more]]) for more in ([(1, 0, 10, 10, 0.8)], [])
    )
    assert score(split, both, "ultralytics-8.0").ap50 == score(split, both, "ultralytics-8.0").ap75
    alone = score(split, first, "ultralytics-8.4").ap50
    assert score(split, both, "ultralytics-8.4").ap50 == pytest.approx(99.5)
    assert score(split, both, "ultralytics-8.4").ap75 < alone + 1


def scene(seed, tied_scores=True):
    """Crowds on a coarse grid, so that overlaps tie; with empty images, and an absent class."""
    random = np.random.default_rng(seed)

    def boxes(count):
        grid = np.hstack([random.integers(0, 7, (count, 2)), random.integers(2, 8, (count, 2))])
        return grid * random.choice([2, 16])

    truth, found = [[(150, 150, 40, 40)]], [[]]
    for count in random.choice([0, 1, 5, 25], 5):
        own = boxes(count)
        kinds = random.choice([Kind.OBJECT] * 6 + [Kind.IGNORED, Kind.REGION], count)
        labels = np.where(kinds == Kind.REGION, -1, random.integers(0, 2, count))
        truth.append(np.column_stack([own, labels, kinds]).tolist())
        near = own.repeat(random.choice([0, 3, 12]), axis=0).astype(float)
        guesses = np.vstack(
            [near + random.integers(-2, 3, near.shape) / 2, boxes(random.integers(5))]
        )
        scores = (
            random.integers(1, 6, len(guesses)) / 5 if tied_scores else random.random(len(guesses))
        )
        found.append(
            np.column_stack(
                [guesses, scores, random.choice(3, len(guesses), p=[0.6, 0.3, 0.1])]
            ).tolist()
        )
    return make_split(truth, ("car", "bus", "van")), make_detections(found)


@pytest.mark.parametrize("seed", range(20))
def test_visdrone_equals_a_naive_reference(seed):
    split, found = scene(seed)
    ours = score(split, found, "visdrone")
    assert (ours.ap50, ours.ap, ours.ar[500]) == pytest.approx(reference.visdrone(split, found))
    assert ours.ar[10] == pytest.approx(reference.visdrone(split, found, cap=10)[2])


@pytest.mark.parametrize("seed", range(20))
def test_coco_and_our_rules_for_it_equal_pycocotools(seed):
    split, found = scene(seed)
    truth, rows = COCO(), np.flatnonzero(split.kind <= Kind.IGNORED)
    truth.dataset = {
        "images": [{"id": index} for index in range(len(split))],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [
            {"id": row + 1, "image_id": split.image[row], "category_id": split.label[row]}
            | {
                "bbox": list(box := split.boxes[row]),
                "area": box[2] * box[3],
                "iscrowd": split.kind[row],
            }
            for row in rows
        ],
    }
    truth.createIndex()
    results = truth.loadRes(np.column_stack([found.image, found.boxes, found.score, found.label]))
    theirs = COCOeval(truth, results, "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    expected = [None if value < 0 else 100 * value for value in theirs.stats[:9]]

    ours = score(split, found, "coco")
    assert [
        ours.ap,
        ours.ap50,
        ours.ap75,
        *ours.ap_by_size.values(),
        *ours.ar.values(),
    ] == pytest.approx(expected)
    assert ap50_and_ap(split, found, PROTOCOLS["coco"]) == pytest.approx(expected[1::-1])


@pytest.mark.parametrize("seed", range(20))
def test_8_4_equals_the_installed_ultralytics(seed):
    split, found = scene(seed, tied_scores=False)  # it leaves the order of tied scores open
    ap, precision, recall = stock_ap(split, found.best_first())
    ours = score(split, found, "ultralytics-8.4")
    expected = 100 * np.column_stack([ap[:, 0], ap.mean(axis=1), precision, recall])
    by_class = [list(one.model_dump().values()) for one in ours.classes.values()]
    np.testing.assert_allclose(by_class, expected, atol=1e-6)
