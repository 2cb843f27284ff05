"""Every model that ultralytics ships, built from its YAML and compared with ultralytics' own."""

import pytest
import torch

from repro.detectors.build import build_detector
from repro.inference.reparameterize import reparameterized
from repro.models.counting import count_parameters
from repro.models.stock import ultralytics_attribute
from tests.oracle import (
    as_ultralytics_input,
    batches,
    gradients,
    relative_error,
    ultralytics_network,
    with_calibrated_norms,
)
from tests.support import count_gflops, design, with_trained_statistics

FAMILIES = [
    *("yolov5n", "yolov5n-p6", "yolov8n", "yolov8n-p2", "yolov8n-p6", "yolov8n-ghost"),
    *("yolov8n-ghost-p2", "yolov8n-ghost-p6", "yolov9t", "yolov10n", "yolo11n", "yolo12n"),
    *("yolo26n", "yolo26n-p2", "yolo26n-p6"),
]
LARGER = [
    *(
        f"yolo{family}{scale}"
        for family in ("v5", "v8", "v10", "11", "12", "26")
        for scale in "smlx"
    ),
    *("yolov9s", "yolov9m", "yolov9c", "yolov9e", "yolov10b", "yolov3-tiny", "yolov6n"),
]


def ours(name, *assignments, classes=10):
    torch.manual_seed(1)
    return build_detector(design(f"config={name}.yaml", *assignments), classes)


def raw_output(reference, images):
    """Before NMS or top-k, of the branch that predicts, with boxes as cxcywh."""
    head, (decoded, raw) = reference.model[-1], reference(images)
    return head._inference(raw["one2one"]) if "one2one" in raw else decoded


@pytest.mark.parametrize("name", FAMILIES + LARGER)
def test_it_has_the_names_first_weights_and_outputs_of_ultralytics(name):
    reference, network = ultralytics_network(f"{name}.yaml"), ours(name).network
    assert count_parameters(network) == count_parameters(reference)
    assert list(network.state_dict()) == list(reference.state_dict())
    assert all(map(torch.equal, network.state_dict().values(), reference.state_dict().values()))
    assert network.strides == reference.stride.tolist()

    images = torch.rand(2, 3, 64, 128, generator=torch.Generator().manual_seed(0))
    network.load_state_dict(with_calibrated_norms(reference, images).state_dict())
    with torch.no_grad():
        expected = raw_output(reference, images)
        assert expected[:, 2:4].std(dim=0).mean() > 0.1
        torch.testing.assert_close(network.eval()(images), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", ["yolov9t", "yolov10s", "yolo11n", "yolo12n", "yolo26n"])
def test_fusing_keeps_the_outputs_and_gives_the_cost_of_ultralytics(name):
    images = torch.rand(4, 3, 128, 128, generator=torch.Generator().manual_seed(0))
    network = with_trained_statistics(ours(name).network, images)
    fused, reference = reparameterized(network), ultralytics_network(f"{name}.yaml").eval()
    with torch.no_grad():
        assert relative_error({0: fused(images)}, {0: network(images)}) < 1e-3
    reference.end2end = network.end2end
    assert count_gflops(network, 128) == pytest.approx(count_gflops(reference, 128), rel=1e-3)
    assert count_parameters(fused) == count_parameters(reference.fuse(verbose=False))


def pool_alike(network, reference):
    """Give the reference's max pools our inputs' rounding. Our network must run first.

    A near tie may otherwise round either way, and send its whole gradient to another cell.
    """
    inputs = []

    def round_as_ours(pool, arguments):
        (x,), our_x = arguments, inputs.pop(0)
        assert relative_error({0: our_x}, {0: x.detach()}) < 1e-3
        return x + (our_x - x).detach()

    for model, hook in (
        (network, lambda pool, arguments: inputs.append(arguments[0].detach())),
        (reference, round_as_ours),
    ):
        for module in model.modules():
            if isinstance(module, torch.nn.MaxPool2d):
                module.register_forward_pre_hook(hook)


def assert_same_loss_and_gradients(detector, reference, batch):
    detector.network.load_state_dict(reference.state_dict())
    detector.to(memory_format=torch.channels_last)
    pool_alike(detector.network, reference)
    terms = detector.loss(batch.images, detector.targets(batch.labels, batch.images))
    expected, _ = reference.train()(as_ultralytics_input(batch))
    expected.sum().backward()
    actual = torch.stack(list(terms.values())) * detector.loss_weight(len(batch.images))
    actual.sum().backward()
    assert (expected > 0).all()
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=0)
    assert relative_error(gradients(detector.network), gradients(reference)) < 2e-3


def with_small_boxes(reference):
    """So that many anchors get real weight."""
    head = reference.model[-1]
    for branch in (*head.cv2, *getattr(head, "one2one_cv2", ())):
        small = -torch.arange(16.0).repeat(4) if head.reg_max > 1 else torch.full((4,), 0.7)
        branch[-1].bias.data = small
    return reference


@pytest.fixture
def crowded_batch(crowded_images):
    (batch,) = batches(crowded_images(384), design("batch=2", "imgsz=384").settings, 1)
    return batch


@pytest.mark.parametrize("name", FAMILIES)
def test_crowded_batches_give_the_loss_and_gradients_of_ultralytics(name, crowded_batch):
    reference = with_small_boxes(ultralytics_network(f"{name}.yaml"))
    assert_same_loss_and_gradients(ours(name, "assigner=widened"), reference, crowded_batch)


def test_yolo26_moves_its_weight_to_the_one_to_one_branch_as_ultralytics_does(crowded_batch):
    reference = with_small_boxes(ultralytics_network("yolo26n.yaml"))
    reference.args.epochs, reference.criterion = 10, reference.init_criterion()
    for _ in range(7):
        reference.criterion.update()
    detector = ours("yolo26n", "assigner=widened", "epochs=10")
    detector.begin_epoch(7)
    assert_same_loss_and_gradients(detector, reference, crowded_batch)


def test_yolov10_trains_with_its_papers_loss_by_default(crowded_batch):
    reference = with_small_boxes(ultralytics_network("yolov10n.yaml"))
    reference.criterion = ultralytics_attribute("utils.loss.E2EDetectLoss")(reference)
    for branch in (reference.criterion.one2many, reference.criterion.one2one):
        branch.assigner.stride_val = 0  # no widening
    assert_same_loss_and_gradients(ours("yolov10n"), reference, crowded_batch)


@pytest.mark.parametrize("name", ["yolov10n", "yolo26n"])
def test_two_branches_predict_as_ultralytics_does_without_nms(name, crowded_batch):
    reference, detector = ultralytics_network(f"{name}.yaml"), ours(name).eval()
    for branch in reference.model[-1].one2one_cv3:
        branch[-1].bias.data[:] = -4
    with_calibrated_norms(reference, crowded_batch.images).end2end = True
    detector.network.load_state_dict(reference.state_dict())
    with torch.no_grad():
        expected = reference(crowded_batch.images)[0]
        actual = torch.stack(detector.predict(crowded_batch.images, 300, 0.001))
    assert actual.shape == expected.shape == (2, 300, 6)
    assert torch.cdist(actual.double(), expected.double()).amin(dim=2).max() < 0.01


def test_the_yaml_of_yolov8n_is_the_built_in_baseline(crowded_batch):
    torch.manual_seed(1)
    built_in, from_yaml = build_detector(design(), 10), ours("yolov8n")
    losses = [
        detector.loss(
            crowded_batch.images, detector.targets(crowded_batch.labels, crowded_batch.images)
        )
        for detector in (built_in, from_yaml)
    ]
    assert losses[0] == losses[1]
    assert count_gflops(built_in.network) == count_gflops(from_yaml.network)
