"""The manual's NWD and varifocal losses, and the plug-in points that they use."""

import json

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from repro.detectors.box_losses import BoxPairs, ciou
from repro.detectors.build import build_detector
from repro.errors import InputError
from repro.models.stock import ultralytics_attribute
from repro.models.stock_names import from_ultralytics
from tests.oracle import (
    as_ultralytics_input,
    batches,
    copy_weights,
    gradients,
    relative_error,
    smoke_batch,
    ultralytics_network,
)
from tests.plugins.test_check import check
from tests.support import QUICK, design, write_examples


@pytest.fixture
def examples(home):
    return write_examples("extending.md", home)


def gaussian_nwd(first, second, constant):
    """From the general formula for the Wasserstein distance between two Gaussians."""
    means = [(box[:2] + box[2:]) / 2 for box in (first, second)]
    one, other = (np.diag(((box[2:] - box[:2]) / 2) ** 2) for box in (first, second))
    cross = sqrtm(sqrtm(other) @ one @ sqrtm(other))
    squared = ((means[0] - means[1]) ** 2).sum() + np.trace(one + other - 2 * cross)
    return np.exp(-np.sqrt(squared) / constant)


def test_each_example_is_under_20_lines(examples):
    assert [file.name for file in examples] == ["nwd.py", "varifocal.py", "losses.yaml"]
    assert max(file.read_text().count("\n") for file in examples) < 20


def test_nwd_is_that_of_two_gaussians(examples):
    corners = np.random.default_rng(0).uniform(1, 30, (2, 50, 4))
    corners[..., 2:] += corners[..., :2]
    expected = np.array([gaussian_nwd(*pair, 5) for pair in zip(*corners, strict=True)])
    spec = design("loss=nwd.py:nwd_loss", "loss.box.constant=5", "loss.box.share=0.25")
    pairs = BoxPairs(*torch.from_numpy(corners), (640, 640))
    loss = build_detector(spec, 10).box_loss(pairs)
    np.testing.assert_allclose(loss, 0.25 * (1 - expected) + 0.75 * ciou(pairs).numpy(), rtol=1e-6)


def patch_nwd(criterion):
    """As authors edit ultralytics' tal.py."""
    to_xywh = ultralytics_attribute("utils.ops.xyxy2xywh")

    def overlap(gt, predicted):
        gap = (to_xywh(gt) - to_xywh(predicted)) * torch.tensor([1, 1, 0.5, 0.5])
        return torch.exp(-gap.norm(dim=-1) / 20)

    criterion.assigner.iou_calculation = overlap


def patch_iou(criterion):
    iou = ultralytics_attribute("utils.metrics.bbox_iou")
    criterion.assigner.iou_calculation = lambda *boxes: iou(*boxes, xywh=False).squeeze(-1)


def patch_varifocal(criterion):
    stock = ultralytics_attribute("utils.loss.VarifocalLoss")(gamma=1.5)
    # It averages over the anchors, where the detection loss sums.
    criterion.bce = lambda logits, t: stock(logits, t, (t > 0).float()) * logits.shape[1]


@pytest.mark.parametrize(
    ("changes", "patch"),
    [
        (("overlap=nwd.py:nwd", "overlap.constant=20"), patch_nwd),
        (("overlap=iou",), patch_iou),
        (("classification=varifocal.py:varifocal", "classification.gamma=1.5"), patch_varifocal),
    ],
    ids=["nwd", "iou", "varifocal"],
)
def test_a_piece_gives_the_loss_and_gradients_of_ultralytics_edited_to_match(
    changes, patch, examples, crowded_images
):
    spec = design("assigner=widened", "batch=2", "imgsz=320", *changes)
    (batch,) = batches(crowded_images(320), spec.settings, 1)
    # Two gt boxes of one area inside a predicted box have the same IoU, and rounding then decides.
    batch.labels.boxes[:, 2:] += np.random.default_rng(0).uniform(
        0, 0.1, (len(batch.labels.label), 2)
    )
    reference, ours = ultralytics_network().train(), build_detector(spec, 10)
    for branch in reference.model[-1].cv2:  # small boxes, so that many anchors get real weight
        branch[-1].bias.data = -torch.arange(16.0).repeat(4)
    copy_weights(reference, ours.network)
    unedited = reference(as_ultralytics_input(batch))[0].detach()
    patch(reference.criterion)

    expected, _ = reference(as_ultralytics_input(batch))
    expected.sum().backward()
    terms = ours.loss(batch.images, ours.targets(batch.labels, batch.images))
    actual = torch.stack(list(terms.values())) * ours.loss_weight(2)
    actual.sum().backward()

    assert not torch.allclose(expected, unedited, rtol=1e-2)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    assert relative_error(gradients(ours.network), from_ultralytics(gradients(reference))) < 1e-3


@pytest.mark.parametrize("config", ["yolov8n.yaml", "yolo26n.yaml"])
def test_dense_cross_entropy_as_a_plug_in_is_the_built_in_loss(config, home, smoke):
    # In float64, since torch's float32 formula loses digits on the low logits of a fresh head.
    bce = "nn.BCEWithLogitsLoss(reduction='none')"
    source = f"def Block(x, t): return {bce}(x.double(), t.double()).float()"
    check(home, "classification", source)
    batch, losses = smoke_batch(smoke, 96), []
    for piece in ("bce", "mine.py:Block"):
        torch.manual_seed(0)
        detector = build_detector(design(f"config={config}", f"classification={piece}"), 10)
        losses.append(detector.loss(batch.images, detector.targets(batch.labels, batch.images)))
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("overlap", "def Block(boxes): return ciou(boxes)", "if this is a loss, return 1 minus"),
        ("overlap", "def Block(boxes): return 2 - 2 * iou(boxes)", "at most 1"),
        ("overlap", "def Block(boxes): return boxes.areas[0] / boxes.areas[1]", "NaN"),
        ("classification", "def Block(x, t): return (x - t).square().mean()", "shapes"),
        ("classification", "def Block(x, t): return -(1 - x.sigmoid()).log()", "NaN"),
        ("classification", "def Block(x, t): return t", "no gradient"),
    ],
)
def test_a_faulty_piece_is_refused(key, source, message, home):
    with pytest.raises(InputError, match=message):
        check(home, key, source)


def test_the_manuals_recipe_trains_and_plots_its_sweep(examples, repro, home):
    runs = json.loads(repro("run", "losses.yaml", *QUICK, "--json").out)
    histories = {(home / "results/runs" / run["id"] / "history.csv").read_text() for run in runs}
    assert len(histories) == 6
    repro("report", "losses.yaml", "--out", "report")
    assert "![AP50 against loss.box.constant](losses-sweep.png)" in (
        (home / "report/index.md").read_text()
    )
