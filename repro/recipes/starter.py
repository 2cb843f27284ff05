"""A recipe and a plug-in to start from."""

import json
import re
from pathlib import Path

from repro.errors import InputError
from repro.files import is_taken, write_text
from repro.recipes.design import PIECES
from repro.recipes.recipe import Recipe

SCHEMA_FILE = "recipe.schema.json"

_RECIPE = """\
# yaml-language-server: $schema={schema}
title: My idea beside the baseline

# To take over a built-in table, with its rows and settings:
# extends: zhang2025/table6

dataset: visdrone

# The defaults are those of 2023, for the papers' sake. `protocol` and `assigner` here are those of
# today's ultralytics, which a reader will compare your baseline with. Its assigner gives tiny
# objects anchors, so an idea that only wins over the old one may win nothing today.
protocol: ultralytics-8.4

# What all rows share. Any key of `repro run --set` can go under model, loss or settings.
settings: {{epochs: 300, imgsz: 640, assigner: widened}}

baseline: baseline
rows:
  baseline: {{}}  # YOLOv8n
  # Any ultralytics model YAML. For your own: {{config: mine.yaml, modules: blocks.py}}
  yolo11n:
    model: {{config: yolo11n.yaml}}
  # A piece of your own is FILE.py:NAME. The file is code, and runs.
  my-attention:
    model: {{attention: "{plugin}:SpatialGate"}}
  my-loss:
    loss: {{use: "{plugin}:power_iou", power: 2}}
  # The control for a costlier network: the baseline, at the input size that costs as much.
  # equal-cost: {{match_gflops: my-attention}}

# Further rows, one for each combination. A swept number is plotted.
# grid:
#   loss: ["{plugin}:power_iou"]
#   loss.box.power: [1.5, 3, 4]
"""

_PLUGIN = '''\
"""Pieces of my own. An edit to a piece, or to code that it uses, makes new runs of its rows."""

from torch import nn

from repro.plugins import iou


class SpatialGate(nn.Module):
    """An attention block is built from a number of channels, and keeps the shape of its input."""

    def __init__(self, channels):
        super().__init__()
        self.gate = nn.Conv2d(channels, 1, 3, padding=1)

    def forward(self, x):
        return x * self.gate(x).sigmoid()


def power_iou(boxes, power=2):
    """A box loss gives one value for each pair. `iou` is the plain loss, 1 - IoU."""
    return 1 - (1 - iou(boxes)) ** power
'''


def json_schema() -> str:
    """For editors. It allows the short forms that recipes accept."""
    schema = Recipe.model_json_schema()
    definitions = schema["$defs"]
    loss = definitions["LossSpec"]
    definitions["LossSpec"] = {"anyOf": [loss, *loss["properties"]["box"]["anyOf"]]}
    arguments: dict[str, object] = {rf"^({'|'.join(PIECES)})\.\w+$": {}}
    loss["patternProperties"] = definitions["ModelSpec"]["patternProperties"] = arguments
    definitions["Settings"]["properties"]["assigner"] = {"enum": [2023, "2023", "widened"]}
    return json.dumps(schema, indent=1) + "\n"


def write_starter(path: Path) -> list[Path]:
    """Write the recipe, its plug-in and the schema. None of the user's files is replaced."""
    recipe = path if path.suffix in (".yaml", ".yml") else Path(f"{path}.yaml")
    plugin = recipe.with_name(re.sub(r"\W", "_", recipe.stem) + "_pieces.py")
    if taken := [file for file in (recipe, plugin) if is_taken(file)]:
        raise InputError(f"{taken[0]} exists already. Choose another name.")
    schema = recipe.with_name(SCHEMA_FILE)
    if is_taken(schema) and not _is_our_schema(schema):
        raise InputError(f"{schema} is not a schema of ours. Move it away, or use another folder.")
    texts = {
        recipe: _RECIPE.format(schema=SCHEMA_FILE, plugin=plugin.name),
        plugin: _PLUGIN,
        schema: json_schema(),
    }
    for file, text in texts.items():
        write_text(file, text)
    return list(texts)


def _is_our_schema(path: Path) -> bool:
    """Of any release."""
    try:
        schema = json.loads(path.read_bytes())
        return schema["title"] == "Recipe" and {"LossSpec", "Claimed"} <= set(schema["$defs"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
