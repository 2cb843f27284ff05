"""The parts that are timed a call at a time, on the same inputs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from repro.augment.augmenter import Augmenter
from repro.augment.batch import Batch, Labels
from repro.augment.draws import Draws, draw_epoch
from repro.augment.pixels import Pixels
from repro.bench import stock_side
from repro.bench.config import BenchConfig
from repro.bench.stock_scoring import stock_ap
from repro.bench.timing import Timing, Work, median_seconds, subprocess_timer
from repro.data.split import Split
from repro.detectors.assigner import ALPHA, BETA, TOPK, assign, list_candidates
from repro.detectors.yolo import build_network
from repro.errors import WorkError
from repro.models.stock import ultralytics_attribute
from repro.models.yolo import decode_boxes, make_anchors
from repro.scoring import text_results
from repro.scoring.detections import Detections
from repro.scoring.score import score
from repro.training.trainer import Trainer

Setup = Callable[[BenchConfig, str], Work]  # runs in a side's process, and returns what to time


def augmentation(config: BenchConfig) -> list[Timing]:
    """One batch, from the host to float images on the device. Ultralytics gets one worker."""
    return _compare("augmentation of a batch", _our_augmentation, _stock_augmentation, config)


def assigner(config: BenchConfig, network: str) -> list[Timing]:
    """Task-aligned assignment: from labels and every anchor's predictions to targets."""
    return _compare("assigner", _our_assigner, _stock_assigner, config, network)


def step(config: BenchConfig, network: str) -> list[Timing]:
    """One batch's forward and backward pass, optimizer step and EMA update."""
    return _compare("step", _our_step, _stock_step, config, network)


def scoring(config: BenchConfig) -> list[Timing]:
    """Matching and AP, as in each epoch's validation."""
    part = f"scoring {len(_scoring_inputs(config)[1]):,} boxes"
    return _compare(part, _our_scoring, _stock_scoring, config)


def _compare(
    part: str, ours: Setup, stock: Setup, config: BenchConfig, network: str = ""
) -> list[Timing]:
    arguments = config, network or "baseline"
    with (
        subprocess_timer(partial(ours, *arguments), config.device, tuned=True) as time_ours,
        subprocess_timer(partial(stock, *arguments), config.device, tuned=False) as time_stock,
    ):
        our_seconds, stock_seconds = median_seconds(
            time_ours, time_stock, config.rounds, warmup_rounds=2
        )
    return [Timing(part, "ms", 1000 * our_seconds, 1000 * stock_seconds, network)]


def _our_augmentation(config: BenchConfig, network: str) -> Callable[[], Batch]:
    augmenter = Augmenter(Pixels(config.images()[0], config.device))
    return partial(augmenter.batch, _first_draws(config, network))


def _stock_augmentation(config: BenchConfig, network: str) -> Work:
    index = config.dataset.index
    image_indices = _first_draws(config, network).tiles[:, 0]
    images = str(config.yolo_export / "images" / index.train)
    dataset = stock_side.cached_dataset(images, index.classes, config.imgsz)

    def batch() -> Tensor:
        collated = dataset.collate_fn([dataset[image_index] for image_index in image_indices])
        return collated["img"].to(config.device).float() / 255

    return batch


def _our_assigner(config: BenchConfig, network: str) -> Work:
    labels, strides, boxes, scores = _assigner_inputs(config, network)
    images, anchor_count, classes = scores.shape

    def targets() -> object:
        candidates = list_candidates(labels, config.imgsz, config.imgsz, strides, widen=True)
        pairs = candidates.to(config.device)
        pred_boxes = boxes.flatten(0, 1).index_select(0, pairs.anchor_index)
        pred_scores = scores.flatten().index_select(0, pairs.anchor_index * classes + pairs.label)
        return assign(pairs, pred_boxes, pred_scores, images * anchor_count)

    return targets


def _stock_assigner(config: BenchConfig, network: str) -> Work:
    labels, strides, boxes, scores = _assigner_inputs(config, network)
    rows = torch.from_numpy(np.column_stack([labels.label, labels.boxes])).to(boxes)
    gt = pad_sequence([rows[labels.image == n] for n in range(len(boxes))], batch_first=True)
    gt_labels, gt_boxes = gt[..., :1], gt[..., 1:]
    mask_gt = gt_boxes.sum(2, keepdim=True).gt(0).float()
    anchor_points = make_anchors(config.imgsz, config.imgsz, strides, config.device)[:, :2]
    stock_assigner = ultralytics_attribute("utils.tal.TaskAlignedAssigner")(
        topk=TOPK, num_classes=scores.shape[2], alpha=ALPHA, beta=BETA, stride=strides
    )
    return partial(stock_assigner, scores, boxes, anchor_points, gt_labels, gt_boxes, mask_gt)


@torch.no_grad()
def _assigner_inputs(config: BenchConfig, network: str) -> tuple[Labels, list[int], Tensor, Tensor]:
    """A batch's labels, the strides, and every anchor's box and scores."""
    images, labels = _first_batch(config, network)
    device = config.device
    model = build_network(config.spec(network), len(config.dataset.index.classes)).to(device)
    box_logits, class_logits = model.logits(images)
    # Sharpened towards short distances, as they are once training is under way.
    box_logits = box_logits - torch.arange(box_logits.shape[2] // 4, device=device).repeat(4)
    boxes = decode_boxes(box_logits, model.anchors(images))
    return labels, model.strides, boxes, class_logits.sigmoid()


def _our_step(config: BenchConfig, network: str) -> Work:
    spec = config.spec(network)
    no_accumulation = spec.settings.model_copy(update={"nominal_batch": spec.settings.batch})
    spec = spec.model_copy(update={"settings": no_accumulation})
    stepper = Trainer(spec, *config.images(), config.device, step=config.step).stepper
    stepper.capture(steps_left=0)
    if stepper.kind != config.step:
        raise WorkError(f"--step {config.step} does not work on this device. Choose another.")
    if stepper.graph:  # the graph also augments, while ultralytics gets its batch ready-made
        return partial(stepper.step, _first_draws(config, network))
    return partial(stepper.learner.step, _first_batch(config, network))


def _stock_step(config: BenchConfig, network: str) -> Work:
    return stock_side.make_step(_first_batch(config, network), **config.stock_arguments(network))


def _our_scoring(config: BenchConfig, _: str) -> Work:
    return partial(score, *_scoring_inputs(config), "ultralytics-8.4")


def _stock_scoring(config: BenchConfig, _: str) -> Work:
    return partial(stock_ap, *_scoring_inputs(config))


def _scoring_inputs(config: BenchConfig) -> tuple[Split, Detections]:
    """The val split and `--detections`, or else four jittered copies of each ground-truth box."""
    split = config.dataset.split(config.dataset.index.val)
    if config.detections:
        detections = text_results.read(config.detections, split, None, allow_missing=False)
    else:
        rng = np.random.default_rng(0)
        rows = np.flatnonzero(split.trainable).repeat(4)
        boxes = split.boxes[rows]
        boxes = boxes + np.tile(boxes[:, 2:], 2) * rng.uniform(-0.3, 0.3, boxes.shape)
        detections = Detections(split.image[rows], boxes, rng.random(len(rows)), split.label[rows])
    return split, detections.sorted_by_score()


def _first_draws(config: BenchConfig, network: str) -> Draws:
    settings = config.spec(network).settings
    num_images = config.dataset.for_training().train_images
    return draw_epoch(settings, num_images, seed=0, epoch=0)[: settings.batch]


def _first_batch(config: BenchConfig, network: str) -> Batch:
    return _our_augmentation(config, network)()
