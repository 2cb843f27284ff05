import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from repro.augment.batch import Labels
from repro.detectors.assigner import assign, list_candidates
from repro.models.stock import ultralytics_attribute
from repro.models.yolo import make_anchors
from tests.oracle import CPU, batches
from tests.support import design

THREE_HEADS, FOUR_HEADS = [8, 16, 32], [4, 8, 16, 32]


def guesses(images, grid, classes, seed):
    """Scores, and boxes around each anchor, such as a half-trained network gives."""
    generator = torch.Generator().manual_seed(seed)
    reach = (torch.rand(images, len(grid), 4, generator=generator) * 1.5 + 0.1) * grid[:, 2:]
    boxes = torch.cat([grid[:, :2] - reach[..., :2], grid[:, :2] + reach[..., 2:]], dim=2)
    return torch.rand(images, len(grid), classes, generator=generator), boxes


def dense_targets(labels, scores, boxes, size, strides, widen):
    """Our assignment, spread out as (images, anchors, classes) scores and (…, 4) boxes."""
    pairs = list_candidates(labels, *size, strides, widen)
    own_scores = scores.flatten(0, 1)[pairs.anchor_index, pairs.label]
    matched, target = assign(
        pairs, boxes.flatten(0, 1)[pairs.anchor_index], own_scores, boxes.numel() // 4
    )
    assert len(pairs.anchor_index[matched].unique()) == matched.sum()
    target_scores, target_boxes = torch.zeros_like(scores), torch.zeros_like(boxes)
    target_scores.flatten(0, 1)[pairs.anchor_index[matched], pairs.label[matched]] = target[matched]
    target_boxes.flatten(0, 1)[pairs.anchor_index[matched]] = pairs.box[matched]
    return target_scores, target_boxes


def reference_2023(truth, label, scores, boxes, grid):
    """The 2023 rule for one image, on a full table of boxes by anchors."""
    inside = ((grid[:, :2] > truth[:, None, :2]) & (grid[:, :2] < truth[:, None, 2:])).all(dim=2)
    ciou = ultralytics_attribute("utils.metrics.bbox_iou")(
        truth[:, None], boxes[None], xywh=False, CIoU=True
    )
    overlap = ciou[..., 0].clamp(min=0) * inside
    metric = scores.T[label].sqrt() * overlap**6
    matched = torch.zeros_like(inside)
    for box, row in enumerate(metric):
        best = row.argsort(descending=True, stable=True)[:10]
        matched[box, best] = row[best] > 0
    for anchor in (matched.sum(dim=0) > 1).nonzero()[:, 0]:
        matched[:, anchor] = torch.arange(len(truth)) == overlap[:, anchor].argmax()
    targets = torch.zeros_like(scores)
    for box, own in enumerate(matched):
        if own.any():
            scale = overlap[box, own].max() / (metric[box, own].max() + 1e-9)
            targets[own, label[box]] = metric[box, own] * scale
    return targets


def check_against_reference(labels, images, size, strides, classes, seed):
    grid = make_anchors(*size, strides, CPU)
    scores, boxes = guesses(images, grid, classes, seed)
    found, _ = dense_targets(labels, scores, boxes, size, strides, widen=False)
    for image in range(images):
        own = labels.image == image
        truth, label = torch.from_numpy(labels.boxes[own]), torch.from_numpy(labels.label[own])
        expected = reference_2023(truth, label, scores[image], boxes[image], grid)
        torch.testing.assert_close(found[image], expected, atol=1e-5, rtol=1e-4)
    return found


@pytest.mark.parametrize("strides", [THREE_HEADS, FOUR_HEADS])
def test_2023_rule_equals_a_dense_reference_on_real_crowds(strides, crowded):
    (batch,) = batches(crowded(640), design("batch=3").settings, 1)
    found = check_against_reference(batch.labels, 3, (640, 640), strides, 10, seed=0)
    assert (found > 0).sum() > 500


# Whole pixels, so that edges often fall exactly on anchor centres.
box = st.tuples(st.integers(0, 60), st.integers(0, 28), st.integers(1, 36), st.integers(1, 36))


@given(
    st.lists(st.tuples(st.integers(0, 1), box, st.integers(0, 2)), max_size=12), st.integers(0, 9)
)
def test_2023_rule_equals_a_dense_reference_on_any_boxes(objects, seed):
    rows = [(image, x, y, x + w, y + h, label) for image, (x, y, w, h), label in sorted(objects)]
    table = np.array(rows, np.int64).reshape(-1, 6)
    labels = Labels(table[:, 0], table[:, 5], table[:, 1:5].astype(np.float32))
    check_against_reference(labels, 2, (64, 96), THREE_HEADS, 3, seed)


@pytest.mark.parametrize("strides", [THREE_HEADS, FOUR_HEADS])
def test_widened_rule_gives_stocks_targets_on_real_crowds(strides, crowded):
    (batch,) = batches(crowded(640), design("batch=4").settings, 1)
    labels, grid = batch.labels, make_anchors(640, 640, strides, CPU)
    scores, boxes = guesses(4, grid, 10, seed=1)
    table = torch.from_numpy(np.column_stack([labels.label, labels.boxes])).float()
    padded = torch.nn.utils.rnn.pad_sequence([table[labels.image == n] for n in range(4)], True)
    stock = ultralytics_attribute("utils.tal.TaskAlignedAssigner")(
        10, 10, alpha=0.5, beta=6.0, stride=strides
    )
    real = padded[..., 1:].sum(2, keepdim=True).gt(0).float()
    _, stock_boxes, stock_scores, _, _ = stock(
        scores, boxes, grid[:, :2], padded[..., :1], padded[..., 1:], real
    )

    found_scores, found_boxes = dense_targets(labels, scores, boxes, (640, 640), strides, True)

    torch.testing.assert_close(found_scores, stock_scores, atol=1e-5, rtol=1e-4)
    weighted = stock_scores.sum(2) > 1e-5
    assert weighted.sum() > 1000
    assert torch.equal(found_boxes[weighted], stock_boxes[weighted])


def test_a_box_between_anchor_centres_gets_none_unless_widened():
    labels = Labels(np.array([0]), np.array([0]), np.array([[29, 29, 35, 35]], np.float32))
    assert len(list_candidates(labels, 64, 64, THREE_HEADS, widen=False).anchor_index) == 0
    assert len(list_candidates(labels, 64, 64, THREE_HEADS, widen=True).anchor_index) == 4


def test_a_mosaic_of_four_902_object_images_with_a_p2_head_takes_a_few_megabytes():
    corners = np.random.default_rng(0).uniform(0, 628, (4 * 902, 2))
    boxes = np.hstack([corners, corners + 12]).astype(np.float32)
    labels = Labels(np.zeros(len(boxes), int), np.zeros(len(boxes), int), boxes)
    pairs = list_candidates(labels, 640, 640, FOUR_HEADS, widen=True)
    assert 1e6 < sum(column.nbytes for column in pairs) < 3e6
