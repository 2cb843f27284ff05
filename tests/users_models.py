"""A small model YAML, and modules written as researchers write theirs."""

from tests.support import write

YAML = """nc: 80
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Block, []]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, C2f, [32]]
head:
  - [[3, 5], 1, {head}, [{classes}]]
"""

MODULES = """import random, torch
from torch import nn
from torch.nn import functional as F
from ultralytics.nn.modules import Conv, Detect
ARGUMENTS = dict(Block="c1")
class Block(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.conv = Conv(c, c, 3); {built}
    def forward(self, x):
        {forward}
    {method}
class Head(Detect):
    def forward(self, x):
        for i in range(self.nl):
            x[i] = torch.cat([self.cv2[i](x[i]), self.cv3[i](x[i])], 1)
        if self.training:
            return x
        both = torch.cat([level.view(len(level), self.no, -1) for level in x], 2)
        boxes, scores = both.split([4 * self.reg_max, self.nc], 1)
        {decode}
        return self._inference(dict(boxes=boxes, scores=scores, feats=x)), x
"""

# Views that only contiguous memory allows, a 5-D parameter, a shared and an unused layer, a
# parameter tied to another, in-place work on a `Conv`'s output, and dropout.
AWKWARD = {
    "built": "self.again, self.unused = self.conv, nn.Linear(2, 2); "
    "self.experts = nn.Parameter(torch.randn(2, c, c, 1, 1) / c); "
    "self.a, self.b = nn.Conv2d(c, c, 1), nn.Conv2d(c, c, 1); self.b.bias = self.a.bias",
    "forward": "y = self.again(self.conv(x)); y += self.b(self.a(x)).relu_(); "
    "gate = y.view(len(y) * 4, -1).sigmoid().view(y.shape); "
    "y = F.conv2d(y * gate, self.experts.mean(0)) + self.conv.conv.weight.view(-1).mean(); "
    "return F.dropout2d(y, 0.1, self.training)",
    "head": "Head",
}


def users_model(
    folder,
    built="",
    forward="return self.conv(x)",
    method="",
    head="Detect",
    decode="",
    classes="nc",
):
    """The settings of a row. `Block` is at line 6 of the YAML, and its forward at line 11."""
    config = write(folder / "mine.yaml", YAML.format(head=head, classes=classes))
    source = MODULES.format(built=built, forward=forward, method=method, decode=decode)
    return f"config={config}", f"modules={write(folder / 'blocks.py', source)}"
