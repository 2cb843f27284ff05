"""The network of CenterNet (Zhou et al., "Objects as Points", 2019)."""

import math
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn

from repro.recipes.choices import BACKBONES
from repro.recipes.design import ModelSpec

STRIDE = 4


class Maps(NamedTuple):
    """Each (images, channels, height / 4, width / 4). Lengths are in cells."""

    heat: Tensor  # logits, by class
    size: Tensor  # width and height
    offset: Tensor  # of the centre, from the cell's corner


class CenterNet(nn.Module):
    """A backbone, three transposed convolutions back up to stride 4, and a head for each map."""

    def __init__(self, spec: ModelSpec, classes: int) -> None:
        super().__init__()
        self.backbone = BACKBONES[spec.backbone](spec)
        width = 64 if spec.slim else 256
        self.upward = nn.Sequential()
        for widths in pairwise([self.backbone.widths[-1], width, width, width]):
            self.upward.append(nn.ConvTranspose2d(*widths, 4, stride=2, padding=1, bias=False))
            self.upward.extend([nn.BatchNorm2d(width), nn.ReLU()])
        outputs = [nn.Conv2d(64, channels, 1) for channels in (classes, 2, 2)]
        assert outputs[0].bias is not None
        nn.init.constant_(outputs[0].bias, math.log(0.1 / 0.9))  # every cell starts at 0.1
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, 64, 3, padding=1), nn.ReLU(), last) for last in outputs
        )

    def forward(self, images: Tensor) -> Maps:
        features = self.upward(self.backbone(images)[-1])
        return Maps(*(head(features).float() for head in self.heads))
