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
from repro.bench.setting import Setting
from repro.bench.stock_scoring import stock_ap
from repro.bench.timing import Timing, Work, apart, in_turns
from repro.data.split import Split
from repro.detectors.assigner import TOPK, assign, list_candidates
from repro.errors import WorkError
from repro.models.stock import ultralytics_attribute
from repro.models.yolo import REG_MAX, YOLOv8, decode_boxes, make_anchors
from repro.scoring import text_results
from repro.scoring.detections import Detections
from repro.scoring.score import score
from repro.training.trainer import Trainer

Side = Callable[[Setting, str], Work]  # gets ready, in that side's process, what is to be timed


def augmentation(setting: Setting) -> list[Timing]:
    """One batch, from the host to float images on the device. Stock has one worker here."""
    return _compare("augmentation of a batch", _our_augmentation, _stock_augmentation, setting)


def assigner(setting: Setting, network: str) -> list[Timing]:
    """From labels, and every anchor's box and scores, to targets."""
    return _compare("assigner", _our_assigner, _stock_assigner, setting, network)


def step(setting: Setting, network: str) -> list[Timing]:
    """From a batch to new weights and their new average."""
    return _compare("step", _our_step, _stock_step, setting, network)


def scoring(setting: Setting) -> list[Timing]:
    """Matching and AP, as is done each epoch."""
    part = f"scoring {len(_to_score(setting)[1]):,} boxes"
    return _compare(part, _our_scoring, _stock_scoring, setting)


def _compare(
    part: str, ours: Side, stock: Side, setting: Setting, network: str = ""
) -> list[Timing]:
    arguments = setting, network or "baseline"
    with (
        apart(partial(ours, *arguments), setting.device, tuned=True) as our_turn,
        apart(partial(stock, *arguments), setting.device, tuned=False) as stock_turn,
    ):
        ours_took, stock_took = in_turns(our_turn, stock_turn, setting.rounds, warm_ups=2)
    return [Timing(part, "ms", 1000 * ours_took, 1000 * stock_took, network)]


def _our_augmentation(setting: Setting, network: str) -> Callable[[], Batch]:
    augmenter = Augmenter(Pixels(setting.images()[0], setting.device))
    return partial(augmenter.batch, _first_draws(setting, network))


def _stock_augmentation(setting: Setting, network: str) -> Work:
    index, firsts = setting.dataset.index, _first_draws(setting, network).tiles[:, 0]
    images = str(setting.exported / "images" / index.train)
    dataset = stock_side.loader(images, index.classes, setting.imgsz)

    def batch() -> Tensor:
        collated = dataset.collate_fn([dataset[first] for first in firsts])
        return collated["img"].to(setting.device).float() / 255

    return batch


def _our_assigner(setting: Setting, network: str) -> Work:
    labels, strides, boxes, scores = _to_assign(setting, network)
    images, anchor_count, classes = scores.shape

    def targets() -> object:
        listed = list_candidates(labels, setting.imgsz, setting.imgsz, strides, widen=True)
        pairs = listed.to(setting.device)
        own_boxes = boxes.flatten(0, 1).index_select(0, pairs.anchor_index)
        own_scores = scores.flatten().index_select(0, pairs.anchor_index * classes + pairs.label)
        return assign(pairs, own_boxes, own_scores, images * anchor_count)

    return targets


def _stock_assigner(setting: Setting, network: str) -> Work:
    labels, strides, boxes, scores = _to_assign(setting, network)
    rows = torch.from_numpy(np.column_stack([labels.label, labels.boxes])).to(boxes)
    truth = pad_sequence([rows[labels.image == n] for n in range(len(boxes))], batch_first=True)
    real = truth[..., 1:].sum(2, keepdim=True).gt(0).float()
    centres = make_anchors(setting.imgsz, setting.imgsz, strides, setting.device)[:, :2]
    dense = ultralytics_attribute("utils.tal.TaskAlignedAssigner")(
        TOPK, scores.shape[2], 0.5, 6.0, strides
    )
    return partial(dense, scores, boxes, centres, truth[..., :1], truth[..., 1:], real)


@torch.no_grad()
def _to_assign(setting: Setting, network: str) -> tuple[Labels, list[int], Tensor, Tensor]:
    """A batch's labels, the strides, and every anchor's box and scores."""
    (images, labels), device = _first_batch(setting, network), setting.device
    model = YOLOv8(setting.spec(network).model, len(setting.dataset.index.classes)).to(device)
    sides, logits = model.logits(images)
    # Sharpened towards short distances, as they are once training is under way.
    sides = sides - torch.arange(REG_MAX, device=device).repeat(4)
    boxes = decode_boxes(sides, make_anchors(setting.imgsz, setting.imgsz, model.strides, device))
    return labels, model.strides, boxes, logits.sigmoid()


def _our_step(setting: Setting, network: str) -> Work:
    spec = setting.spec(network)
    every_step = spec.settings.model_copy(update={"nominal_batch": spec.settings.batch})
    spec = spec.model_copy(update={"settings": every_step})
    stepper = Trainer(spec, *setting.images(), setting.device, step=setting.step).stepper
    stepper.capture(steps_left=0)
    if stepper.kind != setting.step:
        raise WorkError(f"--step {setting.step} cannot be timed here. Choose another.")
    if stepper.graph:  # which also augments, while stock is handed its batch
        return partial(stepper.step, _first_draws(setting, network))
    return partial(stepper.learner.step, _first_batch(setting, network))


def _stock_step(setting: Setting, network: str) -> Work:
    return stock_side.stepper(_first_batch(setting, network), **setting.stock_arguments(network))


def _our_scoring(setting: Setting, _: str) -> Work:
    return partial(score, *_to_score(setting), "ultralytics-8.4")


def _stock_scoring(setting: Setting, _: str) -> Work:
    return partial(stock_ap, *_to_score(setting))


def _to_score(setting: Setting) -> tuple[Split, Detections]:
    """The detections given, or else four shaky guesses at each object."""
    split = setting.dataset.split(setting.dataset.index.val)
    if setting.detections:
        found = text_results.read(setting.detections, split, None, allow_missing=False)
    else:
        rows, random = np.flatnonzero(split.trainable).repeat(4), np.random.default_rng(0)
        boxes = split.boxes[rows]
        boxes = boxes + np.tile(boxes[:, 2:], 2) * random.uniform(-0.3, 0.3, boxes.shape)
        found = Detections(split.image[rows], boxes, random.random(len(rows)), split.label[rows])
    return split, found.best_first()


def _first_draws(setting: Setting, network: str) -> Draws:
    settings, images = setting.spec(network).settings, setting.dataset.for_training().train_images
    return draw_epoch(settings, images, seed=0, epoch=0)[: settings.batch]


def _first_batch(setting: Setting, network: str) -> Batch:
    return _our_augmentation(setting, network)()
