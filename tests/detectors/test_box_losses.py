import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from repro.detectors.box_losses import BoxPairs
from repro.detectors.build import build_detector
from repro.detectors.yolo import loss_piece
from repro.models.stock import ultralytics_attribute
from repro.recipes.choices import BOX_LOSSES
from repro.recipes.design import LossSpec
from tests.oracle import smoke_batch
from tests.support import design

# Overlapping, disjoint, and with the same centre.
PREDICTED = torch.tensor([[100.0, 100, 140, 130], [10, 10, 20, 20], [40, 45, 60, 55]])
TARGET = torch.tensor([[110.0, 105, 146, 145], [21, 22, 29, 34], [30, 30, 70, 70]])
VALUES = [
    ("iou", 1.2, (0.603175, 1.000000, 0.875000)),
    ("ciou", 1.2, (0.643158, 1.287332, 0.876920)),
    ("eiou", 1.2, (0.699723, 1.305111, 1.687500)),
    ("siou", 1.2, (0.644331, 1.256071, 0.925737)),
    ("wiou-v1", 1.2, (0.627542, 1.332539, 0.875000)),
    ("wiou-v2", 1.2, (0.689254, 1.884495, 1.157516)),
    ("wiou-v3", 1.2, (0.797960, 1.687883, 1.138589)),
    ("mpdiou", 1.2, (0.603646, 1.000662, 0.875793)),
    ("inner-mpdiou", 0.7, (0.737067, 1.000662, 0.875793)),
    ("inner-mpdiou", 1.0, (0.603646, 1.000662, 0.875793)),
    ("inner-mpdiou", 1.3, (0.509245, 0.993945, 0.875793)),
    ("inner-iou", 1.3, (0.508774, 0.993283, 0.875000)),
]


def evaluate(name, predicted, target, stride=1, ratio=1.2):
    """The losses and their gradient, with WIoU's mean held at 0.5."""
    loss = loss_piece(LossSpec(box=name, ratio=ratio, wiou_momentum=0), "box", steps=100)
    if hasattr(loss, "mean"):
        loss.mean.fill_(0.5)
    predicted = predicted.clone().requires_grad_()
    values = loss(BoxPairs(predicted / stride, target / stride, (640 / stride, 640 / stride)))
    return values.detach(), torch.autograd.grad(values.sum(), predicted)[0]


@pytest.mark.parametrize("stride", [1, 8, 32])
@pytest.mark.parametrize(("name", "ratio", "expected"), VALUES)
def test_values(name, ratio, expected, stride):
    values, _ = evaluate(name, PREDICTED, TARGET, stride, ratio)
    assert values.tolist() == pytest.approx(expected, abs=3e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wiou-v1", (-0.007766, -0.010253, -0.013882, -0.015845)),
        ("wiou-v3", (-0.009874, -0.013038, -0.017652, -0.020148)),
    ],
)
def test_wiou_gradients_pass_through_the_distance_and_not_the_diagonal(name, expected):
    assert evaluate(name, PREDICTED, TARGET)[1][0].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["GIoU", "DIoU", "CIoU"])
def test_values_and_gradients_equal_those_of_ultralytics(name):
    predicted = PREDICTED.clone().requires_grad_()
    expected = 1 - ultralytics_attribute("utils.metrics.bbox_iou")(
        predicted, TARGET, xywh=False, **{name: True}
    )
    gradient = torch.autograd.grad(expected.sum(), predicted)[0]
    actual = evaluate(name.lower(), PREDICTED, TARGET)
    torch.testing.assert_close(actual, (expected.detach()[:, 0], gradient))


def xyxy_from_eighths(x, y, w, h):
    return torch.tensor([[x, y, x + w, y + h]]) / 8


def boxes(min_side):
    position, side = st.integers(0, 5000), st.sampled_from([min_side, 4, 7, 64, 500])
    return st.builds(xyxy_from_eighths, position, position, side, side)


@pytest.mark.parametrize("name", BOX_LOSSES)
@given(boxes(min_side=0), boxes(min_side=0.1))
def test_finite_on_equal_nested_disjoint_and_sub_pixel_boxes(name, box, other):
    nested = box + (box.roll(2, dims=1) - box) / 4
    predicted, target = torch.cat([box, box, nested, box]), torch.cat([box, nested, box, other])
    for result in evaluate(name, predicted, target):
        assert result.isfinite().all()


@pytest.mark.parametrize("name", BOX_LOSSES)
@given(boxes(min_side=16), st.integers(-40, 40), st.sampled_from([4, 8, 16, 32]))
def test_unchanged_by_the_stride(name, box, shift, stride):
    box = box.double() + torch.tensor([0, 0, 4, 4])
    pair = box, box + torch.tensor([shift, 1, shift + 2, 3])
    torch.testing.assert_close(
        evaluate(name, *pair, stride), evaluate(name, *pair), atol=1e-3, rtol=1e-3
    )


def test_wious_mean_follows_matched_pairs_before_use_and_only_in_training():
    spec = LossSpec(box="wiou-v2", wiou_momentum=0.5)
    loss, other_loss = loss_piece(spec, "box", 100), loss_piece(spec, "box", 100)
    pairs = BoxPairs(PREDICTED, TARGET, (640, 640), torch.tensor([True, False, True]))
    values = loss(pairs)
    mean = 0.5 * 1 + 0.5 * (0.603175 + 0.875) / 2
    assert values[2].item() == pytest.approx(0.875 * (0.875 / mean) ** 0.5, abs=1e-5)

    loss(BoxPairs(PREDICTED, TARGET, (640, 640), torch.zeros(3, dtype=torch.bool)))
    loss(BoxPairs(PREDICTED[:0], TARGET[:0], (640, 640)))
    loss.eval()(pairs)
    assert loss.state_dict()["mean"].item() == pytest.approx(mean)
    assert other_loss.mean == 1


def test_wious_momentum_is_its_authors_in_a_long_run_and_quicker_in_a_short_one():
    spec = LossSpec(box="wiou-v3")
    assert loss_piece(spec, "box", 1618 * 300).momentum == pytest.approx(9.899e-5, rel=1e-3)
    assert (1 - loss_piece(spec, "box", 900).momentum) ** 300 == pytest.approx(0.05)


def test_the_box_loss_changes_only_the_box_term(smoke):
    batch, terms = smoke_batch(smoke, 192), {}
    for name in BOX_LOSSES:
        torch.manual_seed(0)
        detector = build_detector(design(f"loss={name}"), 10)
        for branch in detector.network.head.cv2:  # fresh boxes enclose every object, and losses tie
            branch[-1].bias.data = -torch.arange(16.0).repeat(4)
        with torch.no_grad():
            terms[name] = detector.loss(batch.images, detector.targets(batch.labels, batch.images))
    assert len({(loss["class"].item(), loss["dfl"].item()) for loss in terms.values()}) == 1
    assert len({loss["box"].item() for loss in terms.values()}) == len(BOX_LOSSES)
