"""The network of CenterNet (Zhou et al., "Objects as Points", 2019)."""

import math
from typing import NamedTuple

from torch import Tensor, nn

from repro.recipes.design import ModelSpec

STRIDE = 4


class HeadOutputs(NamedTuple):
    """Each (images, channels, height / 4, width / 4). Lengths are in heatmap cells."""

    heatmap: Tensor  # logits, by class
    size: Tensor  # width and height
    offset: Tensor  # of the centre, from the cell's corner


class CenterNet(nn.Module):
    """A backbone, three transposed convolutions back up to stride 4, and a head for each map."""

    def __init__(self, spec: ModelSpec, classes: int) -> None:
        super().__init__()
        self.backbone = spec.piece("backbone")(spec)
        channels = 64 if spec.slim else 256
        self.upward = nn.Sequential()
        for in_channels in (self.backbone.widths[-1], channels, channels):
            deconv = nn.ConvTranspose2d(in_channels, channels, 4, stride=2, padding=1, bias=False)
            self.upward.extend([deconv, nn.BatchNorm2d(channels), nn.ReLU()])
        predictors = [nn.Conv2d(64, out_channels, 1) for out_channels in (classes, 2, 2)]
        assert predictors[0].bias is not None
        nn.init.constant_(predictors[0].bias, math.log(0.1 / 0.9))  # the heatmap starts at 0.1
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, 64, 3, padding=1), nn.ReLU(), predictor)
            for predictor in predictors
        )

    def forward(self, images: Tensor) -> HeadOutputs:
        features = self.upward(self.backbone(images)[-1])
        return HeadOutputs(*(head(features).float() for head in self.heads))
