"""Necks. Each takes the backbone's maps by level, and returns one for each head, finest first."""

from torch import Tensor, nn

from repro.models.stock import Conv
from repro.recipes.choices import DOWNSAMPLERS, FUSIONS, NODES, SCALES
from repro.recipes.design import ModelSpec


class Join(nn.Module):
    """Bring a map to this level, fuse it with the maps already here, and apply a node."""

    def __init__(self, spec: ModelSpec, arrive: nn.Module, widths_in: list[int], width: int):
        super().__init__()
        assert spec.fusion is not None
        self.arrive = arrive
        self.fusion = FUSIONS[spec.fusion](widths_in, width)
        fused_width = getattr(self.fusion, "width", width)
        self.node = NODES[spec.node](fused_width, width, SCALES[spec.scale].repeats, False)

    def forward(self, arriving: Tensor, *here: Tensor) -> Tensor:
        return self.node(self.fusion([self.arrive(arriving), *here]))


def _up() -> nn.Module:
    return nn.Upsample(scale_factor=2.0, mode="nearest")


def _down(spec: ModelSpec, width_in: int, width: int) -> nn.Module:
    return DOWNSAMPLERS[spec.downsample](width_in, width, 3, 2)


def _head_levels(spec: ModelSpec) -> list[int]:
    return [2, 3, 4, 5] if spec.p2.startswith("head") else [3, 4, 5]


class PAN(nn.Module):
    """YOLOv8's neck: from P5 to the finest level, and back."""

    def __init__(self, spec: ModelSpec, widths_in: dict[int, int]) -> None:
        super().__init__()
        self.finest = 3 if spec.p2 == "none" else 2
        self.levels = _head_levels(spec)
        widths = SCALES[spec.scale].channels
        self.widths = [widths[level] for level in self.levels]
        self.top_down, self.bottom_up = nn.ModuleDict(), nn.ModuleDict()
        for level in range(4, self.finest - 1, -1):
            inputs = [widths[level + 1], widths_in[level]]
            self.top_down[f"p{level}"] = Join(spec, _up(), inputs, widths[level])
        for level in range(self.finest + 1, 6):
            finer, width = widths[level - 1], widths[level]
            down = _down(spec, finer, finer)
            self.bottom_up[f"p{level}"] = Join(spec, down, [finer, width], width)

    def forward(self, maps: dict[int, Tensor]) -> list[Tensor]:
        maps = dict(maps)
        for level in range(4, self.finest - 1, -1):
            maps[level] = self.top_down[f"p{level}"](maps[level + 1], maps[level])
        for level in range(self.finest + 1, 6):
            maps[level] = self.bottom_up[f"p{level}"](maps[level - 1], maps[level])
        return [maps[level] for level in self.levels]


class BiFPN(nn.Module):
    """One pass of BiFPN (Tan et al., 2020) at P3's width, whose way back starts from P2."""

    def __init__(self, spec: ModelSpec, widths_in: dict[int, int]) -> None:
        super().__init__()
        widths = SCALES[spec.scale].channels
        width, p2_width = widths[3], widths_in[2]
        self.laterals = nn.ModuleList(Conv(widths_in[level], width) for level in (3, 4, 5))
        self.inner4 = Join(spec, _up(), [width] * 2, width)
        self.inner3 = Join(spec, _up(), [width] * 2, width)
        self.lateral2: nn.Module = nn.Identity()
        self.inner2: Join | None = None
        if spec.p2 == "head-narrow":
            p2_width = widths[2]
            narrowed = nn.Sequential(Conv(width, p2_width), _up())
            self.inner2 = Join(spec, narrowed, [p2_width, widths_in[2]], p2_width)
        elif spec.p2 != "none":
            p2_width = width
            self.lateral2 = Conv(widths_in[2], width)
            self.inner2 = Join(spec, _up(), [width] * 2, width)
        self.outer3 = Join(spec, _down(spec, p2_width, width), [width] * 3, width)
        self.outer4 = Join(spec, _down(spec, width, width), [width] * 3, width)
        self.outer5 = Join(spec, _down(spec, width, width), [width] * 2, width)
        self.levels = _head_levels(spec)
        self.widths = [p2_width if level == 2 else width for level in self.levels]

    def forward(self, maps: dict[int, Tensor]) -> list[Tensor]:
        p3, p4, p5 = (lateral(maps[level]) for level, lateral in enumerate(self.laterals, 3))
        inner4 = self.inner4(p5, p4)
        inner3 = self.inner3(inner4, p3)
        out = {2: maps[2] if self.inner2 is None else self.inner2(inner3, self.lateral2(maps[2]))}
        out[3] = self.outer3(out[2], p3, inner3)
        out[4] = self.outer4(out[3], p4, inner4)
        out[5] = self.outer5(out[4], p5)
        return [out[level] for level in self.levels]
