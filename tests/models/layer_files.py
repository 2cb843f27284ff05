"""Small model YAMLs and modules files, as users write them."""

from textwrap import dedent

from repro.detectors.build import build_detector
from tests.support import design, write

IMPORTS = """\
import torch
from torch import nn
from ultralytics.nn.modules import C2f, Conv, Detect
"""


def model_yaml(*layers, head="[[-1], 1, Detect, [nc]]", top=""):
    """Layers 0 to 2 give 32 channels at stride 8. The first of `layers` is layer 3, on line 7."""
    rows = "".join(f"  - {layer}\n" for layer in layers)
    return (
        "nc: 80\nscales: {n: [0.5, 0.25, 1024], s: [1, 0.5, 1024]}\nbackbone:\n"
        "  - [-1, 1, Conv, [32, 3, 2]]\n  - [-1, 1, Conv, [64, 3, 2]]\n"
        f"  - [-1, 1, Conv, [128, 3, 2]]\n{rows}head:\n  - {head}\n{top}"
    )


def spec_of(folder, yaml, modules=None, *assignments, name="model.yaml"):
    keys = [f"config={write(folder / name, yaml)}"]
    if modules is not None:
        keys.append(f"modules={write(folder / 'blocks.py', IMPORTS + dedent(modules))}")
    return design(*keys, *assignments)


def network_of(folder, yaml, modules=None, classes=3):
    return build_detector(spec_of(folder, yaml, modules), classes).network
