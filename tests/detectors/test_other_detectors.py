import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from repro.augment.batch import Labels
from repro.detectors.build import build_detector
from repro.detectors.centernet import decode, encode
from repro.inference.reparameterize import reparameterized
from repro.models.cascade import IOU_THRESHOLDS
from repro.models.centernet import HeadOutputs
from tests.support import design, with_trained_statistics

SLIM = ("backbone=resnet18", "slim=true")


def test_centernet_decodes_what_it_encodes():
    boxes = np.array(
        [[0, 0, 5, 3], [10.5, 20.25, 90, 61], [50, 8, 57, 21], [118, 50, 128, 64]], np.float32
    )
    labels = Labels(np.array([0, 0, 0, 1]), np.array([2, 0, 0, 1]), boxes)
    targets = encode(labels, (3, 3, 16, 32))
    size, offset = torch.zeros(2, 3, 2, 16, 32)
    image, row, column = targets.centre_index.T
    size[image, :, row, column], offset[image, :, row, column] = targets.size, targets.offset

    per_image = decode(
        HeadOutputs(targets.heatmap.logit(1e-6), size, offset), max_det=500, min_score=0.01
    )

    assert [len(rows) for rows in per_image] == [3, 1, 0]
    rows = torch.cat(per_image)
    rows = rows[rows[:, 0].argsort()]
    np.testing.assert_allclose(rows[:, :4], boxes, atol=1e-4)
    assert rows[:, 5].tolist() == labels.label.tolist()


def test_centernets_gaussian_has_the_authors_radius_and_sigma():
    labels = Labels(np.array([0]), np.array([0]), np.array([[40, 40, 120, 120]], np.float32))
    line = encode(labels, (1, 1, 40, 40)).heatmap[0, 0, 20]
    assert line.nonzero().flatten().tolist() == list(range(15, 26))  # 0.27 of 20 cells
    assert line[20:22].tolist() == pytest.approx([1, np.exp(-1 / (2 * (11 / 6) ** 2))])


def test_each_cascade_stage_resamples_the_refined_boxes_at_its_iou_threshold():
    torch.manual_seed(0)
    cascade = build_detector(design("detector=cascade-rcnn", *SLIM), 2).network.roi_heads
    gt = {"boxes": torch.tensor([[20.0, 20, 60, 60]]), "labels": torch.tensor([1])}
    proposals = gt["boxes"] + torch.arange(1.0, 20)[:, None] * torch.tensor([1, 0, 1, 0])
    seen = []
    for stage in cascade.stages:  # each moves every box one pixel to the left
        torch.nn.init.zeros_(stage.box_predictor.bbox_pred.weight)
        step = torch.tensor([-stage.box_coder.weights[0] / 40, 0, 0, 0])
        stage.box_predictor.bbox_pred.bias.data = step.repeat(3)

        def spy(stage_proposals, targets, select=stage.select_training_samples):
            sampled = select(stage_proposals, targets)
            seen.append((stage_proposals[0], sampled[0][0], sampled[2][0]))
            return sampled

        stage.select_training_samples = spy
        stage.fg_bg_sampler.batch_size_per_image = 512

    features = {f"p{level}": torch.rand(1, 64, 128 >> level, 128 >> level) for level in range(2, 6)}
    cascade(features, [proposals + 0.25], [(128, 128)], [gt])

    assert len(seen) == len(IOU_THRESHOLDS)
    for number, (stage_proposals, sampled, labels) in enumerate(seen):
        assert sorted(stage_proposals[:, 0].tolist()) == pytest.approx(
            (proposals[:, 0] + 0.25 - number).tolist()
        )
        assert torch.equal(
            labels > 0, box_iou(sampled, gt["boxes"])[:, 0] >= IOU_THRESHOLDS[number]
        )
        assert 0 < (labels > 0).sum() < len(labels)


def test_cascade_averages_its_stages_scores():
    detector = build_detector(design("detector=cascade-rcnn", *SLIM), 1).eval()
    for stage, score in zip(detector.network.roi_heads.stages, (0.9, 0.6, 0.3), strict=True):
        torch.nn.init.zeros_(stage.box_predictor.cls_score.weight)
        stage.box_predictor.cls_score.bias.data = torch.tensor([1 - score, score]).log()
    with torch.no_grad():
        (rows,) = detector.predict(torch.rand(1, 3, 64, 64), 5, 0.001)
    assert rows[:, 4].tolist() == pytest.approx([0.6] * 5)


def test_fusing_centernet_changes_nothing():
    images = torch.rand(2, 3, 64, 96)
    network = with_trained_statistics(
        build_detector(design("detector=centernet", *SLIM), 3).network, images
    ).double()
    torch.testing.assert_close(reparameterized(network)(images.double()), network(images.double()))
