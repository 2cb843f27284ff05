"""Necks. Each takes the backbone's maps by level, and returns one for each head, finest first."""

from torch import Tensor, nn

from repro.models.stock import Conv
from repro.recipes.choices import DOWNSAMPLERS, SCALES
from repro.recipes.design import ModelSpec


class FusionBlock(nn.Module):
    """Resample a neighbouring level's map, fuse it with this level's maps, and apply a node."""

    def __init__(
        self, spec: ModelSpec, resample: nn.Module, in_channels: list[int], out_channels: int
    ) -> None:
        super().__init__()
        assert spec.fusion is not None
        self.arrive = resample
        self.fusion = spec.piece("fusion")(in_channels, out_channels)
        fused_channels = getattr(self.fusion, "width", out_channels)
        repeats = SCALES[spec.scale].repeats
        self.node = spec.piece("node")(fused_channels, out_channels, repeats, False)

    def forward(self, neighbour: Tensor, *same_level: Tensor) -> Tensor:
        return self.node(self.fusion([self.arrive(neighbour), *same_level]))


def _up() -> nn.Module:
    return nn.Upsample(scale_factor=2.0, mode="nearest")


def _down(spec: ModelSpec, in_channels: int, out_channels: int) -> nn.Module:
    return DOWNSAMPLERS[spec.downsample](in_channels, out_channels, 3, 2)


def _head_levels(spec: ModelSpec) -> list[int]:
    return [2, 3, 4, 5] if spec.p2.startswith("head") else [3, 4, 5]


class PAN(nn.Module):
    """YOLOv8's path aggregation network: top-down from P5, then bottom-up."""

    def __init__(self, spec: ModelSpec, in_channels: dict[int, int]) -> None:
        super().__init__()
        self.min_level = 3 if spec.p2 == "none" else 2
        self.levels = _head_levels(spec)
        channels = SCALES[spec.scale].channels
        self.out_channels = [channels[level] for level in self.levels]
        self.top_down, self.bottom_up = nn.ModuleDict(), nn.ModuleDict()
        for level in range(4, self.min_level - 1, -1):
            inputs = [channels[level + 1], in_channels[level]]
            self.top_down[f"p{level}"] = FusionBlock(spec, _up(), inputs, channels[level])
        for level in range(self.min_level + 1, 6):
            down = _down(spec, channels[level - 1], channels[level - 1])
            inputs = [channels[level - 1], channels[level]]
            self.bottom_up[f"p{level}"] = FusionBlock(spec, down, inputs, channels[level])

    def forward(self, maps: dict[int, Tensor]) -> list[Tensor]:
        maps = dict(maps)
        for level in range(4, self.min_level - 1, -1):
            maps[level] = self.top_down[f"p{level}"](maps[level + 1], maps[level])
        for level in range(self.min_level + 1, 6):
            maps[level] = self.bottom_up[f"p{level}"](maps[level - 1], maps[level])
        return [maps[level] for level in self.levels]


class BiFPN(nn.Module):
    """One pass of BiFPN (Tan et al., 2020) with P3's channels. Its bottom-up path starts at P2."""

    def __init__(self, spec: ModelSpec, in_channels: dict[int, int]) -> None:
        super().__init__()
        channels, p2_channels = SCALES[spec.scale].channels[3], in_channels[2]
        self.laterals = nn.ModuleList(Conv(in_channels[level], channels) for level in (3, 4, 5))
        self.inner4 = FusionBlock(spec, _up(), [channels] * 2, channels)
        self.inner3 = FusionBlock(spec, _up(), [channels] * 2, channels)
        self.lateral2: nn.Module = nn.Identity()
        self.inner2: FusionBlock | None = None
        if spec.p2 == "head-narrow":
            p2_channels = SCALES[spec.scale].channels[2]
            reduce_and_up = nn.Sequential(Conv(channels, p2_channels), _up())
            self.inner2 = FusionBlock(
                spec, reduce_and_up, [p2_channels, in_channels[2]], p2_channels
            )
        elif spec.p2 != "none":
            p2_channels = channels
            self.lateral2 = Conv(in_channels[2], channels)
            self.inner2 = FusionBlock(spec, _up(), [channels] * 2, channels)
        self.outer3 = FusionBlock(
            spec, _down(spec, p2_channels, channels), [channels] * 3, channels
        )
        self.outer4 = FusionBlock(spec, _down(spec, channels, channels), [channels] * 3, channels)
        self.outer5 = FusionBlock(spec, _down(spec, channels, channels), [channels] * 2, channels)
        self.levels = _head_levels(spec)
        self.out_channels = [p2_channels if level == 2 else channels for level in self.levels]

    def forward(self, maps: dict[int, Tensor]) -> list[Tensor]:
        p3, p4, p5 = (lateral(maps[level]) for level, lateral in enumerate(self.laterals, 3))
        inner4 = self.inner4(p5, p4)
        inner3 = self.inner3(inner4, p3)
        if self.inner2 is None:
            outputs = {2: maps[2]}
        else:
            outputs = {2: self.inner2(inner3, self.lateral2(maps[2]))}
        outputs[3] = self.outer3(outputs[2], p3, inner3)
        outputs[4] = self.outer4(outputs[3], p4, inner4)
        outputs[5] = self.outer5(outputs[4], p5)
        return [outputs[level] for level in self.levels]
