"""A YOLOv8 network, put together from the choices in a `ModelSpec`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from repro.models.stock import Detect
from repro.recipes.choices import ATTENTIONS, BACKBONES, NECKS, POOLINGS, SCALES
from repro.recipes.design import ModelSpec

REG_MAX = 16  # each side of a box is a distribution over distances of 0 to 15 strides


class Logits(NamedTuple):
    """The head's raw output. Anchors run level by level, finest first, and row by row."""

    box_logits: Tensor  # (images, anchors, 4 * REG_MAX): left, top, right, bottom
    class_logits: Tensor  # (images, anchors, classes)


class Head(Detect):
    legacy = True  # YOLOv8's class branch, not the depthwise one of later YOLOs


class YOLOv8(nn.Module):
    def __init__(self, spec: ModelSpec, classes: int) -> None:
        super().__init__()
        spec = spec.resolved()
        self.backbone = BACKBONES[spec.backbone](spec)
        channels = dict(zip((2, 3, 4, 5), self.backbone.widths, strict=True))
        p5_channels = SCALES[spec.scale].channels[5]
        self.pooling = POOLINGS[spec.pooling](channels[5], p5_channels)
        self.neck = NECKS[spec.neck](spec, channels | {5: p5_channels})
        attention = ATTENTIONS[spec.attention]
        self.attention = nn.ModuleList(map(attention, self.neck.out_channels))
        self.head = Head(classes, REG_MAX, ch=self.neck.out_channels)
        self.strides = [2**level for level in self.neck.levels]
        self.head.stride = torch.tensor(self.strides, dtype=torch.float32)
        self.head.bias_init()
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eps, module.momentum = 0.001, 0.03

    def features(self, images: Tensor) -> list[Tensor]:
        """The head's inputs, for RGB images in [0, 1] whose sides are multiples of 32."""
        maps = dict(enumerate(self.backbone(images), start=2))
        maps[5] = self.pooling(maps[5])
        return [attend(x) for attend, x in zip(self.attention, self.neck(maps), strict=True)]

    def logits(self, images: Tensor) -> Logits:
        features = self.features(images)

        def per_anchor(branches: nn.ModuleList) -> Tensor:
            maps = (branch(x) for branch, x in zip(branches, features, strict=True))
            return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], dim=1)

        return Logits(per_anchor(self.head.cv2), per_anchor(self.head.cv3))

    def forward(self, images: Tensor) -> Tensor:
        """In evaluation, ultralytics' output: (images, 4 + classes, anchors), boxes as cxcywh."""
        return self.head(self.features(images))[0]


def make_anchors(height: int, width: int, strides: list[int], device: torch.device) -> Tensor:
    """(anchors, 3): the x and y of each anchor's centre in pixels, and its stride."""
    levels = []
    for stride in strides:
        ys = torch.arange(stride / 2, height, stride, device=device)
        xs = torch.arange(stride / 2, width, stride, device=device)
        y, x = torch.meshgrid(ys, xs, indexing="ij")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)], dim=-1).flatten(0, 1))
    return torch.cat(levels)


def decode_boxes(box_logits: Tensor, anchors: Tensor) -> Tensor:
    """(..., n, 4) xyxy in pixels, from (..., n, 4 * REG_MAX) logits and their (n, 3) anchors.

    The distance from an anchor to each side is the mean of that side's distribution, in strides.
    """
    bins = torch.arange(REG_MAX, dtype=box_logits.dtype, device=box_logits.device)
    centre, stride = anchors[:, :2], anchors[:, 2:]
    ltrb = (box_logits.unflatten(-1, (4, REG_MAX)).softmax(dim=-1) * bins).sum(dim=-1) * stride
    return torch.cat([centre - ltrb[..., :2], centre + ltrb[..., 2:]], dim=-1)
