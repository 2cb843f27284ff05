"""Faster R-CNN, Cascade R-CNN and RetinaNet: torchvision's, on our backbones, for small objects."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign, box_iou
from torchvision.ops.feature_pyramid_network import (
    FeaturePyramidNetwork,
    LastLevelMaxPool,
    LastLevelP6P7,
)

from repro.models.cascade import Cascade, Rows
from repro.recipes.choices import BACKBONES
from repro.recipes.design import ModelSpec

# The customary 32 to 512 pixels would leave most VisDrone objects smaller than every anchor.
_ANCHOR_SIZES = (12, 24, 48, 96, 192)
_ASPECTS = ((0.5, 1.0, 2.0),) * len(_ANCHOR_SIZES)
_POOLED = 7
_IOUS_AT_ONCE = 2**22


class Pyramid(nn.Module):
    """A backbone with FPN (Lin et al., 2017): P2 to P6, or from `finest` = 3, P3 to P7."""

    def __init__(self, spec: ModelSpec, finest: int) -> None:
        super().__init__()
        self.body = BACKBONES[spec.backbone](spec)
        self.finest, self.out_channels = finest, 64 if spec.slim else 256
        width = self.out_channels
        extra = LastLevelMaxPool() if finest == 2 else LastLevelP6P7(width, width)
        self.fpn = FeaturePyramidNetwork(self.body.widths[finest - 2 :], width, extra)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = enumerate(self.body(images), start=2)
        return self.fpn({f"p{level}": x for level, x in maps if level >= self.finest})


class _AsGiven(GeneralizedRCNNTransform):
    """Images come at their size already, and the backbone standardises them."""

    def __init__(self) -> None:
        super().__init__(0, 0, image_mean=[0.0] * 3, image_std=[1.0] * 3)

    def resize(self, image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
        return image, target


def _anchor_iou(boxes: Tensor, anchors: Tensor) -> Tensor:
    """`box_iou`, a few boxes at a time. In one piece it takes 3 GB on VisDrone's fullest image."""
    iou = boxes.new_empty(len(boxes), len(anchors))
    at_once = max(_IOUS_AT_ONCE // len(anchors), 1)
    for start in range(0, len(boxes), at_once):
        iou[start : start + at_once] = box_iou(boxes[start : start + at_once], anchors)
    return iou


class _RetinaNet(RetinaNet):
    """Torchvision's has no `box_similarity` to replace."""

    def compute_loss(self, targets: Rows, head_outputs: Any, anchors: list[Tensor]) -> Any:
        matches = [
            self.proposal_matcher(_anchor_iou(target["boxes"], image_anchors))
            if len(target["boxes"])
            else torch.full_like(image_anchors[:, 0], -1, dtype=torch.int64)
            for target, image_anchors in zip(targets, anchors, strict=True)
        ]
        return self.head.compute_loss(targets, head_outputs, anchors, matches)


def faster_rcnn(spec: ModelSpec, classes: int) -> nn.Module:
    """Ren et al., 2015. Its label 0 is the background."""
    pyramid, share = Pyramid(spec, finest=2), 4 if spec.slim else 1
    network = FasterRCNN(
        pyramid,
        rpn_anchor_generator=AnchorGenerator([(size,) for size in _ANCHOR_SIZES], _ASPECTS),
        rpn_pre_nms_top_n_train=2000 // share**2,
        rpn_post_nms_top_n_train=2000 // share**2,
        rpn_pre_nms_top_n_test=1000 // share**2,
        rpn_post_nms_top_n_test=1000 // share**2,
        box_roi_pool=MultiScaleRoIAlign(["p2", "p3", "p4", "p5"], _POOLED, sampling_ratio=2),
        box_batch_size_per_image=512 // share**2,
        **_box_branch(spec, pyramid.out_channels, classes),
    )
    network.rpn.box_similarity = _anchor_iou
    network.transform = _AsGiven()
    return network


def cascade_rcnn(spec: ModelSpec, classes: int) -> nn.Module:
    """Cai and Vasconcelos, 2018: Faster R-CNN with two more stages."""
    network: Any = faster_rcnn(spec, classes)
    later = [_box_branch(spec, network.backbone.out_channels, classes) for _ in range(2)]
    network.roi_heads = Cascade(network.roi_heads, later)
    return network


def retinanet(spec: ModelSpec, classes: int) -> nn.Module:
    """Lin et al., 2017, with P6 made from P5."""
    sizes = [tuple(size * 2 ** (third / 3) for third in range(3)) for size in _ANCHOR_SIZES]
    network = _RetinaNet(
        Pyramid(spec, finest=3), classes, anchor_generator=AnchorGenerator(sizes, _ASPECTS)
    )
    network.transform = _AsGiven()
    return network


def _box_branch(spec: ModelSpec, width: int, classes: int) -> dict[str, nn.Module]:
    hidden = 256 if spec.slim else 1024
    return {
        "box_head": TwoMLPHead(width * _POOLED**2, hidden),
        "box_predictor": FastRCNNPredictor(hidden, classes + 1),
    }
