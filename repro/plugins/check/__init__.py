"""A few seconds of checks on a user's code, before it is given hours of training."""

import torch

from repro.plugins.check.head import check_head_decoding
from repro.plugins.check.network import check_layer_list
from repro.plugins.check.pieces import check_piece
from repro.plugins.loading import load_plugins
from repro.recipes.choices import is_plugin
from repro.recipes.run_spec import RunSpec

__all__ = ["check_head_decoding", "check_plugins"]


def check_plugins(spec: RunSpec, device: torch.device, classes: int | None = None) -> None:
    """Refuse a run whose plug-ins or model YAML are at fault, naming the user's file and line."""
    load_plugins(spec.plugins)
    for key, reference in spec.flat().items():
        if is_plugin(reference):
            check_piece(spec, key, reference, device)
    if spec.layer_list:
        check_layer_list(spec, device, classes)
