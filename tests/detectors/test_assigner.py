import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

from repro.augment.batch import Labels
from repro.detectors.anchor_coverage import has_no_anchor
from repro.detectors.assigner import assign, list_candidates
from repro.models.stock import ultralytics_attribute
from repro.models.yolo import make_anchors
from tests.oracle import CPU, batches
from tests.support import design

THREE_HEADS, FOUR_HEADS = [8, 16, 32], [4, 8, 16, 32]


def random_predictions(batch_size, anchors, classes, seed):
    """Scores, and xyxy around each anchor, such as a half-trained network gives."""
    generator = torch.Generator().manual_seed(seed)
    centres, strides = anchors[:, :2], anchors[:, 2:]
    ltrb = (torch.rand(batch_size, len(anchors), 4, generator=generator) * 1.5 + 0.1) * strides
    pred_boxes = torch.cat([centres - ltrb[..., :2], centres + ltrb[..., 2:]], dim=2)
    return torch.rand(batch_size, len(anchors), classes, generator=generator), pred_boxes


def dense_targets(labels, pred_scores, pred_boxes, size, strides, widen):
    """Our assignment, spread out as (images, anchors, classes) scores and (…, 4) boxes."""
    pairs = list_candidates(labels, *size, strides, widen)
    pair_scores = pred_scores.flatten(0, 1)[pairs.anchor_index, pairs.label]
    pair_boxes = pred_boxes.flatten(0, 1)[pairs.anchor_index]
    fg_mask, pair_targets = assign(pairs, pair_boxes, pair_scores, pred_boxes.numel() // 4)
    fg_anchors = pairs.anchor_index[fg_mask]
    assert len(fg_anchors.unique()) == fg_mask.sum()
    target_scores, target_boxes = torch.zeros_like(pred_scores), torch.zeros_like(pred_boxes)
    target_scores.flatten(0, 1)[fg_anchors, pairs.label[fg_mask]] = pair_targets[fg_mask]
    target_boxes.flatten(0, 1)[fg_anchors] = pairs.gt_boxes[fg_mask]
    return target_scores, target_boxes


def reference_2023(gt_boxes, gt_labels, pred_scores, pred_boxes, anchors):
    """The 2023 rule's target scores for one image, from dense (gt, anchors) tensors."""
    centres = anchors[:, :2]
    inside = ((centres > gt_boxes[:, None, :2]) & (centres < gt_boxes[:, None, 2:])).all(dim=2)
    ciou = ultralytics_attribute("utils.metrics.bbox_iou")(
        gt_boxes[:, None], pred_boxes[None], xywh=False, CIoU=True
    )
    iou = ciou[..., 0].clamp(min=0) * inside
    metric = pred_scores.T[gt_labels] ** 0.5 * iou**6
    fg_mask = torch.zeros_like(inside)
    for gt, gt_metric in enumerate(metric):
        topk = gt_metric.argsort(descending=True, stable=True)[:10]
        fg_mask[gt, topk] = gt_metric[topk] > 0
    for anchor in (fg_mask.sum(dim=0) > 1).nonzero()[:, 0]:
        fg_mask[:, anchor] = torch.arange(len(gt_boxes)) == iou[:, anchor].argmax()
    target_scores = torch.zeros_like(pred_scores)
    for gt, positives in enumerate(fg_mask):
        if positives.any():
            scale = iou[gt, positives].max() / (metric[gt, positives].max() + 1e-9)
            target_scores[positives, gt_labels[gt]] = metric[gt, positives] * scale
    return target_scores


def check_against_reference(labels, batch_size, size, strides, classes, seed):
    anchors = make_anchors(*size, strides, CPU)
    pred_scores, pred_boxes = random_predictions(batch_size, anchors, classes, seed)
    target_scores, _ = dense_targets(labels, pred_scores, pred_boxes, size, strides, widen=False)
    for image in range(batch_size):
        in_image = labels.image == image
        gt_boxes = torch.from_numpy(labels.boxes[in_image])
        gt_labels = torch.from_numpy(labels.label[in_image])
        expected = reference_2023(
            gt_boxes, gt_labels, pred_scores[image], pred_boxes[image], anchors
        )
        torch.testing.assert_close(target_scores[image], expected, atol=1e-5, rtol=1e-4)
    return target_scores


def test_generated_crowds_have_the_cases_that_make_assignment_hard(generated_crowds):
    split = generated_crowds.split("train")
    xyxy, image_sizes = split.clipped_xyxy, split.sizes[split.image]
    xyxy_at_640 = xyxy * 640 / image_sizes.max(axis=1, keepdims=True)
    per_image = np.bincount(split.image)
    assert set(split.label) == set(range(10))
    assert len(np.unique(split.sizes, axis=0)) > 3
    assert 10 <= per_image.min() < 200 < per_image.max()
    assert has_no_anchor(xyxy_at_640, min_stride=8).mean() > 0.05
    assert (xyxy[:, :2] == 0).any(axis=1).sum() > 50
    assert (xyxy[:, 2:] == image_sizes).any(axis=1).sum() > 50
    labels = Labels(split.image, split.label, xyxy_at_640.astype(np.float32))
    pairs = list_candidates(labels, 640, 640, THREE_HEADS, widen=False)
    _, gt_per_anchor = pairs.anchor_index.unique(return_counts=True)
    assert (gt_per_anchor > 1).float().mean() > 0.1


@pytest.mark.parametrize("strides", [THREE_HEADS, FOUR_HEADS])
def test_2023_rule_equals_a_dense_reference_on_crowds(strides, crowded_images):
    (batch,) = batches(crowded_images(640), design("batch=3").settings, 1)
    target_scores = check_against_reference(batch.labels, 3, (640, 640), strides, 10, seed=0)
    assert (target_scores > 0).sum() > 500


# Whole pixels, so that edges often fall exactly on anchor centres.
xywh = st.tuples(st.integers(0, 60), st.integers(0, 28), st.integers(1, 36), st.integers(1, 36))


@given(
    st.lists(st.tuples(st.integers(0, 1), xywh, st.integers(0, 2)), max_size=12), st.integers(0, 9)
)
def test_2023_rule_equals_a_dense_reference_on_any_boxes(objects, seed):
    rows = [(image, x, y, x + w, y + h, label) for image, (x, y, w, h), label in sorted(objects)]
    table = np.array(rows, np.int64).reshape(-1, 6)
    labels = Labels(table[:, 0], table[:, 5], table[:, 1:5].astype(np.float32))
    check_against_reference(labels, 2, (64, 96), THREE_HEADS, 3, seed)


@pytest.mark.parametrize("strides", [THREE_HEADS, FOUR_HEADS])
def test_widened_rule_gives_the_targets_of_ultralytics_on_crowds(strides, crowded_images):
    (batch,) = batches(crowded_images(640), design("batch=4").settings, 1)
    labels, anchors = batch.labels, make_anchors(640, 640, strides, CPU)
    pred_scores, pred_boxes = random_predictions(4, anchors, 10, seed=1)
    gt = torch.from_numpy(np.column_stack([labels.label, labels.boxes])).float()
    padded_gt = pad_sequence([gt[labels.image == image] for image in range(4)], batch_first=True)
    gt_labels, gt_boxes = padded_gt[..., :1], padded_gt[..., 1:]
    gt_mask = gt_boxes.sum(2, keepdim=True).gt(0).float()
    reference = ultralytics_attribute("utils.tal.TaskAlignedAssigner")(
        topk=10, num_classes=10, alpha=0.5, beta=6.0, stride=strides
    )
    _, expected_boxes, expected_scores, _, _ = reference(
        pred_scores, pred_boxes, anchors[:, :2], gt_labels, gt_boxes, gt_mask
    )

    target_scores, target_boxes = dense_targets(
        labels, pred_scores, pred_boxes, (640, 640), strides, widen=True
    )

    torch.testing.assert_close(target_scores, expected_scores, atol=1e-5, rtol=1e-4)
    fg_mask = expected_scores.sum(2) > 1e-5
    assert fg_mask.sum() > 1000
    assert torch.equal(target_boxes[fg_mask], expected_boxes[fg_mask])


def test_a_box_between_anchor_centres_gets_none_unless_widened():
    labels = Labels(np.array([0]), np.array([0]), np.array([[29, 29, 35, 35]], np.float32))
    assert len(list_candidates(labels, 64, 64, THREE_HEADS, widen=False).anchor_index) == 0
    assert len(list_candidates(labels, 64, 64, THREE_HEADS, widen=True).anchor_index) == 4


def test_a_mosaic_of_four_902_object_images_with_a_p2_head_takes_a_few_megabytes():
    top_left = np.random.default_rng(0).uniform(0, 628, (4 * 902, 2))
    boxes = np.hstack([top_left, top_left + 12]).astype(np.float32)
    labels = Labels(np.zeros(len(boxes), int), np.zeros(len(boxes), int), boxes)
    pairs = list_candidates(labels, 640, 640, FOUR_HEADS, widen=True)
    assert 1e6 < sum(column.nbytes for column in pairs) < 3e6
