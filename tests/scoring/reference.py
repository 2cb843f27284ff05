"""The VisDrone toolkit's rules, written naively: one box and one pixel at a time."""

import math

import numpy as np

from repro.data.split import Kind

IOU_THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)


def is_outside_regions(xywh, region_mask):
    height, width = region_mask.shape[0] - 1, region_mask.shape[1] - 1
    x, y, w, h = (max(math.floor(value + 0.5), 1) for value in xywh)
    x, y = min(x, width), min(y, height)
    return region_mask[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() / (w * h) < 0.5


def overlap(det, gt, ignored):
    """IoU of two xywh boxes or, if the gt box is ignored, intersection over the detection."""
    w = min(det[0] + det[2], gt[0] + gt[2]) - max(det[0], gt[0])
    h = min(det[1] + det[3], gt[1] + gt[3]) - max(det[1], gt[1])
    if w <= 0 or h <= 0:
        return 0
    if ignored:
        return w * h / (det[2] * det[3])
    return w * h / (det[2] * det[3] + (gt[2] * gt[3] - w * h))


def match(gts, dets, iou_threshold):
    """(score, is a true positive) for each detection that is not ignored."""
    unmatched = [xywh for xywh, ignored in gts if not ignored]
    ignored_gts = [xywh for xywh, ignored in gts if ignored]
    for xywh, score in sorted(dets, key=lambda det: -det[1]):
        ious = [(overlap(xywh, gt, ignored=False), index) for index, gt in enumerate(unmatched)]
        best_iou, best_index = max(ious, default=(0, None))
        if best_iou >= iou_threshold:
            unmatched.pop(best_index)
            yield score, True
        elif not any(overlap(xywh, gt, ignored=True) >= iou_threshold for gt in ignored_gts):
            yield score, False


def scored_rows(split, detections, image, max_det):
    """The rows of an image's gt boxes and detections that lie outside its ignored regions."""
    width, height = split.sizes[image]
    region_mask = np.zeros((height + 1, width + 1), bool)
    gt_rows = np.flatnonzero(split.image == image)
    for row in gt_rows[split.kind[gt_rows] == Kind.REGION]:
        x, y, w, h = (max(int(value), 1) for value in split.boxes[row])
        region_mask[y : y + h + 1, x : x + w + 1] = True
    det_rows = np.flatnonzero(detections.image == image)
    gt_rows = [row for row in gt_rows if is_outside_regions(split.boxes[row], region_mask)]
    det_rows = [row for row in det_rows if is_outside_regions(detections.boxes[row], region_mask)]
    return gt_rows, det_rows[:max_det]


def class_metrics(images):
    """AP50, AP over all IoU thresholds and AR, from one class's (gts, dets) in each image."""
    num_gt = max(sum(len(gts) for gts, _ in images), 1)
    aps, recalls = [], []
    for iou_threshold in IOU_THRESHOLDS:
        outcomes = []
        for gts, dets in images:
            outcomes += match(gts, dets, iou_threshold)
        tp = [is_tp for _, is_tp in sorted(outcomes, key=lambda outcome: -outcome[0])]
        precision = [sum(tp[: rank + 1]) / (rank + 1) for rank in range(len(tp))]
        aps.append(sum(max(precision[rank:]) for rank, is_tp in enumerate(tp) if is_tp) / num_gt)
        recalls.append(sum(tp) / num_gt)
    return aps[0], np.mean(aps), np.mean(recalls)


def visdrone(split, detections, max_det=500):
    """AP50, mAP50-95 and AR, in percent."""
    rows_by_image = [scored_rows(split, detections, image, max_det) for image in range(len(split))]
    metrics, weights = [], []
    for label in range(len(split.classes)):
        images = []
        for gt_rows, det_rows in rows_by_image:
            gts = [
                (split.boxes[row], split.kind[row] == Kind.IGNORED)
                for row in gt_rows
                if split.label[row] == label
            ]
            dets = [
                (detections.boxes[row], detections.score[row])
                for row in det_rows
                if detections.label[row] == label
            ]
            images.append((gts, dets))
        metrics.append(class_metrics(images))
        weights.append(sum(1 for gts, _ in images if gts))  # the images that show the class
    return 100 * np.average(metrics, axis=0, weights=weights)
