import pytest
import torch
from torchvision import ops

from repro.inference.nms import batched_nms


def with_falling_scores(boxes, labels):
    scores = torch.linspace(1, 0.1, boxes.shape[1]).expand(len(boxes), -1)
    return torch.dstack([boxes, scores, labels])


@pytest.mark.parametrize("max_det", [5, 100, 5000])
@pytest.mark.parametrize("spread", [0, 30, 300])
def test_each_image_of_a_batch_keeps_what_torchvision_keeps(max_det, spread):
    generator = torch.Generator().manual_seed(spread)
    top_left, wh = torch.rand(2, 5, 1500, 2, generator=generator)
    boxes = torch.cat([top_left * spread, top_left * spread + 15 + 10 * wh], dim=2)
    detections = with_falling_scores(boxes, torch.randint(3, (5, 1500), generator=generator))
    counts = torch.tensor([1500, 0, 1, 192, 777])
    valid = torch.arange(1500) < counts[:, None]

    kept_per_image = batched_nms(detections, valid, iou_threshold=0.7, max_det=max_det)

    for kept, padded, count in zip(kept_per_image, detections, counts, strict=True):
        rows = padded[:count]
        keep = ops.batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], 0.7)[:max_det]
        assert torch.equal(kept, rows[keep])


def test_a_suppressed_box_suppresses_nothing_however_long_the_chain():
    boxes = torch.tensor([0.0, 0, 10, 10]) + torch.arange(501)[:, None] * torch.tensor([1, 0, 1, 0])
    detections = with_falling_scores(boxes[None], torch.zeros(1, 501))
    (kept,) = batched_nms(detections, torch.ones(1, 501, dtype=torch.bool), 0.7, 300)
    assert torch.equal(kept, detections[0, ::2])


@pytest.mark.parametrize("count", [0, 250])
def test_no_boxes_or_boxes_with_no_area_are_all_kept(count):
    detections = with_falling_scores(torch.ones(1, count, 4), torch.zeros(1, count))
    (kept,) = batched_nms(detections, torch.ones(1, count, dtype=torch.bool), 0.7, 300)
    assert torch.equal(kept, detections[0])
