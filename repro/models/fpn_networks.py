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

from repro.models.cascade import CascadeRoIHeads, Instances
from repro.recipes.design import ModelSpec

# The customary 32 to 512 pixels would leave most VisDrone objects smaller than every anchor.
_ANCHOR_SIZES = (12, 24, 48, 96, 192)
_ASPECT_RATIOS = ((0.5, 1.0, 2.0),) * len(_ANCHOR_SIZES)
_ROI_SIZE = 7
_IOUS_PER_CHUNK = 2**22


class BackboneWithFPN(nn.Module):
    """A backbone with FPN (Lin et al., 2017): P2 to P6, or from `min_level` = 3, P3 to P7."""

    def __init__(self, spec: ModelSpec, min_level: int) -> None:
        super().__init__()
        self.body = spec.piece("backbone")(spec)
        self.min_level = min_level
        self.out_channels = channels = 64 if spec.slim else 256
        extra_levels = LastLevelMaxPool() if min_level == 2 else LastLevelP6P7(channels, channels)
        self.fpn = FeaturePyramidNetwork(self.body.widths[min_level - 2 :], channels, extra_levels)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = enumerate(self.body(images), start=2)
        return self.fpn({f"p{level}": x for level, x in features if level >= self.min_level})


class _IdentityTransform(GeneralizedRCNNTransform):
    """Images are resized already, and the backbone normalises them."""

    def __init__(self) -> None:
        super().__init__(0, 0, image_mean=[0.0] * 3, image_std=[1.0] * 3)

    def resize(self, image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
        return image, target


def _anchor_iou(gt_boxes: Tensor, anchors: Tensor) -> Tensor:
    """`box_iou` in chunks of gt boxes. Whole, it takes 3 GB on VisDrone's most crowded image."""
    iou = gt_boxes.new_empty(len(gt_boxes), len(anchors))
    chunk = max(_IOUS_PER_CHUNK // len(anchors), 1)
    for start in range(0, len(gt_boxes), chunk):
        iou[start : start + chunk] = box_iou(gt_boxes[start : start + chunk], anchors)
    return iou


class _RetinaNet(RetinaNet):
    """Matches anchors with `_anchor_iou`. Torchvision's has no `box_similarity` to replace."""

    def compute_loss(self, targets: Instances, head_outputs: Any, anchors: list[Tensor]) -> Any:
        matches = []
        for target, image_anchors in zip(targets, anchors, strict=True):
            if len(target["boxes"]):
                matches.append(self.proposal_matcher(_anchor_iou(target["boxes"], image_anchors)))
            else:  # every anchor is background
                matches.append(torch.full_like(image_anchors[:, 0], -1, dtype=torch.int64))
        return self.head.compute_loss(targets, head_outputs, anchors, matches)


def faster_rcnn(spec: ModelSpec, classes: int) -> nn.Module:
    """Ren et al., 2015. Its label 0 is the background."""
    backbone = BackboneWithFPN(spec, min_level=2)
    proposal_divisor = 16 if spec.slim else 1
    network = FasterRCNN(
        backbone,
        rpn_anchor_generator=AnchorGenerator([(size,) for size in _ANCHOR_SIZES], _ASPECT_RATIOS),
        rpn_pre_nms_top_n_train=2000 // proposal_divisor,
        rpn_post_nms_top_n_train=2000 // proposal_divisor,
        rpn_pre_nms_top_n_test=1000 // proposal_divisor,
        rpn_post_nms_top_n_test=1000 // proposal_divisor,
        box_roi_pool=MultiScaleRoIAlign(["p2", "p3", "p4", "p5"], _ROI_SIZE, sampling_ratio=2),
        box_batch_size_per_image=512 // proposal_divisor,
        **_box_branch(spec, backbone.out_channels, classes),
    )
    network.rpn.box_similarity = _anchor_iou
    network.transform = _IdentityTransform()
    return network


def cascade_rcnn(spec: ModelSpec, classes: int) -> nn.Module:
    """Cai and Vasconcelos, 2018: Faster R-CNN with two more stages."""
    network: Any = faster_rcnn(spec, classes)
    later_branches = [_box_branch(spec, network.backbone.out_channels, classes) for _ in range(2)]
    network.roi_heads = CascadeRoIHeads(network.roi_heads, later_branches)
    return network


def retinanet(spec: ModelSpec, classes: int) -> nn.Module:
    """Lin et al., 2017, with P6 made from P5."""
    octave_scales = (1.0, 2 ** (1 / 3), 2 ** (2 / 3))
    sizes = [tuple(size * scale for scale in octave_scales) for size in _ANCHOR_SIZES]
    network = _RetinaNet(
        BackboneWithFPN(spec, min_level=3),
        classes,
        anchor_generator=AnchorGenerator(sizes, _ASPECT_RATIOS),
    )
    network.transform = _IdentityTransform()
    return network


def _box_branch(spec: ModelSpec, in_channels: int, classes: int) -> dict[str, nn.Module]:
    hidden_features = 256 if spec.slim else 1024
    return {
        "box_head": TwoMLPHead(in_channels * _ROI_SIZE**2, hidden_features),
        "box_predictor": FastRCNNPredictor(hidden_features, classes + 1),
    }
