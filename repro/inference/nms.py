"""Class-wise non-maximum suppression (NMS) of a whole batch at once, with no time limit.

The plain algorithm walks an image's boxes by falling score, and keeps each unless a kept box of its
class has an IoU with it above the threshold. Only a higher score can suppress, so here boxes are
taken a block at a time, and the rest are never looked at once `max_det` are kept. torchvision's NMS
does neither, and takes a second to import.
"""

import torch
from torch import Tensor

_BLOCK_SIZE = 192


def batched_nms(
    detections: Tensor, valid: Tensor, iou_threshold: float, max_det: int
) -> list[Tensor]:
    """For each image, up to `max_det` rows of `detections` that survive NMS, in their order.

    `detections` is (images, n, 6): xyxy, score and label, by falling score. `valid` is (images, n),
    and false for the padding at the end of an image's rows.
    """
    kept = detections.new_zeros(len(detections), max_det + 1, 6)  # the last row is for discards
    counts = torch.zeros_like(valid.sum(1))
    for start in range(0, detections.shape[1], _BLOCK_SIZE):
        block = detections[:, start : start + _BLOCK_SIZE]
        eligible = valid[:, start : start + _BLOCK_SIZE]
        if not (eligible[:, 0] & (counts < max_det)).any():
            break
        if start:  # drop what the boxes kept from earlier blocks suppress
            max_iou = _same_class_iou(kept[:, : int(counts.max())], block).amax(1)
            eligible = eligible & (max_iou <= iou_threshold)

        # Cluster-NMS: only kept boxes suppress, so repeat until the keep mask is stable.
        # iou[:, i, j] is 0 unless box i comes before box j.
        iou = _same_class_iou(block, block).triu_(1)
        previous_keep, keep = ~eligible, eligible
        while not torch.equal(previous_keep, keep):
            max_iou = (iou * keep[..., None].float()).amax(1)
            previous_keep, keep = keep, eligible & (max_iou <= iou_threshold)

        output_row = (counts[:, None] + keep.cumsum(1) - 1).where(keep, max_det).clamp(max=max_det)
        kept.scatter_(1, output_row[..., None].expand_as(block), block)
        counts = (counts + keep.sum(1)).clamp(max=max_det)
    return [rows[:count] for rows, count in zip(kept, counts.tolist(), strict=True)]


def _same_class_iou(detections1: Tensor, detections2: Tensor) -> Tensor:
    """From (images, n, 6) and (images, m, 6), the (images, n, m) IoU, or 0 where labels differ."""
    a = detections1.permute(2, 0, 1)[..., None]  # (6, images, n, 1)
    b = detections2.permute(2, 0, 1).contiguous()[:, :, None]  # (6, images, 1, m)
    wh = torch.minimum(a[2:4], b[2:4]).sub_(torch.maximum(a[:2], b[:2])).clamp_(min=0)
    intersection = wh[0].mul_(wh[1])
    intersection.mul_(torch.eq(a[5], b[5], out=wh[1]))  # as floats, in memory that is now free
    union = ((a[2:4] - a[:2]).prod(0) + (b[2:4] - b[:2]).prod(0)).sub_(intersection)
    return intersection.div_(union).nan_to_num_()
