"""Backbones. Each returns the feature maps P2 to P5, and lists their channels in `widths`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from repro.models.attention import LSKA
from repro.models.stock import SPPF, Conv
from repro.recipes.choices import SCALES
from repro.recipes.design import ModelSpec


class Stages(nn.Module):
    """A backbone that is four stages in a row."""

    def __init__(self, stages: Sequence[nn.Module], channels: list[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.widths = channels

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features


def darknet(spec: ModelSpec) -> Stages:
    """YOLOv8's CSPDarknet."""
    channels, repeats = SCALES[spec.scale]
    node = spec.piece("backbone_node")
    stem = Conv(3, channels[1], 3, 2)
    stages = []
    for level, depth in {2: 1, 3: 2, 4: 2, 5: 1}.items():
        downsample = Conv(channels[level - 1], channels[level], 3, 2)
        block = node(channels[level], channels[level], repeats * depth, True)
        stages.append(nn.Sequential(downsample, block))
    stages[0].insert(0, stem)
    return Stages(stages, [channels[level] for level in (2, 3, 4, 5)])


def efficientvit(spec: ModelSpec) -> Stages:
    """EfficientViT-M0 (Liu et al., 2023) at every scale, with a stem of stride 8 in place of 16."""
    from timm.models.efficientvit_msra import efficientvit_m0  # timm is slow to import

    network = efficientvit_m0(kernels=[7, 5, 3, 3], img_size=1280)  # keeps every window at 7
    stem = list(network.patch_embed)
    stem[-1].conv.stride = (1, 1)
    first, second, third = network.stages
    stages = [nn.Sequential(*stem[:4]), nn.Sequential(*stem[4:], first), second, third]
    return Stages(stages, [16, 64, 128, 192])


class ResNet(Stages):
    """timm's ResNet, with its input normalised by ImageNet's mean and std."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        from timm import create_model

        net: Any = create_model(spec.backbone, num_classes=0)
        stem = nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool, net.layer1)
        channels = [stage["num_chs"] for stage in net.feature_info[1:]]
        super().__init__([stem, net.layer2, net.layer3, net.layer4], channels)
        for name, values in {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}.items():
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        return super().forward((x - self.mean) / self.std)


def sppf(in_channels: int, out_channels: int) -> nn.Module:
    """SPPF, the fast spatial pyramid pooling that follows a backbone."""
    block = SPPF(in_channels, out_channels)
    block.cv1.act = nn.SiLU()  # YOLOv8 has this activation, and later YOLOs do not
    return block


def sppf_lska(in_channels: int, out_channels: int) -> nn.Module:
    """SPPF with LSKA on the concatenated maps."""
    block: Any = sppf(in_channels, out_channels)
    block.cv2 = nn.Sequential(LSKA(4 * (in_channels // 2)), block.cv2)
    return block
