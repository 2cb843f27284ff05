"""Non-maximum suppression of a whole batch at once, with no clock in it.

A box can be suppressed only by a better one. So boxes are taken a block at a time, and the tail is
never looked at once the head has given enough survivors. torchvision's NMS does neither, and takes
a second to import.
"""

import torch
from torch import Tensor

_BLOCK = 192


def batched_nms(rows: Tensor, valid: Tensor, overlap: float, max_det: int) -> list[Tensor]:
    """Each image's best survivors, class by class.

    `rows` is (images, n, 6): corners, score and label, best first. `real` is false for padding.
    """
    kept = rows.new_zeros(len(rows), max_det + 1, 6)  # the last row takes all that is not kept
    counts = torch.zeros_like(valid.sum(1))
    for start in range(0, rows.shape[1], _BLOCK):
        block, alive = rows[:, start : start + _BLOCK], valid[:, start : start + _BLOCK]
        if not (alive[:, 0] & (counts < max_det)).any():
            break
        if start:
            alive = alive & (_overlaps(kept[:, : int(counts.max())], block).amax(1) <= overlap)
        # Only a box that stands suppresses. Each pass settles one more link of every chain.
        by_better, before, standing = _overlaps(block, block).triu_(1), ~alive, alive
        while not torch.equal(before, standing):
            worst = (by_better * standing[..., None].float()).amax(1)
            before, standing = standing, alive & (worst <= overlap)
        places = (
            (counts[:, None] + standing.cumsum(1) - 1).where(standing, max_det).clamp(max=max_det)
        )
        kept.scatter_(1, places[..., None].expand_as(block), block)
        counts = (counts + standing.sum(1)).clamp(max=max_det)
    return [own[:count] for own, count in zip(kept, counts.tolist(), strict=True)]


def _overlaps(some: Tensor, others: Tensor) -> Tensor:
    """(images, some, others): IoU, or 0 for boxes of different classes."""
    a, b = some.permute(2, 0, 1)[..., None], others.permute(2, 0, 1).contiguous()[:, :, None]
    sides = torch.minimum(a[2:4], b[2:4]).sub_(torch.maximum(a[:2], b[:2])).clamp_(min=0)
    shared = sides[0].mul_(sides[1]).mul_(torch.eq(a[5], b[5], out=sides[1]))
    union = ((a[2:4] - a[:2]).prod(0) + (b[2:4] - b[:2]).prod(0)).sub_(shared)
    return shared.div_(union).nan_to_num_()
