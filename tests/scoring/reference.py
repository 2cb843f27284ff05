"""The VisDrone toolkit's rules, one box and one pixel at a time."""

import math

import numpy as np

from repro.data.split import Kind


def survives(box, mask):
    height, width = mask.shape[0] - 1, mask.shape[1] - 1
    x, y, w, h = (max(math.floor(value + 0.5), 1) for value in box)
    x, y = min(x, width), min(y, height)
    return mask[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() / (w * h) < 0.5


def overlap(box, other, ignored):
    w = min(box[0] + box[2], other[0] + other[2]) - max(box[0], other[0])
    h = min(box[1] + box[3], other[1] + other[3]) - max(box[1], other[1])
    if w <= 0 or h <= 0:
        return 0
    return w * h / (box[2] * box[3] + (0 if ignored else other[2] * other[3] - w * h))


def outcomes(truths, found, threshold):
    """(score, hit) of each detection that counts."""
    free = [box for box, ignored in truths if not ignored]
    for box, score in sorted(found, key=lambda one: -one[1]):
        overlaps = [(overlap(box, other, False), place) for place, other in enumerate(free)]
        if overlaps and max(overlaps)[0] >= threshold:
            free.pop(max(overlaps)[1])
            yield score, True
        elif not any(
            overlap(box, other, True) >= threshold for other, ignored in truths if ignored
        ):
            yield score, False


def visdrone(split, detections, cap=500):
    """AP50, AP and AR, in percent."""
    images = []
    for index, (width, height) in enumerate(split.sizes):
        mask = np.zeros((height + 1, width + 1), bool)
        rows = np.flatnonzero(split.image == index)
        for row in rows[split.kind[rows] == Kind.REGION]:
            x, y, w, h = (max(int(value), 1) for value in split.boxes[row])
            mask[y : y + h + 1, x : x + w + 1] = True
        own = np.flatnonzero(detections.image == index)
        images.append(
            (
                [row for row in rows if survives(split.boxes[row], mask)],
                [row for row in own if survives(detections.boxes[row], mask)][:cap],
            )
        )
    figures = []
    for label in range(len(split.classes)):
        pairs = [
            (
                [
                    (split.boxes[n], split.kind[n] == Kind.IGNORED)
                    for n in rows
                    if split.label[n] == label
                ],
                [
                    (detections.boxes[n], detections.score[n])
                    for n in own
                    if detections.label[n] == label
                ],
            )
            for rows, own in images
        ]
        objects, aps, recalls = max(sum(len(truths) for truths, _ in pairs), 1), [], []
        for threshold in (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95):
            ranked = [one for pair in pairs for one in outcomes(*pair, threshold)]
            hits = [hit for _, hit in sorted(ranked, key=lambda one: -one[0])]
            precision = [sum(hits[: n + 1]) / (n + 1) for n in range(len(hits))]
            aps.append(sum(max(precision[n:]) for n, hit in enumerate(hits) if hit) / objects)
            recalls.append(sum(hits) / objects)
        figures += [(aps[0], np.mean(aps), np.mean(recalls))] * sum(
            bool(truths) for truths, _ in pairs
        )
    return 100 * np.mean(figures, axis=0)
