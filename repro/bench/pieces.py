"""The parts that are timed inside this process, on the same inputs."""

from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from repro.arrays import bounds, corners
from repro.bench import stock_side
from repro.bench.setting import Setting
from repro.bench.timing import Timing, in_turns
from repro.data.split import Kind, Split
from repro.models.stock import peer
from repro.models.yolo import YOLOv8, anchors, decode
from repro.scoring import text_results
from repro.scoring.detections import Detections
from repro.scoring.evaluation import cap_size
from repro.scoring.protocols import PROTOCOLS
from repro.scoring.score import score
from repro.training.assigner import TOP, Candidates, assign, list_candidates
from repro.training.augment import Augmenter
from repro.training.draws import Draws, draw_epoch
from repro.training.machine import to_device
from repro.training.pixels import Pixels


def augmentation(setting: Setting) -> list[Timing]:
    """One batch, up to float images on the device. Stock has one worker here."""
    augmenter, draws = _first_batch(setting, "baseline")
    index = setting.dataset.index
    images = str(setting.exported / "images" / index.train)
    dataset = stock_side.loader(images, index.classes, setting.imgsz)

    def stock() -> object:
        batch = dataset.collate_fn([dataset[first] for first in draws.tiles[:, 0]])
        return batch["img"].to(setting.device).float() / 255

    times = in_turns(lambda: augmenter.batch(draws), stock, 3 * setting.rounds)
    return [Timing("augmentation of a batch", "ms", *_milliseconds(times))]


@torch.no_grad()
def assigner(setting: Setting, network: str) -> list[Timing]:
    """From labels, and every anchor's box and scores, to targets."""
    augmenter, draws = _first_batch(setting, network)
    (images, labels), size, device = augmenter.batch(draws), setting.imgsz, setting.device
    classes = len(setting.dataset.index.classes)
    model = YOLOv8(setting.spec(network).model, classes).to(device)
    sides, logits = model.logits(images)
    grid = anchors(size, size, model.strides, device)
    # Sharpened towards short distances, as they are once training is under way.
    sides = sides - torch.arange(16, device=device).repeat(4)
    boxes, scores = torch.stack([decode(own, grid) for own in sides]), logits.sigmoid()

    def ours() -> object:
        listed = list_candidates(labels, size, size, model.strides, widen=True)
        pairs = Candidates(*(to_device(column, device) for column in listed))
        own_boxes = boxes.flatten(0, 1).index_select(0, pairs.cell)
        own_scores = scores.flatten().index_select(0, pairs.cell * classes + pairs.label)
        return assign(pairs, own_boxes, own_scores, len(images) * len(grid))

    rows = torch.from_numpy(np.column_stack([labels.label, labels.boxes])).float().to(device)
    truth = pad_sequence([rows[labels.image == n] for n in range(len(images))], batch_first=True)
    dense = peer("utils.tal.TaskAlignedAssigner")(TOP, classes, 0.5, 6.0, model.strides)
    real = truth[..., 1:].sum(2, keepdim=True).gt(0).float()
    arguments = scores, boxes, grid[:, :2], truth[..., :1], truth[..., 1:], real
    times = in_turns(ours, lambda: dense(*arguments), setting.rounds)
    return [Timing("assigner", "ms", *_milliseconds(times), network)]


def scoring(setting: Setting) -> list[Timing]:
    """Matching and AP, as is done each epoch."""
    split = setting.dataset.split(setting.dataset.index.val)
    if setting.detections:
        found = text_results.read(setting.detections, split, None, allow_missing=False)
    else:
        found = _made_up(split)
    protocol, found = "ultralytics-8.4", found.best_first()
    times = in_turns(
        lambda: score(split, found, protocol), lambda: stock_ap(split, found), setting.rounds
    )
    return [Timing(f"scoring {len(found):,} boxes", "ms", *_milliseconds(times))]


def stock_ap(split: Split, found: Detections) -> tuple[np.ndarray, ...]:
    """Stock's own matching and AP, of detections that are best first: AP, P and R by class."""
    objects = split.kind == Kind.OBJECT
    cap = cap_size(split, PROTOCOLS["ultralytics-8.4"].cap)
    truth, boxes = (
        torch.from_numpy(corners(one)).float() for one in (split.boxes[objects], found.boxes)
    )
    true_label, label = torch.from_numpy(split.label[objects]), torch.from_numpy(found.label)
    validator = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10))
    match, overlap = (
        peer("engine.validator.BaseValidator").match_predictions,
        peer("utils.metrics.box_iou"),
    )
    true_starts, starts = bounds(split.image[objects], len(split)), bounds(found.image, len(split))
    hits, kept = [], []
    for index in range(len(split)):
        true = slice(*true_starts[index : index + 2])
        own = slice(starts[index], min(starts[index + 1], starts[index] + cap))
        kept.append(np.arange(own.start, own.stop))
        if true.start < true.stop:
            hits.append(
                match(validator, label[own], true_label[true], overlap(truth[true], boxes[own]))
            )
        else:
            hits.append(torch.zeros(len(kept[-1]), 10, dtype=torch.bool))
    scored = found[np.concatenate(kept)]
    arguments = torch.cat(hits).numpy(), scored.score, scored.label, true_label.numpy()
    _, _, precision, recall, _, ap, *_ = peer("utils.metrics.ap_per_class")(*arguments)
    return ap, precision, recall


def _made_up(split: Split) -> Detections:
    """Four shaky guesses at each object."""
    rows, random = np.flatnonzero(split.trainable).repeat(4), np.random.default_rng(0)
    boxes = split.boxes[rows]
    boxes = boxes + np.tile(boxes[:, 2:], 2) * random.uniform(-0.3, 0.3, boxes.shape)
    return Detections(split.image[rows], boxes, random.random(len(rows)), split.label[rows])


def _first_batch(setting: Setting, network: str) -> tuple[Augmenter, Draws]:
    settings, images = setting.spec(network).settings, setting.training_images
    draws = draw_epoch(settings, len(images.split), seed=0, epoch=0)
    return Augmenter(Pixels(images, setting.device)), draws[: settings.batch]


def _milliseconds(seconds: tuple[float, float]) -> tuple[float, float]:
    return 1000 * seconds[0], 1000 * seconds[1]
