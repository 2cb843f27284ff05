"""What `repro audit` finds in a paper's own figures."""

import json

import pytest

from repro.recipes import catalog
from repro.recipes.consistency import inconsistencies
from tests.support import write


def found(folder, base, new, design="loss: eiou"):
    rows = f"rows:\n  base: {{claimed: {{{base}}}}}\n  new: {{{design}, claimed: {{{new}}}}}"
    recipes = catalog.find([str(write(folder / "paper.yaml", rows))])
    return [one.says for one in inconsistencies(recipes)]


@pytest.mark.parametrize(
    ("base", "new", "says"),
    [
        ("", "ap50: 30, ap: 31", "mAP50-95 of 31.0 is above its AP50 of 30.0"),
        ("", "ap50: 30, ap75: 30.1", "AP75 of 30.1 is above"),
        ("", "ap50: 30.4, class_ap50: {car: 40.1, bus: 20.1}", "which is 30.10"),
        ("ap50: 30.1", "ap50: 32.1, gain: {ap50: 3.1}", "+2.0 points, or +6.6%"),
        ("gflops: 8.1", "gflops: 8.7", "One network has GFLOPs of 8.1 for base, 8.7 for new."),
        ("params: 3.01", "params: 2.9", "One network has Params (M) of 3.01"),
    ],
)
def test_the_impossible_is_flagged(base, new, says, tmp_path):
    (flag,) = found(tmp_path, base, new)
    assert says in flag


@pytest.mark.parametrize(
    ("base", "new"),
    [
        ("", "ap50: 30.2, class_ap50: {car: 40.1, bus: 20.2}"),
        ("ap50: 30.1", "ap50: 32.1, gain: {ap50: 2.1}"),
        ("ap50: 30.1", "ap50: 32.1, gain: {ap50: 6.6}"),
        ("gflops: 8.1, params: 3.0", "gflops: 8.14, params: 3.01"),
    ],
)
def test_what_rounding_or_a_relative_gain_explains_is_not(base, new, tmp_path):
    assert found(tmp_path, base, new) == []


def test_two_networks_may_have_two_costs(tmp_path):
    assert found(tmp_path, "gflops: 8.1", "gflops: 12.2", design="model: {p2: head}") == []


@pytest.mark.parametrize(
    ("claimed", "matches"),
    [
        ("params: 3.157, gflops: 8.9", ["unfused", "unfused"]),
        ("params: 3.152, gflops: 8.7", ["fused", "fused"]),
        ("params: 3.2, gflops: 8.1", ["both", "neither"]),
    ],
)
def test_audit_says_which_count_a_claim_matches(claimed, matches, real_data, repro, home):
    """Ultralytics prints 3,157,200 and 8.9 for YOLOv8n, and 3,151,904 and 8.7 once it is fused."""
    weights = real_data / "checkpoints" / "yolov8n.pt"
    write(home / "paper.yaml", f"rows: {{v8n: {{weights: {weights}, claimed: {{{claimed}}}}}}}")
    (entry,) = json.loads(repro("audit", "paper.yaml", "--json").out)
    assert [entry["params_match"], entry["gflops_match"]] == matches
