"""What every YOLO network is, and the YOLOv8 that is put together from a `ModelSpec`."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from repro.models.heads import Logits, run_head
from repro.models.stock import Detect
from repro.recipes.choices import NECKS, POOLINGS, SCALES
from repro.recipes.design import ModelSpec

REG_MAX = 16  # each side of a box is a distribution over distances of 0 to 15 strides
PAD_VALUE = 114  # the grey of every canvas


class YoloNetwork(nn.Module, ABC):
    """From RGB images in [0, 1] to a box and class scores for each anchor."""

    head: Any
    strides: list[int]  # of the head's levels
    size_multiple = 32  # of an input's sides, for its maps to line up
    end2end = False  # it has a one-to-one branch, which predicts without NMS

    @abstractmethod
    def features(self, images: Tensor) -> list[Tensor]:
        """The head's inputs."""

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """The size that anchors are laid out on."""
        return height + -height % self.size_multiple, width + -width % self.size_multiple

    def branches(self, images: Tensor) -> list[Logits]:
        """The one-to-many output, and then the one-to-one output if there is one."""
        height, width = images.shape[2:]
        if height % self.size_multiple or width % self.size_multiple:
            padded_height, padded_width = self.padded_size(height, width)
            right_and_bottom = [0, padded_width - width, 0, padded_height - height]
            images = F.pad(images, right_and_bottom, value=PAD_VALUE / 255)
        return run_head(self.head, self.features(images)).branches

    def logits(self, images: Tensor) -> Logits:
        """Of the branch that predicts."""
        return self.branches(images)[-1]

    def decoded(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """All that comes before NMS: each anchor's xyxy and class logits, in float32."""
        box_logits, class_logits = self.logits(images)
        return decode_boxes(box_logits.float(), self.anchors(images)), class_logits.float()

    def anchors(self, images: Tensor) -> Tensor:
        return make_anchors(*self.padded_size(*images.shape[2:]), self.strides, images.device)

    def forward(self, images: Tensor) -> Tensor:
        """Ultralytics' output before NMS: (images, 4 + classes, anchors), boxes as cxcywh."""
        logits, anchors = self.logits(images), self.anchors(images)
        box_logits, class_logits = (x.transpose(1, 2).contiguous() for x in logits)
        if isinstance(dfl := getattr(self.head, "dfl", None), nn.Module):  # it counts in GFLOPs
            xyxy = distances_to_boxes(dfl(box_logits).transpose(1, 2), anchors)
        else:
            xyxy = decode_boxes(logits.box_logits, anchors)
        top_left, bottom_right = xyxy.transpose(1, 2).chunk(2, dim=1)
        boxes = [(top_left + bottom_right) / 2, bottom_right - top_left]
        return torch.cat([*boxes, class_logits.sigmoid()], dim=1)


class Head(Detect):
    legacy = True  # YOLOv8's class branch, not the depthwise one of later YOLOs


class YOLOv8(YoloNetwork):
    def __init__(self, spec: ModelSpec, classes: int) -> None:
        super().__init__()
        spec = spec.resolved()
        self.backbone = spec.piece("backbone")(spec)
        channels = dict(zip((2, 3, 4, 5), self.backbone.widths, strict=True))
        p5_channels = SCALES[spec.scale].channels[5]
        self.pooling = POOLINGS[spec.pooling](channels[5], p5_channels)
        self.neck = NECKS[spec.neck](spec, channels | {5: p5_channels})
        attention = spec.piece("attention")
        self.attention = nn.ModuleList(map(attention, self.neck.out_channels))
        self.head = Head(classes, REG_MAX, ch=self.neck.out_channels)
        self.strides = [2**level for level in self.neck.levels]
        initialise(self, [norm for norm in self.modules() if isinstance(norm, nn.BatchNorm2d)])

    def features(self, images: Tensor) -> list[Tensor]:
        maps = dict(enumerate(self.backbone(images), start=2))
        maps[5] = self.pooling(maps[5])
        return [attend(x) for attend, x in zip(self.attention, self.neck(maps), strict=True)]


def initialise(network: YoloNetwork, norms: list[nn.BatchNorm2d]) -> None:
    """Ultralytics' last steps of building: the head's priors, and batch norm's constants."""
    network.head.stride = torch.tensor(network.strides, dtype=torch.float32)
    if hasattr(network.head, "bias_init"):
        network.head.bias_init()
    for norm in norms:
        norm.eps, norm.momentum = 0.001, 0.03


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
    """(..., n, 4) xyxy in pixels, from (..., n, 4 * reg_max) logits and their (n, 3) anchors.

    The distance from an anchor to each side is the mean of that side's distribution, in strides.
    With a reg_max of 1, as in YOLO26, it is the logit itself.
    """
    reg_max = box_logits.shape[-1] // 4
    if reg_max == 1:
        return distances_to_boxes(box_logits, anchors)
    bins = torch.arange(reg_max, dtype=box_logits.dtype, device=box_logits.device)
    distances = (box_logits.unflatten(-1, (4, reg_max)).softmax(dim=-1) * bins).sum(dim=-1)
    return distances_to_boxes(distances, anchors)


def distances_to_boxes(distances: Tensor, anchors: Tensor) -> Tensor:
    """xyxy in pixels, from each anchor's distances in strides: left, top, right and bottom."""
    centre, ltrb = anchors[:, :2], distances * anchors[:, 2:]
    return torch.cat([centre - ltrb[..., :2], centre + ltrb[..., 2:]], dim=-1)
