"""Running a detection head, stock or the user's, for its raw output in one layout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from repro.models.stock import Detect


class Logits(NamedTuple):
    """A branch's raw output. Anchors run level by level, and row by row."""

    box_logits: Tensor  # (images, anchors, 4 * reg_max): left, top, right, bottom
    class_logits: Tensor  # (images, anchors, classes)


class HeadOutput(NamedTuple):
    branches: list[Logits]  # one-to-many, then one-to-one if there is one
    maps: list[Tensor]  # one for each level, of its height and width


class HeadError(Exception):
    """A head's output is in no form that the YOLO loss reads."""


def run_head(head: Any, features: list[Tensor]) -> HeadOutput:
    """A user's head runs its own `forward`, and must be set to give its training output."""
    if runs_as_stock(head):
        return HeadOutput(_stock_branches(head, features), features)
    output = head_forward(head)(list(features))  # it may write into the list
    is_dual = isinstance(output, dict) and "one2one" in output
    outputs = [output.get("one2many"), output["one2one"]] if is_dual else [output]
    # A fused head may give nothing for its one-to-many branch.
    parsed = [_parse_branch(branch, head) for branch in outputs if _is_given(branch)]
    if not parsed:
        raise HeadError("it gives no output.")
    return HeadOutput([logits for logits, _ in parsed], parsed[0][1])


def head_forward(head: Any) -> Callable[[list[Tensor]], Any]:
    """Before 8.4, `Detect.forward` left a head with two branches to its `forward_end2end`."""
    is_old = type(head).forward is Detect.forward and hasattr(head, "forward_end2end")
    return head.forward_end2end if is_old and hasattr(head, "one2one_cv2") else head


def runs_as_stock(head: nn.Module) -> bool:
    methods = ("forward", "forward_head", "one2many", "one2one")
    inherited = (getattr(type(head), name, None) is getattr(Detect, name) for name in methods)
    return all(inherited) and head_forward(head) is head


def _stock_branches(head: Any, features: list[Tensor]) -> list[Logits]:
    """What `Detect.forward` computes, but left channels-last, which saves transposing it."""
    branches = []
    for prefix in ("", "one2one_"):
        box_head, class_head = (getattr(head, prefix + name, None) for name in ("cv2", "cv3"))
        if box_head is not None and class_head is not None:
            if prefix:  # only the one-to-many branch trains the backbone
                features = [x.detach() for x in features]
            box_maps = [layer(x) for layer, x in zip(box_head, features, strict=True)]
            class_maps = [layer(x) for layer, x in zip(class_head, features, strict=True)]
            branches.append(Logits(_per_anchor(box_maps), _per_anchor(class_maps)))
    return branches


def _is_given(branch: Any) -> bool:
    return isinstance(branch, Tensor) or bool(branch)


def _parse_branch(output: Any, head: Any) -> tuple[Logits, list[Tensor]]:
    if isinstance(output, dict) and {"boxes", "scores", "feats"} <= output.keys():  # from 8.4
        logits = Logits(output["boxes"].transpose(1, 2), output["scores"].transpose(1, 2))
        return logits, list(output["feats"])
    if isinstance(output, list | tuple) and all(map(_is_map, output)):
        if not hasattr(head, "nc"):
            raise HeadError("it needs an attribute `nc`, its number of classes.")
        both = _per_anchor(list(output))
        return Logits(both[..., : -head.nc], both[..., -head.nc :]), list(output)
    raise HeadError(
        "in training it must give a list of (batch, 4 * reg_max + nc, h, w) maps; a dict of "
        "`boxes`, `scores` and `feats`; or a dict of `one2many` and `one2one`, each one of those."
    )


def _is_map(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim == 4


def _per_anchor(maps: list[Tensor]) -> Tensor:
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], dim=1)
